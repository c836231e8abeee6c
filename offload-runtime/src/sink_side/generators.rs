//! The iterators that functions have returned, on their pipelines' threads.
//!
//! Each is a future that owns the arguments and the iterator that borrows them. It is pending between two
//! items, whenever it must give the thread back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{future, mem};

use offload_sink::channel::{self, Body, Letter, Request};
use offload_sink::function::Incoming;
use offload_sink::pipeline::{self, Notice, ThisLane};
use offload_sink::process::{output, panics};
use offload_sink::retained::{Copies, Retained};
use offload_sink::wire::message::{Failure, Message, Status};
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use crate::builtin::{self, Served, builtin, take};

/// For how long an iterator runs at a time inside a call that waits for its items.
const NESTED_SLICE: Duration = Duration::from_millis(1);

/// How far an iterator is to run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pump {
    pub(crate) mailbox: u64,
    /// Until its items, from the first on, weigh so much.
    pub(crate) credit: u64,
    /// For so long, if other calls want its lane.
    pub(crate) turn: Duration,
    /// For so long in any case.
    pub(crate) slice: Option<Duration>,
    pub(crate) is_cancelled: bool,
}

impl Pump {
    pub(crate) fn message(&self) -> Message<'static> {
        let Self { mailbox, credit, turn, slice, is_cancelled } = self;
        builtin::message(&(mailbox, credit, turn, slice, is_cancelled))
    }
}

/// An order to run an iterator for a moment, inside a call that is waiting for an answer.
#[derive(Clone, Copy)]
pub(crate) struct Advance {
    pub(crate) credit: u64,
    pub(crate) is_cancelled: bool,
    /// Whether the source wants to know when it runs, to keep its time limit.
    pub(crate) is_limited: bool,
    /// Whether that answer is known to need its items.
    pub(crate) is_needed: bool,
}

impl Advance {
    pub(crate) fn message(&self) -> Message<'static> {
        let Self { credit, is_cancelled, is_limited, is_needed } = self;
        builtin::message(&(credit, is_cancelled, is_limited, is_needed))
    }
}

/// Where a generator puts what it makes.
pub struct Outlet {
    mailbox: u64,
    lane: ThisLane,
    /// The reply to the call itself.
    reply: Cell<Message<'static>>,
    /// That of its items so far.
    weight: Cell<u64>,
    /// The order that it is running under, and since when.
    pump: Cell<Pump>,
    start: Cell<Instant>,
}

impl Outlet {
    pub(crate) fn set_reply(&self, reply: Message<'static>) {
        self.reply.set(reply);
    }

    /// Sends an item. Returns whether to [`pause`] before the next.
    #[inline]
    pub(crate) fn send(&self, item: &Message<'_>) -> Result<bool, Failure> {
        let (body, pump) = (Body::of(item), self.pump.get());
        channel::tell(0, Request::Mail(self.mailbox, Letter::Item), &body)?;
        self.weight.set(self.weight.get() + body.weight());
        let has_run = |time| self.start.get().elapsed() >= time;
        Ok(self.weight.get() >= pump.credit
            || pump.slice.is_some_and(has_run)
            || (self.lane.has(Notice::LaneWanted) && has_run(pump.turn))
            || (self.lane.has(Notice::Cancelled) && is_cancelled()))
    }
}

