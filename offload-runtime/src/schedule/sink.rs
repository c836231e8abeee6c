//! One running sink, as the source knows it: its link, its state, and the lane for control calls.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem;
use std::panic::RefUnwindSafe;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use offload_sink::pipeline::{ThreadSpec, read_times};
use offload_sink::registry::{self, Function, FunctionId, Side};
use offload_sink::wire::message::{Layout, Message, Status};
use offload_sink::wire::object::ObjectId;

use super::context::check_may_call;
use super::driver::Driver;
use super::functions::FunctionMap;
use super::grants::Grants;
use super::reach::Reach;
use super::workers::Workers;
use crate::builtin::Builtin;
use crate::link::engines::Kind;
use crate::link::{Connection, Lane, Launch, Life, Link, Reply, Request};
use crate::sink_side::control::TIME_CALLS;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

const LEAST_GRACE: Duration = Duration::from_secs(5);

/// In bytes a second.
const SLOWEST_LOCAL: u64 = 32 << 20;
const SLOWEST_REMOTE: u64 = 256 << 10;

/// How many transfers to and from one sink may overlap.
const TRANSFERS: usize = 4;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Sink {
    pub(super) link: Arc<dyn Link>,
    /// That of the link, at hand for each call.
    pub(super) life: Arc<Life>,
    pub(crate) pid: u32,
    /// No other sink of this source has had it.
    pub(super) number: u64,
    pub(super) layout: Layout,
    /// None if the sink runs this executable.
    functions: Option<FunctionMap>,
    pub(super) grants: Arc<Grants>,
    #[cfg(feature = "tracing")]
    pub(super) events: Arc<super::events::Events>,
    pub(super) driver: Arc<Driver>,
    pub(super) transfers: Arc<Workers>,
    pub(super) reach: Reach,
    /// Set once the source serves its channel.
    pub(super) channel: OnceLock<Weak<dyn ChannelServer>>,
    closing: AtomicBool,
    traced: AtomicBool,
    /// Set when the source kills it for a fault.
    verdict: OnceLock<Verdict>,
    next_lane: AtomicU32,
    control: Mutex<Option<Box<dyn Lane>>>,
    pulls: Mutex<Option<Box<dyn Lane>>>,
    holdings: Mutex<Holdings>,
}

// A panic leaves no call half made, so handles may be used across `catch_unwind`.
impl RefUnwindSafe for Sink {}

