//! A sink's driver: the thread that acts on what no caller is waiting for, be it a reply or a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;
use std::{mem, ptr};

use crate::Result;
use crate::link::Link;
use crate::sync::{self, Lock};

/// Something that the driver calls on. It must not block.
pub(super) trait Driven: Send + Sync {
    /// The link has woken the driver, perhaps for this.
    fn on_wake(self: Arc<Self>);

    /// A time that it asked for has come.
    fn on_alarm(self: Arc<Self>) {}
}

pub(super) struct Driver {
    link: Arc<dyn Link>,
    started: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watching: Vec<Arc<dyn Driven>>,
    /// Whether the driver itself has armed a lane since it woke, so that spinning may pay.
    expects_reply: bool,
    alarms: BTreeMap<(Instant, u64), Weak<dyn Driven>>,
    alarms_set: u64,
}

impl Driver {
    pub(super) fn new(link: Arc<dyn Link>) -> Arc<Self> {
        Arc::new(Self { link, started: AtomicBool::new(false), state: Mutex::default() })
    }

    /// Starts the thread, unless it runs. A call that may come to need it asks before it is queued,
    /// so that a shortage of threads fails only that call.
    #[inline]
    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        if self.started.load(Acquire) { Ok(()) } else { self.spawn() }
    }

    #[cold]
    fn spawn(self: &Arc<Self>) -> Result<()> {
        let _state = self.state.locked();
        if !self.started.load(Acquire) && !self.is_over() {
            let driver = self.clone();
            sync::spawn("driver", move || driver.run())?;
            self.started.store(true, Release);
        }
        Ok(())
    }

    /// Keeps `driven` alive until the next wake-up, and tells it then.
    pub(super) fn watch(&self, driven: Arc<dyn Driven>, expects_reply: bool) {
        let mut state = self.state.locked();
        if !self.is_over() {
            state.watching.push(driven);
            state.expects_reply |= expects_reply && self.is_this_thread();
        }
    }

    pub(super) fn set_alarm(&self, at: Instant, driven: Weak<dyn Driven>) {
        let mut state = self.state.locked();
        let is_first = state.alarms.first_key_value().is_none_or(|(&(first, _), _)| at < first);
        state.alarms_set += 1;
        let key = (at, state.alarms_set);
        state.alarms.insert(key, driven);
        drop(state);
        if is_first && !self.is_this_thread() {
            self.link.wake();
        }
    }

    fn is_this_thread(&self) -> bool {
        ptr::eq(IS_DRIVER.get(), self)
    }

    fn is_over(&self) -> bool {
        self.link.life().death().is_some()
    }

    fn run(&self) {
        IS_DRIVER.set(self);
        let mut watching = Vec::new();
        while !self.is_over() {
            let mut state = self.state.locked();
            let deadline = state.alarms.first_key_value().map(|(&(at, _), _)| at);
            let spin = mem::take(&mut state.expects_reply);
            drop(state);
            self.link.wait_for_wake(deadline, spin);
            mem::swap(&mut watching, &mut self.state.locked().watching);
            watching.drain(..).for_each(Driven::on_wake);
            while let Some(due) = deadline.and_then(|_| self.take_due()) {
                due.upgrade().into_iter().for_each(Driven::on_alarm);
            }
        }
        let left = mem::take(&mut *self.state.locked());
        drop(left);
    }

    fn take_due(&self) -> Option<Weak<dyn Driven>> {
        let mut state = self.state.locked();
        let first = state.alarms.first_entry()?;
        (first.key().0 <= Instant::now()).then(|| first.remove())
    }
}

thread_local! {
    /// The driver whose thread this is. It looks at its alarms before it sleeps, so it needs no wake-up.
    static IS_DRIVER: Cell<*const Driver> = const { Cell::new(ptr::null()) };
}
