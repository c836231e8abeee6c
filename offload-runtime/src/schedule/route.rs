//! Where a call goes when it names no place: this thread's installed place, or the default.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use offload_sink::process::{Role, role};

use super::call::Call;
use super::event::Event;
use super::hold::Hold;
use super::mapping::Mapping;
use super::name::Name;
use super::place::{Route, Target};
use super::process::Process;
use super::queue::CallQueue;
use super::workers::UNLIMITED;
use super::{context, enclosing, launch};
use crate::link::{Launch, engines};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

enum DefaultPlace {
    NotStarted,
    /// One thread starts it, and others wait for this.
    Starting(Event),
    /// Replaced when it dies.
    Started(Arc<Hold>),
    Chosen(Target),
}

impl DefaultPlace {
    fn is_usable(&self) -> bool {
        match self {
            Self::Started(hold) => !hold.0.sink.is_doomed() && hold.0.sink.is_open(),
            place => matches!(place, Self::Chosen(_)),
        }
    }

    fn target(&self) -> Option<Target> {
        match self {
            Self::Chosen(target) => Some(target.clone()),
            Self::Started(hold) if self.is_usable() => Some(Target::Process(hold.clone())),
            _ => None,
        }
    }
}

static DEFAULT: Mutex<DefaultPlace> = Mutex::new(DefaultPlace::NotStarted);

/// Changes with the default place, and so outdates every thread's cached route.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Where this thread's last call with no place went, and in which generation.
pub(super) struct Cached {
    generation: u64,
    pub(super) route: Route,
}

struct Installed {
    target: Target,
    /// Whether it comes before the place that a function's attribute names.
    overrides: bool,
}

/// The queues that processes have lent to this thread.
struct Borrowed(RefCell<Vec<(Arc<Process>, Arc<CallQueue>)>>);

impl Drop for Borrowed {
    fn drop(&mut self) {
        // The queue may go to another thread now.
        let _ = CACHED.try_with(Cell::take);
        if role() == Role::Source {
            self.0.get_mut().iter().for_each(|(process, queue)| process.take_back(queue));
        }
    }
}

