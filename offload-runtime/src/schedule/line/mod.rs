//! A line: the source's side of a pipeline. It keeps calls in order, and matches replies to them.
//!
//! Whoever holds the baton owns the lane. Others put their tasks in the backlog and poke, which
//! leaves the work to the holder. A holder that waits for a reply delays nobody by that, since calls
//! run one at a time anyway.

mod tickets;
mod time_limit;
mod traced;
mod trim;

use std::collections::VecDeque;
use std::iter;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part};

pub(super) use self::tickets::Ticket;
use self::tickets::{InFlight, Tickets};
use self::traced::Records;
use self::trim::Trim;
use super::baton::{Baton, Held};
use super::errands;
use super::handles::{self, Outcome};
use super::job::{Queued, Work};
use super::sink::Sink;
use super::task::{Name, Task, Turn};
use crate::link::{BufferUse, Lane, Lost, Reply, Request};
use crate::sync::Lock;
use crate::trace::{Record, Track};
use crate::{Error, Result};

/// A call as its caller holds it.
#[derive(Clone, Copy)]
pub(super) struct Borrowed<'a> {
    pub(crate) function: FunctionId,
    pub(crate) message: &'a Message<'a>,
    pub(crate) returning: &'a [&'a [u8]],
}

/// How a call is sent.
#[derive(Default)]
struct Manner<'a> {
    cancellable: bool,
    blocking: bool,
    buffers: &'a [BufferUse],
    record: Option<Box<Record>>,
}

pub(crate) struct Line {
    pub(crate) sink: Arc<Sink>,
    /// How many handles and `Resident`s send calls here.
    pub(super) holders: AtomicUsize,
    id: u32,
    end: Baton<End>,
    backlog: Mutex<VecDeque<Arc<Task>>>,
    /// Whether the backlog has anything, for callers that would otherwise jump it.
    backlogged: AtomicBool,
    /// Whether the driver will poke this line at the next bell.
    with_driver: AtomicBool,
    tickets: Tickets,
}

struct End {
    /// Gone once the sink is.
    lane: Option<Box<dyn Lane>>,
    window: usize,
    sent: u64,
    in_flight: VecDeque<InFlight>,
    /// Whether the replies in flight must be read even if nobody waits for them.
    driven: bool,
    trim: Trim,
    records: Records,
    /// The function that was running when the sink died.
    culprit: Option<&'static str>,
}

impl Line {
    pub(super) fn open(sink: &Arc<Sink>, thread: &ThreadSpec) -> Result<Arc<Self>> {
        let lane = sink.link.open_lane(thread)?;
        let end = End {
            window: lane.window(),
            lane: Some(lane),
            sent: 0,
            in_flight: VecDeque::new(),
            driven: false,
            trim: Trim::default(),
            records: Records::new(Track { process: sink.pid, pipeline: thread.lane }),
            culprit: None,
        };
        Ok(Arc::new(Self {
            sink: sink.clone(),
            holders: AtomicUsize::new(0),
            id: thread.lane,
            end: Baton::new(end),
            backlog: Mutex::default(),
            backlogged: AtomicBool::new(false),
            with_driver: AtomicBool::new(false),
            tickets: Tickets::default(),
        }))
    }

    /// Makes a whole call on this thread, if the line is idle. This is the plain call.
    #[inline(always)]
    pub(super) fn try_call(
        self: &Arc<Self>,
        call: Borrowed<'_>,
        outcome: &mut Outcome,
    ) -> Option<Result<()>> {
        let mut end = self.end.try_take()?;
        let result = match end.in_flight.is_empty() && self.may_jump_in(&end) {
            true => Some(self.call(&mut end, call, outcome)),
            false => None,
        };
        self.let_go(end);
        result
    }

    #[inline(always)]
    fn call(
        self: &Arc<Self>,
        end: &mut End,
        call: Borrowed<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        self.send_plain(end, call, true).map_err(|error| error.in_call(call.function.name()))?;
        match end.lane.as_mut().map_or(Err(Lost), |lane| lane.wait(&mut outcome.reply)) {
            Ok(()) => self.accept(end, Name::Function(call.function), outcome),
            Err(Lost) => Err(self.lost_call(end, call.function)),
        }
    }

    #[inline]
    fn may_jump_in(&self, end: &End) -> bool {
        end.lane.is_some() && !self.backlogged.load(Acquire) && self.sink.is_open()
    }