/// Gives the thread back, until the next pump.
pub(crate) async fn pause() {
    let mut has_paused = false;
    future::poll_fn(|_| {
        if mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

type Steps<'a> = Pin<Box<dyn Future<Output = Served> + 'a>>;

struct Generator {
    /// Borrowed while it runs, and gone once it has ended.
    steps: RefCell<Option<Steps<'static>>>,
    outlet: Rc<Outlet>,
    copies: Rc<Copies>,
}

thread_local! {
    /// By their mailboxes.
    static GENERATORS: RefCell<BTreeMap<u64, Rc<Generator>>> = const { RefCell::new(BTreeMap::new()) };
    /// While an iterator runs inside another call, whose notices are not for it: whether it is cancelled.
    static NESTED: Cell<Option<bool>> = const { Cell::new(None) };
    /// One more than the number of the latest call that has dropped an iterator.
    static STOPPING: Cell<u64> = const { Cell::new(0) };
}

/// Whether the function or the iterator that is running on this thread has been cancelled.
#[inline]
pub(crate) fn is_cancelled() -> bool {
    NESTED.get().unwrap_or_else(|| ThisLane::with(|lane| lane.has(Notice::Cancelled)) == Some(true))
}

/// Whether this thread is dropping an iterator whose reader is gone.
pub(crate) fn is_stopping() -> bool {
    STOPPING.get() == pipeline::current_call() + 1
}

fn poll(steps: &mut Steps<'_>) -> Poll<Served> {
    steps.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// The run function of one that returns an iterator. `body` makes the future, which sets the reply, and then
/// pauses unless the function has returned an error.
pub fn generate<B: FnOnce(Retained, Rc<Outlet>) -> F + Copy, F: Future<Output = Served>>(
    (request, reply): (Incoming<'_>, &mut Message<'static>),
    has_stand_ins: bool,
    body: B,
) -> Served {
    const { assert!(size_of::<B>() == 0, "the body of a run function must capture nothing") };
    let start = |retained, outlet| {
        // SAFETY: `body` holds nothing, so the future borrows nothing. Lifetimes in its type can only be those
        // of the caller's generic arguments, which stand for nothing in this process.
        unsafe { mem::transmute::<Steps<'_>, Steps<'static>>(Box::pin(body(retained, outlet))) }
    };
    open(request, reply, has_stand_ins, &start)
}

fn open(
    mut request: Incoming<'_>,
    reply: &mut Message<'static>,
    has_stand_ins: bool,
    start: &dyn Fn(Retained, Rc<Outlet>) -> Steps<'static>,
) -> Served {
    let id = request.objects.last().and_then(|object| object.id(Access::Read));
    let (Some(id @ ObjectId::Mailbox(mailbox)), Some(lane)) = (id, ThisLane::with(Clone::clone))
    else {
        return Err(Failure::new(Status::Encoding, "the call has no mailbox for its items"));
    };
    let (retained, copies) = Retained::new(&mut request)?;
    let (unset, weight, pump) = Default::default();
    let outlet =
        Rc::new(Outlet { mailbox, lane, reply: unset, weight, pump, start: Instant::now().into() });
    let mut steps = start(retained, outlet.clone());
    let polled = poll(&mut steps);
    *reply = outlet.reply.take();
    if let Poll::Ready(served) = polled {
        drop(steps);
        Rc::into_inner(copies).into_iter().for_each(|it| it.write_back(request.objects));
        return served;
    }
    reply.objects.push(ObjectName { id, access: Access::Move });
    let generator = Rc::new(Generator { steps: RefCell::new(Some(steps)), outlet, copies });
    GENERATORS.with_borrow_mut(|all| all.insert(mailbox, generator));
    if has_stand_ins {
        tell(mailbox, Letter::Pause, &[]);
    }
    Ok(())
}

fn tell(mailbox: u64, letter: Letter, misc: &[u8]) {
    // It fails only when the source is gone.
    let _ = channel::tell(0, Request::Mail(mailbox, letter), &Body::misc(misc));
}

fn tell_end(mailbox: u64, served: Served) {
    let Failure { status, text } = served.err().unwrap_or_else(|| Failure::new(Status::Done, ""));
    tell(mailbox, Letter::End, &[&[status as u8], text.as_bytes()].concat());
}

/// Returns false if this thread does not have the iterator, or is inside it.
fn run(pump: Pump) -> bool {
    let generator = GENERATORS.with_borrow(|all| all.get(&pump.mailbox).cloned());
    let Some(Generator { steps, outlet, copies }) = generator.as_deref() else { return false };
    let Ok(mut unfinished) = steps.try_borrow_mut() else { return false };
    let Some(steps) = unfinished.as_mut().filter(|_| outlet.weight.get() < pump.credit) else {
        return true;
    };
    outlet.pump.set(pump);
    outlet.start.set(Instant::now());
    let polled = panic::catch_unwind(AssertUnwindSafe(|| poll(steps)));
    if let Poll::Ready(served) = polled.unwrap_or_else(|it| Poll::Ready(Err(panics::failure(it)))) {
        *unfinished = None;
        // Those that are written wait for the call that stops it.
        if !copies.are_written() {
            GENERATORS.with_borrow_mut(|all| all.remove(&pump.mailbox));
        }
        output::flush_unless_shared();
        tell_end(pump.mailbox, served);
    }
    true
}

/// Carries out the [`Advance`] that is in `misc`.
pub(super) fn advance(mailbox: u64, mut misc: &[u8]) -> Served {
    let (credit, is_cancelled, is_limited, is_needed) = take(&mut misc)?;
    let is_here = GENERATORS.with_borrow(|all| {
        all.get(&mailbox).is_some_and(|generator| generator.steps.try_borrow_mut().is_ok())
    });
    if is_here {
        let mark =
            |is_running| bool::then(is_limited, || tell(mailbox, Letter::Nested, &[is_running]));
        let outer = NESTED.replace(Some(is_cancelled));
        mark(1);
        run(Pump { mailbox, credit, slice: Some(NESTED_SLICE), ..Pump::default() });
        mark(0);
        NESTED.set(outer);
    } else if is_needed {
        // The source ignores this if the iterator has ended already.
        let text = "it would wait for ever, as its pipeline is running the call that wants its items, and \
                    that waits on a thread of its own; make one of the two calls on another `Pipeline`";
        tell_end(mailbox, Err(Failure::new(Status::Misuse, text)));
    }
    Ok(())
}

fn note_cancelled() {
    ThisLane::with(|lane| {
        pipeline::notify(lane.number, pipeline::current_call(), Notice::Cancelled)
    });
}

builtin!(pub(crate) PUMP, "Items::next", serve_pump);

fn serve_pump(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (mailbox, credit, turn, slice, is_cancelled) = take(&mut request.misc)?;
    if is_cancelled {
        note_cancelled();
    }
    if run(Pump { mailbox, credit, turn, slice, is_cancelled }) {
        tell(mailbox, Letter::Pause, &[]);
    }
    Ok(())
}

builtin!(pub(crate) STOP, "Items::drop", serve_stop);

fn serve_stop(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let mailbox: u64 = take(&mut request.misc)?;
    note_cancelled();
    STOPPING.set(pipeline::current_call() + 1);
    let generator = GENERATORS.with_borrow_mut(|all| all.remove(&mailbox));
    if let Some(Generator { steps, copies, .. }) = generator.and_then(Rc::into_inner) {
        drop(steps);
        Rc::into_inner(copies).into_iter().for_each(|it| it.write_back(request.objects));
    }
    Ok(())
}
