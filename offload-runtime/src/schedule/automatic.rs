//! The places that start by themselves, and again after a death: the default, and each crate's sandbox.

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::call::Call;
use super::event::Event;
use super::hold::Hold;
use super::name::Name;
use super::place::Target;
use super::process::Retry;
use super::queue::CallQueue;
use super::workers::UNLIMITED;
use super::{context, launch};
use crate::link::Launch;
use crate::link::engines::{self, Kind};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

pub(crate) static DEFAULT: Automatic = Automatic::new(false, 0);

pub(crate) struct Automatic {
    pub(super) is_sandbox: bool,
    state: Mutex<State>,
    /// Changes with the place, and so outdates every thread's cached route. No two ever have the same.
    generation: AtomicU64,
}

enum State {
    NotStarted,
    /// One thread starts it, and others wait for this.
    Starting(Event),
    /// Replaced when it dies.
    Started(Arc<Hold>),
    Chosen(Target),
}

impl State {
    fn is_usable(&self) -> bool {
        match self {
            Self::Started(hold) => !hold.0.sink.is_doomed() && hold.0.sink.is_open(),
            state => matches!(state, Self::Chosen(_)),
        }
    }
}

/// What a `sandbox` function finds that of its crate by.
pub struct CrateSandbox {
    module: &'static str,
    version: &'static str,
    found: OnceLock<&'static Automatic>,
}

impl CrateSandbox {
    /// For a function in this module, of this version of its crate.
    pub const fn new(module: &'static str, version: &'static str) -> Self {
        Self { module, version, found: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn get(&self) -> &'static Automatic {
        static ALL: LazyLock<Mutex<HashMap<(&str, &str), &Automatic>>> =
            LazyLock::new(Mutex::default);
        self.found.get_or_init(|| {
            let name = self.module.split_once("::").map_or(self.module, |(name, _)| name);
            let make = || &*Box::leak(Box::new(Automatic::new(true, new_generation())));
            *ALL.locked().entry((name, self.version)).or_insert_with(make)
        })
    }
}

fn new_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Automatic {
    const fn new(is_sandbox: bool, generation: u64) -> Self {
        Self {
            is_sandbox,
            state: Mutex::new(State::NotStarted),
            generation: AtomicU64::new(generation),
        }
    }

    #[inline(always)]
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// The place, unless a process must be started for it.
    pub(super) fn running(&self) -> Option<Target> {
        match &*self.state.locked() {
            State::Chosen(target) => Some(target.clone()),
            state @ State::Started(hold) if state.is_usable() => {
                Some(Target::Process(hold.clone()))
            }
            _ => None,
        }
    }

    /// The place. It starts a process if need be.
    pub(super) fn start(&self) -> Result<Target> {
        loop {
            if let Some(target) = self.running() {
                return Ok(target);
            }
            match self.join_start() {
                (_, Some(start)) => return self.end_start(&start, self.launch()),
                (event, None) => _ = event.wait(Duration::MAX),
            }
        }
    }

    /// Has another thread start a process, unless one is doing that.
    pub(crate) fn start_in_background(&'static self) -> Event {
        let (event, ours) = self.join_start();
        if let Some(start) = ours {
            let unstarted = start.clone();
            let queued = UNLIMITED.run(move || _ = self.end_start(&start, self.launch()));
            queued.unwrap_or_else(|error| _ = self.end_start(&unstarted, Err(error)));
        }
        event
    }

    /// Puts a place of the user's in its stead.
    pub(crate) fn choose(&self, target: Target) {
        let replaced = mem::replace(&mut *self.state.locked(), State::Chosen(target));
        self.generation.store(new_generation(), Release);
        drop(replaced);
    }

    pub(super) fn is_chosen(&self) -> bool {
        matches!(*self.state.locked(), State::Chosen(_))
    }

    /// Where calls are tried again when its process has died.
    pub(super) fn retry_queue(&self, of: Retry) -> Result<Arc<CallQueue>> {
        match self.start()? {
            Target::Process(hold) if !self.is_chosen() => hold.0.retry_queue(of),
            _ => Err(Error::new(
                ErrorKind::ProcessDied,
                "its process died, and is not the default any more",
            )),
        }
    }

    /// The end of a start, and the call to end if it falls to this thread to make that.
    fn join_start(&self) -> (Event, Option<Call>) {
        context::stall_during_exit();
        let mut state = self.state.locked();
        match &*state {
            State::Starting(event) => return (event.clone(), None),
            state if state.is_usable() => return (Event::ended(Name::DEFAULT_START, Ok(())), None),
            _ => {}
        }
        let start = Call::manual(Name::DEFAULT_START);
        start.mark_seen();
        let event = Event::new(start.clone(), Weak::new());
        let dead = mem::replace(&mut *state, State::Starting(event.clone()));
        drop((state, dead));
        (event, Some(start))
    }

    fn launch(&self) -> Result<Arc<Hold>> {
        let engine = if self.is_sandbox { Kind::Local } else { engines::from_env()?.remove(0) };
        let launch =
            Launch { sandbox: self.is_sandbox.then(Default::default), ..Launch::default() };
        launch::start(&engine, &launch).map(Arc::new)
    }

    fn end_start(&self, start: &Call, launched: Result<Arc<Hold>>) -> Result<Target> {
        if let state @ State::Starting(_) = &mut *self.state.locked() {
            *state = launched.clone().map_or(State::NotStarted, State::Started);
        }
        self.generation.store(new_generation(), Release);
        start.finish(launched.clone().map(|_| None), None);
        launched.map(Target::Process)
    }
}
