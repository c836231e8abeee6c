//! The source's side of an iterator that a function has returned.
//!
//! It lives on its pipeline's thread, and runs only inside *pumps*: calls of the runtime that each give it
//! credit for more items. The items come on the channel. Other calls run between the pumps, and ask one that
//! is running to end early.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::ThreadId;
use std::time::Duration;

use offload_sink::pipeline::Notice;
use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use super::batch::WINDOW;
use super::call::{Call, Job, Label};
use super::enclosing::{self, Extent, Loop};
use super::event::Event;
use super::hold::HeldQueue;
use super::mailbox::{Ending, Mailbox};
use super::name::Name;
use super::object::Table;
use super::outgoing::Outgoing;
use super::queue::CallQueue;
use super::sink::Verdict;
use super::watchdog::Watchdog;
use super::{blame, builtins};
use crate::builtin;
use crate::sink_side::generators::{Advance, PUMP, Pump, STOP};
use crate::sync::{Lock, thread_id};
use crate::{Error, Result};

/// For how long a pump runs before it makes way, on this machine and on another. Two iterators that took turns
/// item by item would each get one for a round trip.
const TURNS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(10)];

/// Into how many pumps a time limit is divided. An item may overrun its limit by one such share.
const SLICES: u32 = 8;

/// Keeps the objects of the call. Its event fires when the last that uses them lets go of this.
pub(super) struct Tenure {
    whole: Call,
    held: Mutex<(Table, Option<Error>)>,
    /// The call's time limit.
    limit: OnceLock<Option<Duration>>,
    is_cancelled: AtomicBool,
    is_stopped: AtomicBool,
}

impl Tenure {
    pub(super) fn set_limit(&self, limit: Option<Duration>) {
        self.limit.get_or_init(|| limit);
    }

    /// For the calls that serve it on `queue`, whose pool may have a default.
    fn limit(&self, queue: &CallQueue) -> Option<Duration> {
        self.limit.get().copied().flatten().or_else(|| queue.intake()?.defaults.kill_after)
    }

    /// That of one of those calls.
    fn limit_of_run(&self, queue: &CallQueue) -> Option<Duration> {
        self.limit(queue).map(|limit| limit.saturating_add(limit / SLICES))
    }

    /// For the call itself, which has returned.
    #[cold]
    pub(super) fn take_over(&self, objects: &mut Table, failure: Option<&Error>) {
        std::mem::swap(&mut self.held.locked().0, objects);
        self.fail(failure);
    }

    /// For an iterator whose sink is about to be killed.
    fn run_out(this: &Weak<Self>, name: &'static str, limit: Duration) -> Verdict {
        this.upgrade().inspect(|it| it.fail(Some(&blame::ran_too_long(name, limit, None))));
        Verdict::RanTooLong(name)
    }

    fn fail(&self, failure: Option<&Error>) {
        if let Some(failure) = failure {
            self.held.locked().1.get_or_insert_with(|| failure.clone());
        }
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        let (mut objects, failure) = std::mem::take(&mut *self.held.locked());
        objects.release(failure.as_ref());
        self.whole.finish(failure.map_or(Ok(None), Err), None);
    }
}

pub struct Generator {
    pub(super) mailbox: Arc<Mailbox>,
    /// Ends when the iterator does.
    whole: Call,
    tenure: Weak<Tenure>,
    /// The entries of the call's table for its buffers.
    buffers: Vec<ObjectName>,
    /// Whether it has stand-ins that only its reader answers.
    needs_reader: bool,
    /// With its limit, for when it runs inside another call.
    watchdog: OnceLock<(Arc<Watchdog>, Duration)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set from when the function has returned until the iterator is stopped.
    live: Option<(Arc<HeldQueue>, Arc<Tenure>)>,
    was_adopted: bool,
    /// The latest.
    pump: Option<Call>,
    reader: Option<ThreadId>,
}

/// The right to read an iterator. Dropping it stops the iterator.
pub(crate) struct Owner(pub(super) Arc<Generator>);

/// Notes that the function has returned, and left its iterator on `home`. `None` if it has said so before.
pub(super) fn adopt(generator: Arc<Generator>, home: Arc<HeldQueue>) -> Option<Arc<Owner>> {
    let (is_open, mut state) = (home.queue.sink.is_open(), generator.state.locked());
    if std::mem::replace(&mut state.was_adopted, true) {
        return None;
    }
    state.live = Some((home, generator.tenure.upgrade()?));
    drop(state);
    if !is_open {
        generator.end(&Ending::Cut);
    } else if !generator.needs_reader {
        generator.pump(WINDOW);
    }
    Some(Arc::new(Owner(generator)))
}