    /// Takes a place in line. A poke must follow.
    pub(super) fn push(&self, task: Arc<Task>) {
        let mut backlog = self.backlog.locked();
        backlog.push_back(task);
        self.backlogged.store(true, Release);
    }

    /// Reads replies up to that of `task`, which was sent. Returns false if another thread is reading.
    pub(super) fn read_until(self: &Arc<Self>, task: &Arc<Task>) -> bool {
        let Some(mut end) = self.end.try_take() else { return false };
        let ahead = end.calls_ahead_of(task);
        for _ in 0..ahead.map_or(0, |ahead| ahead + 1) {
            let Some(lane) = &mut end.lane else { break };
            let mut reply = Reply::default();
            match lane.wait(&mut reply) {
                Ok(()) => self.complete(&mut end, reply),
                Err(Lost) => self.fail_all(&mut end),
            }
        }
        if end.driven {
            self.tend(&mut end);
        }
        self.let_go(end);
        ahead.is_some()
    }

    /// Does whatever can be done now, and has the driver do the rest as replies come.
    pub(crate) fn poke(self: &Arc<Self>) {
        let mut held = self.end.take_or_flag();
        while let Some(mut end) = held {
            self.tend(&mut end);
            held = end.release();
        }
    }

    pub(super) fn poke_from_driver(self: &Arc<Self>) {
        self.with_driver.swap(false, AcqRel);
        self.poke();
    }

    /// Whether no call is queued or running.
    pub(super) fn is_idle(self: &Arc<Self>) -> bool {
        let Some(mut end) = self.end.try_take() else { return false };
        self.tend(&mut end);
        let idle = end.in_flight.is_empty() && self.backlog.locked().is_empty();
        self.let_go(end);
        idle
    }

    /// Asks the sink not to start a call that it has been sent.
    pub(super) fn withdraw(&self, call: u64) -> bool {
        errands::withdraw(&self.sink, self.id, call)
    }

    #[inline(always)]
    fn let_go(self: &Arc<Self>, mut end: Held<'_, End>) {
        while let Some(flagged) = end.release() {
            end = flagged;
            self.tend(&mut end);
        }
    }

    #[inline(never)]
    fn tend(self: &Arc<Self>, end: &mut End) {
        self.read_ready(end);
        if end.in_flight.is_empty() && self.sink.link.life().death().is_some() {
            end.lane = None;
        }
        if end.lane.is_none() {
            return self.fail_all(end);
        }
        while self.send_next(end) {}
        end.driven = !end.in_flight.is_empty();
        if let (true, Some(lane)) = (end.driven, &mut end.lane) {
            if !self.with_driver.swap(true, AcqRel) {
                self.sink.drive(self.clone());
            }
            lane.arm();
        }
    }

    fn read_ready(self: &Arc<Self>, end: &mut End) {
        while let (false, Some(lane)) = (end.in_flight.is_empty(), &mut end.lane) {
            match lane.poll() {
                Ok(Some(reply)) => self.complete(end, reply),
                Ok(None) => return,
                Err(Lost) => self.fail_all(end),
            }
        }
    }

    /// Moves the first task of the backlog on. Returns whether to try the next.
    fn send_next(self: &Arc<Self>, end: &mut End) -> bool {
        let Some(task) = self.backlog.locked().front().cloned() else { return false };
        match task.turn() {
            Turn::Ended => {}
            Turn::Blocked => return false,
            Turn::Ready { alone } => {
                let room = if alone { 1 } else { end.window };
                if end.in_flight.len() >= room || !handles::stage(&task, &self.sink) {
                    return false;
                }
                if let Some(Work::Call(call)) = task.start((!alone).then_some(end.sent)) {
                    self.send_queued(end, task, call, alone);
                }
            }
        }
        let mut backlog = self.backlog.locked();
        let left = backlog.pop_front();
        self.backlogged.store(!backlog.is_empty(), Release);
        drop((backlog, left));
        true
    }

