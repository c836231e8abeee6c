//! Where a call goes when it names no place: this thread's installed place, or the default.

use std::cell::{Cell, RefCell};
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use offload_sink::process::{Role, role};

use super::line::Line;
use super::pool::Pool;
use super::sink::{Hold, Sink};
use crate::Result;
use crate::link::{Launch, engines};
use crate::sync::Lock;

/// A line that keeps its sink alive.
pub(crate) struct HeldLine {
    pub(crate) line: Arc<Line>,
    _hold: Hold,
}

impl HeldLine {
    pub(crate) fn new(line: Arc<Line>) -> Arc<Self> {
        line.holders.fetch_add(1, Relaxed);
        Arc::new(Self { _hold: Hold::new(&line.sink), line })
    }
}

impl Drop for HeldLine {
    fn drop(&mut self) {
        self.line.holders.fetch_sub(1, Relaxed);
    }
}

/// A place.
#[derive(Clone)]
pub(crate) enum Target {
    Pipeline(Arc<HeldLine>),
    Process(Arc<Hold>),
    Pool(Arc<Pool>),
}

impl Target {
    /// Its sink, unless it is a pool.
    pub(super) fn sink(&self) -> Option<&Arc<Sink>> {
        match self {
            Self::Pipeline(held) => Some(&held.line.sink),
            Self::Process(hold) => Some(&hold.0),
            Self::Pool(_) => None,
        }
    }
}

enum DefaultPlace {
    NotStarted,
    /// Replaced when it dies.
    Started(Arc<Hold>),
    Chosen(Target),
}

static DEFAULT: Mutex<DefaultPlace> = Mutex::new(DefaultPlace::NotStarted);

/// Changes with the default place, and so outdates every thread's cached line.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Where this thread's last plain call went, and in which generation.
pub(super) struct Cached {
    generation: u64,
    pub(super) line: Arc<Line>,
}

struct Routes {
    cached: Cell<Option<Box<Cached>>>,
    installed: RefCell<Option<Target>>,
    /// The lines that processes have lent to this thread.
    lent: RefCell<Vec<Arc<Line>>>,
}

impl Drop for Routes {
    fn drop(&mut self) {
        if role() == Role::Source {
            self.lent.get_mut().iter().for_each(|line| line.sink.take_back(line));
        }
    }
}

thread_local! {
    static ROUTES: Routes = const {
        Routes { cached: Cell::new(None), installed: RefCell::new(None), lent: RefCell::new(Vec::new()) }
    };
}

/// The line of this thread's last plain call, if plain calls still go there. It is taken out, since a
/// waker that runs during a call may make calls of its own.
#[inline(always)]
pub(super) fn take_cached_line() -> Option<Box<Cached>> {
    let cached = ROUTES.try_with(|routes| routes.cached.take()).ok()??;
    let current = cached.generation == GENERATION.load(Acquire) && role() == Role::Source;
    (current && !cached.line.sink.is_doomed()).then_some(cached)
}

impl Cached {
    #[inline(always)]
    pub(super) fn put_back(self: Box<Self>) {
        let _replaced = ROUTES.try_with(|routes| routes.cached.replace(Some(self)));
    }
}

/// The place of this thread's plain calls. It starts the default process if need be.
pub(super) fn implicit_target() -> Result<Target> {
    installed().map_or_else(default_target, Ok)
}

/// Like [`implicit_target`], with the line to use there, which it remembers for the next call.
pub(super) fn implicit_line() -> Result<(Target, Option<Arc<Line>>)> {
    let generation = GENERATION.load(Acquire);
    let target = implicit_target()?;
    let line = line_at(&target)?;
    if let Some(line) = line.clone() {
        Box::new(Cached { generation, line }).put_back();
    }
    Ok((target, line))
}

/// The line on which this thread's calls to `target` queue. A pool chooses one later.
pub(super) fn line_at(target: &Target) -> Result<Option<Arc<Line>>> {
    match target {
        Target::Pipeline(held) => Ok(Some(held.line.clone())),
        Target::Process(hold) => lent_line(&hold.0).map(Some),
        Target::Pool(_) => Ok(None),
    }
}

pub(super) fn lent_line(sink: &Arc<Sink>) -> Result<Arc<Line>> {
    let with_routes = |routes: &Routes| {
        let mut lent = routes.lent.borrow_mut();
        if let Some(line) = lent.iter().find(|line| Arc::ptr_eq(&line.sink, sink)) {
            return Ok(line.clone());
        }
        lent.retain(|line| !line.sink.is_dead());
        sink.lend_line().inspect(|line| lent.push(line.clone()))
    };
    // A thread that is ending gets a line for this one call.
    ROUTES.try_with(with_routes).unwrap_or_else(|_| sink.lend_line())
}

fn installed() -> Option<Target> {
    ROUTES.try_with(|routes| routes.installed.borrow().clone()).ok().flatten()
}

/// Whether finding the place of a plain call would block, to start a sink.
pub(super) fn must_launch() -> bool {
    let ready = |default: &DefaultPlace| match default {
        DefaultPlace::NotStarted => false,
        DefaultPlace::Started(hold) => !hold.0.is_doomed(),
        DefaultPlace::Chosen(_) => true,
    };
    installed().is_none() && !ready(&DEFAULT.locked())
}

pub(super) fn default_target() -> Result<Target> {
    static LAUNCHING: Mutex<()> = Mutex::new(());
    let existing = || match &*DEFAULT.locked() {
        DefaultPlace::Chosen(target) => Some(target.clone()),
        DefaultPlace::Started(hold) if !hold.0.is_doomed() => Some(Target::Process(hold.clone())),
        _ => None,
    };
    if let Some(target) = existing() {
        return Ok(target);
    }
    let _launching = LAUNCHING.locked();
    if let Some(target) = existing() {
        return Ok(target);
    }
    let hold = Arc::new(Sink::start(&engines::from_env()?[0], &Launch::default())?);
    let mut default = DEFAULT.locked();
    if !matches!(*default, DefaultPlace::Chosen(_)) {
        *default = DefaultPlace::Started(hold.clone());
    }
    Ok(Target::Process(hold))
}

pub(crate) fn set_default(target: Target) {
    let replaced = mem::replace(&mut *DEFAULT.locked(), DefaultPlace::Chosen(target));
    GENERATION.fetch_add(1, Release);
    drop(replaced);
}

/// Sends this thread's plain calls to `target` while `body` runs.
pub(crate) fn install<R>(target: Target, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<Target>);

    impl Drop for Restore {
        fn drop(&mut self) {
            swap_installed(self.0.take());
        }
    }

    fn swap_installed(target: Option<Target>) -> Option<Target> {
        ROUTES.with(|routes| {
            routes.cached.take();
            routes.installed.replace(target)
        })
    }

    let _restore = Restore(swap_installed(Some(target)));
    body()
}