thread_local! {
    static CACHED: Cell<Option<Box<Cached>>> = const { Cell::new(None) };
    static BORROWED: Borrowed = const { Borrowed(RefCell::new(Vec::new())) };
    /// It is empty again by the time that a thread ends, so it needs no destructor, and those of other
    /// thread-locals can use it.
    static INSTALLED: ManuallyDrop<RefCell<Option<Installed>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The route of this thread's calls with no place. It is taken out of the cache, since a waker that runs
/// during a call may spawn calls of its own.
#[inline(always)]
pub(super) fn take_implicit() -> Result<Box<Cached>> {
    match CACHED.try_with(Cell::take) {
        Ok(Some(cached)) if cached.generation == GENERATION.load(Acquire) => Ok(cached),
        _ => find_implicit(),
    }
}

#[cold]
fn find_implicit() -> Result<Box<Cached>> {
    let generation = GENERATION.load(Acquire);
    Ok(Box::new(Cached { generation, route: at(&implicit_target()?)? }))
}

impl Cached {
    #[inline(always)]
    pub(super) fn put_back(self: Box<Self>) {
        let mut spare = Some(self);
        let _ = CACHED.try_with(|cached| spare = cached.replace(spare.take()));
        // Dropping even nothing is a function call.
        if let Some(replaced) = spare {
            drop(replaced);
        }
    }
}

/// Runs `body`, whose calls must find their route afresh. It must not unwind.
#[inline]
pub(super) fn afresh<T>(body: impl FnOnce() -> T) -> T {
    let outer = CACHED.try_with(Cell::take).ok().flatten();
    let result = body();
    let _inner = CACHED.try_with(|cached| cached.replace(outer));
    result
}

/// The place of this thread's calls that name none. It starts the default process if need be.
pub(super) fn implicit_target() -> Result<Target> {
    running_target().map_or_else(start_default, Ok)
}

/// The same, unless a process must be started for it.
pub(super) fn running_target() -> Option<Target> {
    let installed =
        INSTALLED.with(|installed| installed.borrow().as_ref().map(|it| it.target.clone()));
    installed.or_else(|| DEFAULT.locked().target())
}

/// Whether this thread's calls go where it says, whatever place their attribute names.
pub(super) fn overrides_attributes() -> bool {
    INSTALLED.with(|installed| installed.borrow().as_ref().is_some_and(|it| it.overrides))
}

/// Runs `note` on the map whose closure this thread is in, if any.
pub(super) fn with_mapping(note: impl FnOnce(&Mapping)) {
    INSTALLED.with(|installed| {
        if let Some(Installed { target: Target::Map(mapping), .. }) = &*installed.borrow() {
            note(mapping);
        }
    });
}

/// Whether this thread's calls that name no place go to the process that starts by itself.
pub(super) fn is_automatic() -> bool {
    INSTALLED.with(|installed| installed.borrow().is_none())
        && !matches!(*DEFAULT.locked(), DefaultPlace::Chosen(_))
}

/// Where calls are tried again when that process has died.
pub(super) fn retry_queue() -> Result<Arc<CallQueue>> {
    match implicit_target()? {
        Target::Process(hold) if is_automatic() => hold.0.retry_queue(),
        _ => Err(Error::new(
            ErrorKind::ProcessDied,
            "its process died, and is not the default any more",
        )),
    }
}

/// Has another thread start the default process, unless one is doing that.
pub(crate) fn start_in_background() -> Event {
    let (event, ours) = join_start();
    if let Some(start) = ours {
        let unstarted = start.clone();
        let queued = UNLIMITED.run(move || _ = end_start(&start, launch_default()));
        queued.unwrap_or_else(|error| _ = end_start(&unstarted, Err(error)));
    }
    event
}

fn start_default() -> Result<Target> {
    loop {
        match join_start() {
            (_, Some(start)) => return end_start(&start, launch_default()),
            (event, None) => _ = event.wait(Duration::MAX),
        }
        if let Some(target) = DEFAULT.locked().target() {
            return Ok(target);
        }
    }
}

/// The end of the default process's start, and the call to end if it falls to this thread to start it.
fn join_start() -> (Event, Option<Call>) {
    context::stall_during_exit();
    let mut default = DEFAULT.locked();
    match &*default {
        DefaultPlace::Starting(event) => return (event.clone(), None),
        place if place.is_usable() => return (Event::ended(Name::DEFAULT_START, Ok(())), None),
        _ => {}
    }
    let start = Call::manual(Name::DEFAULT_START);
    start.mark_seen();
    let event = Event::new(start.clone(), Weak::new());
    let dead = mem::replace(&mut *default, DefaultPlace::Starting(event.clone()));
    drop((default, dead));
    (event, Some(start))
}

fn launch_default() -> Result<Arc<Hold>> {
    launch::start(&engines::from_env()?[0], &Launch::default()).map(Arc::new)
}

fn end_start(start: &Call, launched: Result<Arc<Hold>>) -> Result<Target> {
    if let place @ DefaultPlace::Starting(_) = &mut *DEFAULT.locked() {
        *place = launched.clone().map_or(DefaultPlace::NotStarted, DefaultPlace::Started);
    }
    GENERATION.fetch_add(1, Release);
    start.finish(launched.clone().map(|_| None), None);
    launched.map(Target::Process)
}

/// Where this thread's calls to `target` queue.
pub(super) fn at(target: &Target) -> Result<Route> {
    Ok(match target {
        Target::Pipeline(held) => Route::Queue(held.queue.clone()),
        Target::Process(hold) => Route::Queue(borrow_queue(&hold.0)?),
        Target::Pool(pool) => Route::Pool(pool.0.clone()),
        Target::Map(mapping) => Route::Map(mapping.clone()),
    })
}

fn borrow_queue(process: &Arc<Process>) -> Result<Arc<CallQueue>> {
    let find = |borrowed: &Borrowed| {
        let mut borrowed = borrowed.0.borrow_mut();
        // A call inside a callback gets another, as the first is running the function that waits for it.
        let is_usable = |(lender, queue): &&(Arc<Process>, Arc<CallQueue>)| {
            Arc::ptr_eq(lender, process) && !enclosing::occupies(&queue.sink, queue.lane)
        };
        if let Some((_, queue)) = borrowed.iter().find(is_usable) {
            return Ok(queue.clone());
        }
        borrowed.retain(|(lender, _)| !lender.sink.is_dead());
        process.lend_queue().inspect(|queue| borrowed.push((process.clone(), queue.clone())))
    };
    // A thread that is ending gets a queue that no later thread will.
    BORROWED.try_with(find).unwrap_or_else(|_| process.lend_queue())
}

pub(crate) fn set_default(target: Target) {
    let replaced = mem::replace(&mut *DEFAULT.locked(), DefaultPlace::Chosen(target));
    GENERATION.fetch_add(1, Release);
    drop(replaced);
}

/// A place for the calls that a closure makes and that name none. Entering it again costs little.
pub(crate) struct Placement {
    installed: Option<Installed>,
    cached: Option<Box<Cached>>,
}

impl Placement {
    /// It comes after the place that a function's attribute names, as `install` does.
    pub(crate) fn installing(target: Target) -> Self {
        Self { installed: Some(Installed { target, overrides: false }), cached: None }
    }

    /// It comes before that, as `Call::on` does.
    pub(crate) fn overriding(target: Target) -> Self {
        Self { installed: Some(Installed { target, overrides: true }), cached: None }
    }

    /// Holds for this thread while `body` runs.
    #[inline]
    pub(crate) fn enter<R>(&mut self, body: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a mut Placement);

        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.swap();
            }
        }

        self.swap();
        let _leave = Leave(self);
        body()
    }

    #[inline]
    fn swap(&mut self) {
        let _ = CACHED.try_with(|cached| self.cached = cached.replace(self.cached.take()));
        INSTALLED.with(|installed| mem::swap(&mut *installed.borrow_mut(), &mut self.installed));
    }
}