    fn send_queued(self: &Arc<Self>, end: &mut End, task: Arc<Task>, call: Queued, alone: bool) {
        let Queued { function, message, returning, record } = call;
        let returning: Vec<&[u8]> = returning.iter().map(Vec::as_slice).collect();
        let buffers =
            task.with_job(|job| job.handles.as_ref().map(|handles| handles.buffer_uses()));
        let buffers = &buffers.flatten().unwrap_or_default();
        let manner = Manner { cancellable: !alone, blocking: false, buffers, record };
        match self.send(
            end,
            Borrowed { function, message: &message, returning: &returning },
            manner,
        ) {
            Ok(()) => {
                let parts = message.parts.iter().map(Part::bytes).chain(returning.iter().copied());
                self.start_time_limit(
                    &task,
                    message.misc.len() + parts.map(<[u8]>::len).sum::<usize>(),
                );
                end.in_flight.push_back(InFlight { function, task: Some(task) });
            }
            Err(error) => task.end(Err(error.in_call(function.name()))),
        }
    }

    /// Sends a call that has no handles. One that is not `awaited` can be cancelled.
    #[inline(always)]
    fn send_plain(
        self: &Arc<Self>,
        end: &mut End,
        call: Borrowed<'_>,
        awaited: bool,
    ) -> Result<()> {
        let Borrowed { function, message, returning } = call;
        let misc_alone = message.parts.is_empty() && returning.is_empty();
        if let (Some(lane), true) = (&mut end.lane, misc_alone && !self.sink.is_traced())
            && lane.send_small(self.sink.index_of(function)?, &message.misc, !awaited)
        {
            end.sent += 1;
            return Ok(());
        }
        self.send(
            end,
            call,
            Manner { cancellable: !awaited, blocking: awaited, ..Manner::default() },
        )
    }

    #[inline(never)]
    fn send(self: &Arc<Self>, end: &mut End, call: Borrowed<'_>, manner: Manner<'_>) -> Result<()> {
        let Borrowed { function, message, returning } = call;
        let parts: Vec<&[u8]> = match message.parts.is_empty() {
            true => Vec::new(),
            false => message.parts.iter().map(Part::bytes).collect(),
        };
        let request = Request {
            function: self.sink.index_of(function)?,
            cancellable: manner.cancellable,
            blocking: manner.blocking,
            misc: &message.misc,
            parts: &parts,
            returning,
            buffers: manner.buffers,
        };
        let lane = end.lane.as_mut().expect("only a live line sends");
        if self.sink.is_traced() {
            let record =
                manner.record.map_or_else(|| Record::new(function.name()), |record| *record);
            end.records.sending(record, || lane.send(&request))?;
        } else {
            lane.send(&request)?;
        }
        end.sent += 1;
        self.note_size(end, request.misc.len(), parts.len() + returning.len());
        Ok(())
    }

    fn complete(self: &Arc<Self>, end: &mut End, reply: Reply) {
        let task = self.pop_task(end).expect("a reply is read only for a call in flight");
        let mut outcome = Outcome::from(reply);
        task.end(self.accept(end, task.name, &mut outcome).map(|()| Some(outcome)));
    }

    #[inline(always)]
    fn accept(self: &Arc<Self>, end: &mut End, name: Name, outcome: &mut Outcome) -> Result<()> {
        if self.sink.is_traced() {
            end.records.received(&mut outcome.reply);
        }
        self.note_size(end, outcome.reply.misc.len(), outcome.reply.parts.len());
        outcome.check(name, Some(self))
    }

    #[cold]
    fn lost_call(self: &Arc<Self>, end: &mut End, function: FunctionId) -> Error {
        end.culprit = Some(function.name());
        self.fail_all(end);
        self.sink.death().in_call(function.name())
    }

    /// The sink is dead: so is every call that is in flight or queued.
    #[cold]
    fn fail_all(self: &Arc<Self>, end: &mut End) {
        (end.lane, end.trim, end.driven) = (None, Trim::default(), false);
        end.records.lost();
        let death = self.sink.death();
        if let Some(running) = self.pop_task(end) {
            end.culprit = Some(running.name.text());
            running.end(Err(death.in_call(running.name.text())));
        }
        let queued = {
            let mut backlog = self.backlog.locked();
            self.backlogged.store(false, Release);
            std::mem::take(&mut *backlog)
        };
        let culprit = end.culprit;
        for task in iter::from_fn(|| self.pop_task(end)).chain(queued) {
            let name = task.name.text();
            task.end(Err(match culprit {
                Some(culprit) => {
                    death.context(format_args!("`{name}` did not run, as `{culprit}` failed"))
                }
                None => death.context(format_args!("`{name}` did not run")),
            }));
        }
    }
}
