//! One running sink, as the source keeps it: its link, its lines and its driver.

use std::mem;
use std::panic::RefUnwindSafe;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::registry::{self, FunctionId, Side};
use offload_sink::wire::message::Layout;

use super::buffer::Visitors;
use super::functions::FunctionMap;
use super::line::Line;
use super::workers::Workers;
use super::{closing, errands, reverse};
use crate::link::engines::Kind;
use crate::link::{Connection, Launch, Link};
use crate::sync::{self, Lock};
use crate::{Error, Result};

/// How many pipelines of threads that have ended are kept for later threads.
const MOST_SPARE_LINES: usize = 16;

/// How many pipelines the awaited `async fn`s of one process share.
const ASYNC_LINES: usize = 8;

/// How many transfers to and from one sink may overlap.
const MOVERS: usize = 4;

pub(crate) struct Sink {
    pub(crate) link: Box<dyn Link>,
    pub(crate) pid: u32,
    pub(crate) layout: Layout,
    /// None if the sink runs this executable.
    functions: Option<FunctionMap>,
    pub(super) movers: Arc<Workers>,
    /// The buffers of which it has copies.
    pub(super) buffers: Visitors,
    pub(super) listening: Mutex<bool>,
    holds: AtomicUsize,
    closing: AtomicBool,
    doomed: AtomicBool,
    traced: AtomicBool,
    /// Why the source killed it, if that was for a failure of its own.
    aborted: OnceLock<Error>,
    next_lane: AtomicU32,
    lines: Mutex<Lines>,
    driver: Mutex<Driver>,
}

// A panic leaves no call half made, so handles may be used across `catch_unwind`.
impl RefUnwindSafe for Sink {}
impl RefUnwindSafe for Line {}

/// Lines refer to their sink, so these are cleared when it dies.
#[derive(Default)]
struct Lines {
    /// Each with whether it carries the user's calls.
    all: Vec<(Weak<Line>, bool)>,
    spare: Vec<Arc<Line>>,
    control: Option<Arc<Line>>,
    /// Each with a token, whose clones count the calls on it.
    shared: Vec<(Arc<Line>, Arc<()>)>,
}

#[derive(Default)]
struct Driver {
    started: bool,
    lines: Vec<Arc<Line>>,
}

/// Keeps a sink from being shut down.
pub(crate) struct Hold(pub(crate) Arc<Sink>);

impl Hold {
    pub(crate) fn new(sink: &Arc<Sink>) -> Self {
        sink.holds.fetch_add(1, Relaxed);
        Self(sink.clone())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.holds.fetch_sub(1, AcqRel) == 1 {
            closing::when_unused(&self.0);
        }
    }
}

impl Sink {
    /// Launches a sink, and returns once its `on_start` functions have run.
    pub(crate) fn start(engine: &Kind, launch: &Launch) -> Result<Hold> {
        let sink = Self::connect(engine, launch)?;
        let trace = || {
            if crate::trace::is_wanted()? {
                errands::time_calls(&sink)?;
                sink.traced.store(true, Relaxed);
            }
            Ok(())
        };
        let listen = || match registry::functions().iter().any(|f| f.side == Side::Source) {
            true => reverse::listen(&sink),
            false => Ok(()),
        };
        trace()
            .and_then(|()| listen())
            .and_then(|()| errands::run_start_hooks(&sink))
            .inspect_err(|_| closing::kill(&sink))?;
        closing::at_exit(&sink);
        Ok(Hold::new(&sink))
    }

    /// Launches a sink, and runs none of the user's code in it. The caller must close or kill it.
    pub(super) fn connect(engine: &Kind, launch: &Launch) -> Result<Arc<Self>> {
        super::check_may_call("starting a sink")?;
        offload_sink::process::watch_forks();
        let Connection { link, welcome, rebuild } = engine.launch(launch)?;
        let functions = rebuild.map(|rebuild| FunctionMap::new(&welcome.functions, rebuild));
        let sink = Arc::new(Self {
            link,
            pid: welcome.pid,
            layout: welcome.layout,
            functions: functions.transpose()?,
            movers: Arc::new(Workers::new("mover", MOVERS)),
            buffers: Visitors::default(),
            listening: Mutex::new(false),
            holds: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
            doomed: AtomicBool::new(false),
            traced: AtomicBool::new(false),
            aborted: OnceLock::new(),
            next_lane: AtomicU32::new(0),
            lines: Mutex::default(),
            driver: Mutex::default(),
        });
        let dying = sink.clone();
        sink.link.life().on_end(move || dying.bury());
        Ok(sink)
    }