/// Why the source killed a sink.
pub(super) enum Verdict {
    /// This function ran past its time limit.
    RanTooLong(&'static str),
    /// The caller of this function had it killed.
    Killed(&'static str),
    Broken(Error),
}

/// An object of which a sink may have the only current copy.
pub(super) trait Evacuate: Send + Sync {
    /// Fetches what would be lost with `sink`.
    fn evacuate(&self, sink: &Sink);
}

/// What reads a sink's channel.
pub(super) trait ChannelServer: Any + Send + Sync {
    /// Ends the iterators that live in the sink, which is closing.
    fn abort_iterators(&self);
}

/// What the sink holds for the source.
#[derive(Default)]
pub(super) struct Holdings {
    pub(super) copies: BTreeMap<ObjectId, Weak<dyn Evacuate>>,
    /// The ids of values that it has yet to be told to free.
    pub(super) garbage: Vec<u64>,
}

impl Sink {
    /// Launches a sink, and runs none of the user's code in it. The caller must close or kill it.
    pub(super) fn connect(engine: &Kind, launch: &Launch) -> Result<Arc<Self>> {
        check_may_call("starting a sink")?;
        offload_sink::process::watch_forks();
        let Connection { link, welcome, rebuild } = engine.launch(launch)?;
        let functions = rebuild.map(|rebuild| FunctionMap::new(&welcome.functions, rebuild));
        let link = Arc::<dyn Link>::from(link);
        let sink = Arc::new(Self {
            driver: Driver::new(link.clone()),
            life: link.life().clone(),
            link,
            pid: welcome.pid,
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            layout: welcome.layout,
            functions: functions.transpose()?,
            grants: Arc::default(),
            #[cfg(feature = "tracing")]
            events: Arc::default(),
            transfers: Workers::new(Some(TRANSFERS)),
            channel: OnceLock::new(),
            closing: AtomicBool::new(false),
            traced: AtomicBool::new(false),
            verdict: OnceLock::new(),
            next_lane: AtomicU32::new(0),
            control: Mutex::default(),
            pulls: Mutex::default(),
            reach: Reach::default(),
            holdings: Mutex::default(),
        });
        let dying = sink.clone();
        sink.life.on_end(move || {
            dying.link.wake();
            dying.grants.clear();
            dying.control.locked().take();
            dying.pulls.locked().take();
        });
        Ok(sink)
    }

    /// Has the sink time its calls. No other call may have been made.
    pub(super) fn start_tracing(&self) -> Result<()> {
        self.control().call(&TIME_CALLS, &Message::default())?;
        self.traced.store(true, Relaxed);
        Ok(())
    }

    #[inline]
    pub(super) fn is_traced(&self) -> bool {
        self.traced.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_dead(&self) -> bool {
        self.life.death().is_some()
    }

    /// Whether it is dead, or about to be.
    #[inline]
    pub(super) fn is_doomed(&self) -> bool {
        self.is_dead() || self.verdict.get().is_some()
    }

    /// Whether it takes new calls.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        !self.closing.load(Acquire)
    }

    /// Refuses new calls from now on. Returns false if that had happened already.
    pub(super) fn begin_closing(&self) -> bool {
        !self.closing.swap(true, SeqCst)
    }

    /// For how long it may take over so many bytes on their way, where nothing else could tell that it has
    /// stopped for good. Only a confined sink is held to that.
    pub(super) fn grace(&self, bytes: usize) -> Duration {
        let rate = if self.link.is_local() { SLOWEST_LOCAL } else { SLOWEST_REMOTE };
        let grace = || LEAST_GRACE + Duration::from_secs(bytes as u64 / rate);
        if self.link.is_confined() { grace() } else { Duration::MAX }
    }

    /// Kills it. A running call may yet end well, but the next must go elsewhere.
    #[cold]
    pub(super) fn condemn(&self, verdict: Verdict) {
        let _ = self.verdict.set(verdict);
        self.link.kill();
    }

    /// Why calls fail, now that it is dead or closing.
    pub(super) fn death(&self) -> Error {
        match (self.verdict.get(), self.life.death()) {
            (Some(Verdict::Broken(error)), _) => error.clone(),
            (Some(Verdict::RanTooLong(_)), Some(death)) => {
                death.error().context("a call ran past its time limit")
            }
            (Some(Verdict::Killed(_)), Some(death)) => death.error().context("a call was killed"),
            (_, Some(death)) => death.error(),
            (_, None) => Error::new(ErrorKind::ProcessDied, "the process has been shut down"),
        }
    }

    /// The functions that may have caused its death, as far as is known.
    pub(super) fn suspects(&self) -> Vec<&'static str> {
        if let Some(&(Verdict::RanTooLong(function) | Verdict::Killed(function))) =
            self.verdict.get()
        {
            return vec![function];
        }
        let running = if self.is_dead() { self.link.suspects() } else { Vec::new() };
        let running = running.into_iter().filter_map(|index| self.function_at(index).ok());
        let mut names: Vec<_> = running.filter(|it| !it.is_builtin()).map(Function::name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(super) fn runs_this_executable(&self) -> bool {
        self.functions.is_none()
    }

    /// Whether it has a function that may run in the source.
    pub(super) fn may_call_back(&self) -> bool {
        registry::functions().iter().any(|function| function.side == Side::Source)
            || self.functions.as_ref().is_some_and(FunctionMap::has_strangers)
    }

    #[inline]
    pub(super) fn index_of(&self, function: FunctionId) -> Result<u32> {
        match &self.functions {
            None => Ok(function.index()),
            Some(map) => map.theirs(function),
        }
    }

    /// The function that the sink knows by `index`.
    #[inline]
    pub(super) fn function_at(&self, index: u32) -> Result<&'static Function> {
        let id =
            self.functions.as_ref().map_or(Ok(FunctionId::at(index)), |map| map.ours(index))?;
        let unknown = || Error::new(ErrorKind::Encoding, "there is no such function");
        registry::functions().get(id.index() as usize).ok_or_else(unknown)
    }

    /// A new lane, and its number.
    pub(super) fn open_lane(&self, thread: ThreadSpec) -> Result<(u32, Box<dyn Lane>)> {
        if self.is_dead() {
            return Err(self.death());
        }
        let lane = self.next_lane.fetch_add(1, Relaxed);
        Ok((lane, self.link.open_lane(&ThreadSpec { lane, ..thread })?))
    }

    /// Waits for the control calls of other threads.
    pub(crate) fn control(&self) -> Control<'_> {
        Control { sink: self, lane: self.control.locked() }
    }

    /// Likewise for those that wait for another sink, and so must hold up no others.
    pub(super) fn pulls(&self) -> Control<'_> {
        Control { sink: self, lane: self.pulls.locked() }
    }

    /// Whether it can take data straight from `peer`, as far as is known.
    pub(super) fn reaches(&self, peer: &Self) -> bool {
        self.link.contact().is_some()
            && !peer.is_doomed()
            && peer.link.contact().is_some_and(|contact| self.reach.includes(contact))
    }

    pub(super) fn holdings(&self) -> MutexGuard<'_, Holdings> {
        self.holdings.locked()
    }

    /// Fetches every copy that would be lost with it.
    pub(super) fn evacuate(&self) {
        let copies = mem::take(&mut self.holdings().copies);
        copies.values().filter_map(Weak::upgrade).for_each(|object| object.evacuate(self));
    }
}

/// The lane for the runtime's own blocking calls, which even a closing sink takes.
pub(crate) struct Control<'a> {
    sink: &'a Sink,
    lane: MutexGuard<'a, Option<Box<dyn Lane>>>,
}

impl Control<'_> {
    pub(crate) fn call(&mut self, function: &Builtin, message: &Message<'_>) -> Result<Reply> {
        let function = function.id()?;
        let mut reply =
            self.exchange(function, message).map_err(|error| error.in_call(function.name()))?;
        if reply.status != Status::Done {
            return Err(Error::from_reply(function.name(), reply.status, &reply.misc));
        }
        if let Some((len, _)) = read_times(&reply.misc).filter(|_| self.sink.is_traced()) {
            reply.misc.truncate(len);
        }
        Ok(reply)
    }

    fn exchange(&mut self, function: FunctionId, message: &Message<'_>) -> Result<Reply> {
        let (sink, mut reply) = (self.sink, Reply::default());
        let lane = match &mut *self.lane {
            Some(lane) => lane,
            none => none.insert(sink.open_lane(ThreadSpec::default())?.1),
        };
        let request = Request::new(sink.index_of(function)?, message);
        lane.send(&Request { blocking: true, ..request })?;
        lane.wait(&mut reply).map_err(|_| sink.death())?;
        // Large control calls are rare, so their memory is not kept warm.
        if !message.parts.is_empty() && lane.trim() {
            lane.trim();
        }
        if !reply.parts.is_empty() {
            lane.keep_no_replies();
        }
        Ok(reply)
    }
}