impl Drop for Owner {
    fn drop(&mut self) {
        if role() == Role::Source {
            self.0.stop(None);
        } else {
            // In a forked child, the locks may be held by threads that are not there.
            std::mem::forget(self.0.clone());
        }
    }
}

impl Generator {
    /// For a call that has this name and this table.
    pub(super) fn new(
        (name, table): (Name, &[ObjectName]),
        mailbox: Arc<Mailbox>,
        needs_reader: bool,
    ) -> (Arc<Self>, Arc<Tenure>) {
        let whole = Call::manual(name);
        // The call or the iterator reports any failure.
        whole.mark_seen();
        let (held, limit, is_cancelled, is_stopped) = Default::default();
        let tenure =
            Arc::new(Tenure { whole: whole.clone(), held, limit, is_cancelled, is_stopped });
        let is_buffer =
            |name: &ObjectName| matches!(name.id, ObjectId::Buffer { .. } | ObjectId::Range { .. });
        let generator = Self {
            mailbox,
            whole,
            tenure: Arc::downgrade(&tenure),
            buffers: table.iter().copied().filter(is_buffer).collect(),
            needs_reader,
            watchdog: OnceLock::new(),
            state: Mutex::default(),
        };
        let generator = Arc::new(generator);
        generator.note_reader();
        (generator, tenure)
    }

    pub(crate) fn name(&self) -> &'static str {
        self.whole.name()
    }

    pub(crate) fn event(&self) -> Event {
        Event::new(self.whole.clone(), Weak::new())
    }

    /// Its pipeline, while it lives.
    pub(super) fn queue(&self) -> Option<Arc<CallQueue>> {
        Some(self.state.locked().live.as_ref()?.0.queue.clone())
    }

    /// Has it make items until their weight, from the first on, reaches `credit`, unless it is at that or has
    /// been stopped. Returns the event of the pump that does so. A pump that has failed is the last.
    pub(super) fn pump(&self, credit: u64) -> Option<Event> {
        let state = self.state.locked();
        let (home, tenure) = state.live.clone()?;
        let event = |pump: Call| Event::new(pump, Arc::downgrade(&home.queue));
        if let Some(pump) = state.pump.clone().filter(|it| !matches!(it.result(), Some(Ok(())))) {
            return Some(event(pump));
        }
        drop(state);
        let slice = tenure.limit(&home.queue).map(|limit| limit / SLICES);
        let turn = TURNS[usize::from(!home.queue.sink.link.is_local())];
        let order = Pump { mailbox: self.mailbox.id, credit, turn, slice, is_cancelled: false };
        let pump = self.call(&home.queue, tenure.clone(), Some(order));
        self.state.locked().pump = Some(pump.clone());
        if tenure.is_cancelled.load(SeqCst) {
            home.queue.tell(&pump, Notice::Cancelled);
        }
        Some(event(pump))
    }

    /// What stands for a pump where its pipeline is running a call, unless it has been stopped.
    pub(super) fn advance(&self, credit: u64, is_needed: bool) -> Option<Advance> {
        let (home, tenure) = self.state.locked().live.clone()?;
        if let Some(limit) = tenure.limit_of_run(&home.queue) {
            let (name, tenure) = (self.name(), self.tenure.clone());
            let judge = move |limit| Tenure::run_out(&tenure, name, limit);
            self.watchdog.get_or_init(|| (Watchdog::new(&home.queue.sink, judge), limit));
        }
        let is_limited = self.watchdog.get().is_some();
        Some(Advance {
            credit,
            is_cancelled: tenure.is_cancelled.load(SeqCst),
            is_limited,
            is_needed,
        })
    }

    /// Notes that the sink has started on an [`Advance`], or has ended one.
    pub(super) fn note_nested(&self, is_running: bool) {
        self.watchdog.get().inspect(|(watchdog, limit)| watchdog.set(is_running.then_some(*limit)));
    }

    /// Kills a confined sink whose pumps have brought no item for `time`, if that is beyond its limit.
    pub(super) fn note_drought(&self, time: Duration) {
        let Some((home, tenure)) = self.state.locked().live.clone() else { return };
        let (sink, limit) = (&home.queue.sink, tenure.limit_of_run(&home.queue));
        if let Some(limit) = limit.filter(|&limit| time.saturating_sub(limit) > sink.grace(0)) {
            sink.condemn(Tenure::run_out(&self.tenure, self.name(), limit));
        }
    }

    /// Makes `is_cancelled` true in the iterator.
    pub(crate) fn cancel(&self) {
        self.tenure.upgrade().inspect(|tenure| tenure.is_cancelled.store(true, SeqCst));
        let state = self.state.locked();
        let (pump, live) = (state.pump.clone(), state.live.clone());
        drop(state);
        if let Some((pump, (home, _))) = pump.zip(live) {
            home.queue.tell(&pump, Notice::Cancelled);
        }
    }

    /// Acts on the news that no item is to follow.
    pub(super) fn end(&self, ending: &Ending) {
        match ending {
            // The sink has dropped it. Only COI's buffers may still have to be written.
            Ending::Complete if self.buffers.iter().all(|name| name.access == Access::Read) => {
                let live = self.state.locked().live.take();
                drop(live);
            }
            Ending::Complete => self.stop(None),
            Ending::Failed(failure) => {
                let text = failure.text.as_bytes();
                self.stop(Some(Error::from_reply(self.name(), failure.status, text)));
            }
            Ending::Cut => {
                // After a death, the calls that fail tell more of the cause.
                let sink = self.mailbox.sink.get().filter(|it| !it.is_open() && !it.is_dead());
                self.stop(sink.map(|sink| sink.death().in_call(self.name())));
            }
        }
    }

    /// Has the sink drop it, without waiting.
    pub(super) fn stop(&self, failure: Option<Error>) {
        let mut state = self.state.locked();
        let Some((home, tenure)) = state.live.take() else { return };
        let pump = state.pump.take();
        drop(state);
        tenure.fail(failure.as_ref());
        [&tenure.is_stopped, &tenure.is_cancelled].iter().for_each(|it| it.store(true, SeqCst));
        if let Some(pump) = pump {
            home.queue.tell(&pump, Notice::Cancelled);
        }
        self.call(&home.queue, tenure, None);
    }

    /// Queues a pump, or with none the call that drops it.
    fn call(&self, queue: &Arc<CallQueue>, tenure: Arc<Tenure>, pump: Option<Pump>) -> Call {
        let (function, message) = match pump {
            Some(_) => (&PUMP, Message::default()),
            None => {
                let objects = self.buffers.clone();
                (&STOP, Message { objects, ..builtin::message(&self.mailbox.id) })
            }
        };
        let kill_after = tenure.limit_of_run(queue);
        let function = function.id().expect("the iterator's own function has been called");
        let outgoing =
            Outgoing { kill_after, is_exclusive: true, ..Outgoing::new(function, message) };
        let mut label = Label::new(self.whole.label.name, true);
        label.serves_iterator = true;
        builtins::enqueue_job(queue, label, Box::new(Service { outgoing, pump, tenure }), None)
    }

    /// Notes that this thread is the one that reads it.
    pub(super) fn note_reader(self: &Arc<Self>) {
        if self.state.locked().reader.replace(thread_id()) != Some(thread_id()) {
            enclosing::enter_loop(Arc::downgrade(self) as _);
        }
    }

    /// How the whole of it ended, once it has been stopped.
    pub(super) fn result(&self) -> Option<Result<()>> {
        self.whole.seen_result()
    }
}