    fn bury(&self) {
        let lines = mem::take(&mut *self.lines.locked());
        lines.all.iter().filter_map(|(line, _)| line.upgrade()).for_each(|line| line.poke());
        let driven = mem::take(&mut self.driver.locked().lines);
        drop(driven);
    }

    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.link.life().death().is_some()
    }

    pub(super) fn runs_this_executable(&self) -> bool {
        self.functions.is_none()
    }

    /// Kills it for running too long. The call may yet end well, but the next must go elsewhere.
    pub(super) fn doom(&self) {
        self.doomed.store(true, SeqCst);
        self.link.kill();
    }

    /// Whether it is dead, or about to be.
    #[inline]
    pub(super) fn is_doomed(&self) -> bool {
        self.is_dead() || self.doomed.load(SeqCst)
    }

    /// Whether it takes new calls.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        !self.closing.load(Acquire)
    }

    #[inline]
    pub(super) fn is_traced(&self) -> bool {
        self.traced.load(Relaxed)
    }

    pub(super) fn is_held(&self) -> bool {
        self.holds.load(Acquire) > 0
    }

    /// Refuses new calls from now on. Returns false if that had happened already.
    pub(super) fn begin_closing(&self) -> bool {
        !self.closing.swap(true, SeqCst)
    }

    /// Why calls fail, now that it is dead or closing.
    pub(crate) fn death(&self) -> Error {
        let shut_down =
            || Error::new(crate::ErrorKind::ProcessDied, "the process has been shut down");
        match (self.aborted.get(), self.link.life().death()) {
            (Some(error), _) => error.clone(),
            (None, Some(death)) => death.error(),
            (None, None) => shut_down(),
        }
    }

    /// Kills a sink that the source cannot look after, so that its calls fail and do not hang.
    #[cold]
    pub(super) fn abort(&self, why: Error) {
        let _ = self.aborted.set(why);
        self.link.kill();
    }

    #[inline]
    pub(super) fn index_of(&self, function: FunctionId) -> Result<u32> {
        match &self.functions {
            None => Ok(function.0),
            Some(map) => map.theirs(function),
        }
    }

    pub(super) fn function_at(&self, index: u32) -> Result<FunctionId> {
        self.functions.as_ref().map_or(Ok(FunctionId(index)), |map| map.ours(index))
    }

    /// Opens a line for the user's calls.
    pub(crate) fn open_line(self: &Arc<Self>, thread: ThreadSpec) -> Result<Arc<Line>> {
        self.open(&mut self.lines.locked(), thread, true)
    }

    /// Opens a line that an orderly shutdown does not wait for.
    pub(super) fn open_internal_line(self: &Arc<Self>) -> Result<Arc<Line>> {
        self.open(&mut self.lines.locked(), ThreadSpec::default(), false)
    }

    fn open(
        self: &Arc<Self>,
        lines: &mut Lines,
        thread: ThreadSpec,
        users: bool,
    ) -> Result<Arc<Line>> {
        if self.is_dead() {
            return Err(self.death());
        }
        let line =
            Line::open(self, &ThreadSpec { lane: self.next_lane.fetch_add(1, Relaxed), ..thread })?;
        lines.all.retain(|(line, _)| line.strong_count() > 0);
        lines.all.push((Arc::downgrade(&line), users));
        Ok(line)
    }

    /// The line for the runtime's own short calls.
    pub(crate) fn control(self: &Arc<Self>) -> Result<Arc<Line>> {
        let mut lines = self.lines.locked();
        if let Some(line) = &lines.control {
            return Ok(line.clone());
        }
        let line = self.open(&mut lines, ThreadSpec::default(), false)?;
        Ok(lines.control.insert(line).clone())
    }

    /// A line for one calling thread.
    pub(super) fn lend_line(self: &Arc<Self>) -> Result<Arc<Line>> {
        let mut lines = self.lines.locked();
        lines.spare.pop().map_or_else(|| self.open(&mut lines, ThreadSpec::default(), true), Ok)
    }

    /// Takes back the line of a thread that has ended. One that is busy, or that has `Resident`s, would
    /// hold up the next thread, so it is left to close when it is done.
    pub(super) fn take_back(&self, line: &Arc<Line>) {
        if line.is_idle() && line.holders.load(Relaxed) == 0 {
            let mut lines = self.lines.locked();
            if lines.spare.len() < MOST_SPARE_LINES && !self.is_dead() {
                lines.spare.push(line.clone());
            }
        }
    }

    /// The least busy of the lines that `async fn`s share, and a token to hold while using it.
    pub(super) fn shared_line(self: &Arc<Self>) -> Result<(Arc<Line>, Arc<()>)> {
        let mut lines = self.lines.locked();
        let least = lines.shared.iter().min_by_key(|(_, token)| Arc::strong_count(token));
        if let Some((line, token)) = least
            && (Arc::strong_count(token) == 1 || lines.shared.len() == ASYNC_LINES)
        {
            return Ok((line.clone(), token.clone()));
        }
        let entry = (self.open(&mut lines, ThreadSpec::default(), true)?, Arc::default());
        lines.shared.push(entry.clone());
        Ok(entry)
    }

    /// The lines that carry the user's calls.
    pub(super) fn users_lines(&self) -> Vec<Arc<Line>> {
        let lines = self.lines.locked();
        lines
            .all
            .iter()
            .filter(|(_, users)| *users)
            .filter_map(|(line, _)| line.upgrade())
            .collect()
    }

    /// Has the driver poke `line` at the next bell.
    pub(super) fn drive(self: &Arc<Self>, line: Arc<Line>) {
        let mut driver = self.driver.locked();
        if self.is_dead() {
            return;
        }
        driver.lines.push(line);
        if !mem::replace(&mut driver.started, true) {
            drop(driver);
            let sink = self.clone();
            if let Err(error) = sync::spawn("driver", move || sink.run_driver()) {
                self.abort(error);
            }
        }
    }

    fn run_driver(&self) {
        let mut lines = Vec::new();
        while !self.is_dead() {
            self.link.wait_for_bell();
            mem::swap(&mut lines, &mut self.driver.locked().lines);
            lines.drain(..).for_each(|line: Arc<Line>| line.poke_from_driver());
        }
    }
}