impl Loop for Generator {
    fn is_stalled_by_this_thread(&self) -> bool {
        let state = self.state.locked();
        let is_idle = self.needs_reader || state.pump.as_ref().is_none_or(Call::has_ended);
        state.live.is_some() && state.reader == Some(thread_id()) && is_idle
    }

    fn holds_up(&self, call: &Call) -> bool {
        self.whole.is(call)
            || self.whole.holds_up(call)
            || self.tenure.upgrade().is_some_and(|tenure| tenure.held.locked().0.holds_up(call))
    }

    fn uses(&self, extent: &Extent) -> bool {
        self.mailbox.buffers.get().is_some_and(|all| all.iter().any(|it| it.overlaps(extent)))
    }
}

/// A call in which the iterator runs, or is dropped.
struct Service {
    outgoing: Outgoing<'static>,
    pump: Option<Pump>,
    tenure: Arc<Tenure>,
}

impl Job for Service {
    fn outgoing(&mut self) -> &mut Outgoing<'static> {
        // Only now, since a call that waits in the source cannot be given a notice.
        if let Some(pump) = self.pump {
            let credit = if self.tenure.is_stopped.load(SeqCst) { 0 } else { pump.credit };
            let is_cancelled = self.tenure.is_cancelled.load(SeqCst);
            self.outgoing.message = Pump { credit, is_cancelled, ..pump }.message();
        }
        &mut self.outgoing
    }

    fn after_sending(self: Box<Self>) -> Option<Box<dyn Job>> {
        Some(self)
    }

    fn finish(self: Box<Self>, failure: Option<&Error>) {
        self.tenure.fail(failure);
    }
}
