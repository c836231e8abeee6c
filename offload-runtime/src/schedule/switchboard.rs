//! Reading a sink's channel: its reverse calls and user events, and the letters for the mailboxes of its calls.
//!
//! The thread that reads a message also acts on it, which saves a hop between threads. So the receiver goes
//! round: a mailbox's listener takes it while it waits, and otherwise a worker has it. While nobody does, the
//! next message wakes the driver, which sets a worker to read.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use offload_sink::channel::{Allowance, Answer, Arrived, Body, Header, Letter, Request};
use offload_sink::function::fail;
use offload_sink::pipeline::clock;
use offload_sink::wire::channel::{self, Inbound, Sender};
use offload_sink::wire::message::{Message, Status};

use super::dispatch::{self, Asker};
use super::driver::Driven;
use super::generator::Generator;
use super::mailbox::{Ending, Mail, Mailbox};
use super::pace::{self, Recall};
use super::sink::{ChannelServer, Sink, Verdict};
use super::workers::UNLIMITED;
use crate::link::defused_failure;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result, trace};

/// A listener that has left the receiver [lying](Switchboard::leave) delays others by at most two of these.
const TICK: Duration = Duration::from_millis(1);

pub(super) struct Switchboard {
    pub(super) sink: Arc<Sink>,
    /// Whether the channel is in shared memory.
    pub(super) is_local: bool,
    /// Set for a confined sink.
    allowance: Option<Arc<Allowance>>,
    /// Set before anything is read.
    sender: OnceLock<Sender>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Here while no thread is reading.
    inbound: Option<Box<Inbound>>,
    is_armed: bool,
    /// Whether the driver will call at its next wake-up, at the next tick, and when it is recalled.
    is_watched: bool,
    is_ticking: bool,
    is_listed: bool,
    /// Whether a listener has been back since the last tick.
    was_used: bool,
    /// How many listeners sleep because another thread has the receiver.
    sleepers: usize,
    addressees: HashMap<u64, Addressee>,
    has_ended: bool,
}

#[derive(Clone)]
pub(super) struct Addressee {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) generator: Option<Arc<Generator>>,
}

/// Starts to serve the channel of `sink`, unless that has happened.
pub(super) fn serve(sink: &Arc<Sink>) -> Result<()> {
    if sink.channel.get().is_some() {
        return Ok(());
    }
    let thread = UNLIMITED.reserve()?;
    let ((sender, state), is_local) = (Default::default(), sink.link.is_local());
    let allowance = sink.link.message_limit().map(Allowance::new);
    let switchboard =
        Arc::new(Switchboard { sink: sink.clone(), is_local, allowance, sender, state });
    if sink.channel.set(Arc::downgrade(&switchboard) as _).is_ok() {
        let reader = switchboard.clone();
        thread.run(move || {
            let (sender, receiver) = reader.sink.link.open_channel();
            reader.sender.get_or_init(|| sender);
            reader.read(channel::buffered(receiver));
        });
        sink.life.on_end(move || switchboard.read_to_the_end());
    }
    Ok(())
}

/// That of a sink which is served, until it is dead and all that it sent has been read.
pub(super) fn of(sink: &Sink) -> Option<Arc<Switchboard>> {
    let server: Arc<dyn Any + Send + Sync> = sink.channel.get()?.upgrade()?;
    server.downcast().ok()
}

impl Switchboard {
    /// Returns false if the channel has ended.
    pub(super) fn register(&self, addressee: Addressee) -> bool {
        let mut state = self.state.locked();
        !state.has_ended && state.addressees.insert(addressee.mailbox.id, addressee).is_none()
    }

    /// Closes a mailbox, and refuses what has been asked there.
    pub(super) fn unregister(self: &Arc<Self>, mailbox: &Mailbox) {
        let addressee = self.state.locked().addressees.remove(&mailbox.id);
        drop(addressee);
        mailbox.close().into_iter().for_each(|request| self.refuse(request));
    }

    pub(super) fn generator(&self, mailbox: u64) -> Option<Arc<Generator>> {
        self.state.locked().addressees.get(&mailbox)?.generator.clone()
    }

    /// The answers that are being made for calls on `lane`, each as its mailbox and its number there.
    pub(super) fn answers_on(&self, lane: u32) -> Vec<(u64, u32)> {
        let answer = |(&id, it): (&u64, &Addressee)| Some((id, it.mailbox.answer_on(lane)?));
        self.state.locked().addressees.iter().filter_map(answer).collect()
    }

    #[inline]
    pub(super) fn sender(&self) -> &Sender {
        self.sender.get().expect("it is used only to answer")
    }

    /// The receiver, unless another thread has it, or it is of a kind that only workers read.
    #[inline]
    pub(super) fn take_to_listen(&self) -> Option<Box<Inbound>> {
        self.is_local.then(|| self.take())?
    }

    #[inline]
    fn take(&self) -> Option<Box<Inbound>> {
        let mut state = self.state.locked();
        let mut inbound = state.inbound.take()?;
        if std::mem::take(&mut state.is_armed) {
            inbound.get_mut().disarm();
        }
        Some(inbound)
    }

    /// Runs `sleep` for a listener that has found the receiver gone, unless it is back.
    pub(super) fn sleep_aside(&self, sleep: impl FnOnce()) {
        let mut state = self.state.locked();
        if state.inbound.is_none() || !self.is_local {
            state.sleepers += 1;
            drop(state);
            sleep();
            self.state.locked().sleepers -= 1;
        }
    }

    /// Puts the receiver back for a listener that will soon return. To have each of its letters wake the driver
    /// meanwhile would cost far more than the letter, so the driver only looks at each tick.
    #[inline]
    pub(super) fn leave(self: &Arc<Self>, inbound: Box<Inbound>) {
        let mut state = self.state.locked();
        (state.inbound, state.was_used) = (Some(inbound), true);
        if state.sleepers > 0 || self.sink.is_dead() {
            self.arm(state);
        } else if !state.is_ticking {
            self.tick(state);
        }
    }

    /// For a listener that will not.
    pub(super) fn depart(self: &Arc<Self>) {
        self.arm(self.state.locked());
    }

    #[cold]
    fn tick(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if self.sink.driver.start().is_err() {
            return self.arm(state);
        }
        state.is_ticking = true;
        let is_listed = std::mem::replace(&mut state.is_listed, true);
        drop(state);
        self.sink.driver.set_alarm(Instant::now() + TICK, Arc::downgrade(self) as _);
        if !is_listed {
            pace::list(Arc::downgrade(self) as _);
        }
    }

    /// Sees to it that the next message is read, if the receiver is lying here.
    fn arm(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let State { inbound: Some(inbound), is_armed: is_armed @ false, is_watched, .. } =
            &mut *state
        else {
            return;
        };
        let can_arm = self.is_local && inbound.buffer().is_empty();
        // Under the lock, so that the driver finds the receiver here whenever it is woken for it.
        if can_arm && !self.sink.is_dead() && self.sink.driver.start().is_ok() {
            if !std::mem::replace(is_watched, true) {
                self.sink.driver.watch(self.clone(), false);
            }
            *is_armed = inbound.get_mut().arm();
        }
        if !*is_armed {
            drop(state);
            // If no thread can be had, the next message waits for one that is at work.
            let _ = self.start_reader();
        }
    }

    fn start_reader(self: &Arc<Self>) -> Result<()> {
        let switchboard = self.clone();
        UNLIMITED.insist(move || switchboard.take().into_iter().for_each(|it| switchboard.read(it)))
    }

    /// Items that came before a death are still given.
    fn read_to_the_end(self: &Arc<Self>) {
        if self.state.locked().addressees.is_empty() || self.start_reader().is_err() {
            self.hang_up();
        }
    }

    /// For a worker: reads, until another thread has taken over or the sink is gone.
    fn read(self: &Arc<Self>, mut inbound: Box<Inbound>) {
        let mut mail = Mail::default();
        loop {
            let read =
                Header::read(&mut inbound).and_then(|header| self.read_body(header, &mut inbound));
            let mut request = match read {
                Ok(Some(request)) => request,
                Ok(None) => continue,
                Err(error) => return self.give_up(&error),
            };
            if let Request::Mail(id, letter) = request.head {
                mail.add((id, letter), request, &mut inbound);
                if self.deliver(id, &mut mail) && self.is_local {
                    return self.leave(inbound);
                }
                continue;
            }
            // A function may block, and wait for a later request.
            let mut state = self.state.locked();
            state.inbound = Some(inbound);
            self.arm(state);
            let mut reply = Message::default();
            let status = self.run(&mut request, &mut reply);
            // Before the answer, which may bring the next request at once.
            let resumed = self.take();
            self.answer(&request, status, &mut reply);
            let Some(resumed) = resumed else { return };
            inbound = resumed;
        }
    }

    /// For a listener: passes on a message that is not its own.
    pub(super) fn forward(
        self: &Arc<Self>,
        header: Header<Request>,
        inbound: &mut Inbound,
    ) -> io::Result<()> {
        let Some(message) = self.read_body(header, inbound)? else { return Ok(()) };
        if let Request::Mail(id, letter) = message.head {
            let mut mail = Mail::default();
            mail.add((id, letter), message, inbound);
            self.deliver(id, &mut mail);
        } else {
            self.answer_in_background(message);
        }
        Ok(())
    }

    /// Reads the rest of a message. A request beyond a confined sink's allowance is answered here and now, so
    /// that no further one is read until the sink has taken that answer.
    #[inline]
    pub(super) fn read_body(
        &self,
        header: Header<Request>,
        inbound: &mut Inbound,
    ) -> io::Result<Option<Arrived<Request>>> {
        let Some(allowance) = &self.allowance else {
            return header.read_body(inbound, &mut []).map(Some);
        };
        let mut request = header.read_within(inbound, allowance)?;
        if let (Request::Mail(_, Letter::End), [status, text @ ..]) =
            (request.head, &request.misc[..])
        {
            request.misc = [&[*status][..], &defused_failure(text)].concat().into();
        }
        let mut reply = Message::default();
        let status = match request.head {
            head if request.charge.is_some() || !head.wants_answer() => return Ok(Some(request)),
            Request::Keep(_) | Request::Release(_) | Request::Signal(_) => {
                self.run(&mut request, &mut reply)
            }
            _ => fail(&mut reply, &dispatch::over_allowance(allowance).into()),
        };
        self.send(request.id, status, &mut reply, &[]);
        Ok(None)
    }

    /// Takes all of `mail`. Returns whether a thread was waiting for it.
    fn deliver(self: &Arc<Self>, id: u64, mail: &mut Mail) -> bool {
        let Some(addressee) = self.state.locked().addressees.get(&id).cloned() else {
            std::mem::take(mail).requests.into_iter().for_each(|request| self.refuse(request));
            return false;
        };
        let ending = mail.ending.clone();
        if let Some((is_nested, generator)) =
            mail.is_nested.take().zip(addressee.generator.as_ref())
        {
            generator.note_nested(is_nested);
        }
        let was_waiting = addressee.mailbox.deliver(mail);
        if let Some((generator, ending)) = addressee.generator.zip(ending) {
            generator.end(&ending);
        }
        if !mail.requests.is_empty() || !mail.items.is_empty() || mail.ending.is_some() {
            std::mem::take(mail).requests.into_iter().for_each(|request| self.refuse(request));
        }
        was_waiting
    }

    /// Answers a stand-in whose caller is gone. It does not wait, as the sink need not be reading.
    pub(super) fn refuse(self: &Arc<Self>, request: Arrived<Request>) {
        let mut reply = Message::default();
        let answer = Answer::Ended(fail(&mut reply, &dispatch::call_has_ended().into()));
        if let Ok(false) = Body::of(&reply).try_send(self.sender(), (request.id, answer), 0) {
            self.answer_in_background(request);
        }
    }

    fn answer_in_background(self: &Arc<Self>, mut request: Arrived<Request>) {
        let switchboard = self.clone();
        let started = UNLIMITED.insist(move || {
            let mut reply = Message::default();
            let status = switchboard.run(&mut request, &mut reply);
            switchboard.answer(&request, status, &mut reply);
        });
        started.unwrap_or_else(|error| self.sink.condemn(Verdict::Broken(error)));
    }

    fn run(&self, request: &mut Arrived<Request>, reply: &mut Message<'static>) -> Status {
        let sink = &*self.sink;
        let function_at = |index| sink.function_at(index);
        let asker = Asker {
            layout: sink.layout,
            grants: &sink.grants,
            #[cfg(feature = "tracing")]
            events: &sink.events,
            function_at,
        };
        let start = sink.is_traced().then(clock);
        let status = dispatch::answer(asker, request, reply);
        if let (Some(start), Request::Call(index)) = (start, request.head)
            && let Ok(function) = sink.function_at(index)
        {
            trace::reverse_call(function.name(), sink.pid, start);
        }
        status
    }

    fn answer(&self, request: &Arrived<Request>, status: Status, reply: &mut Message<'static>) {
        let returning = request.parts[request.one_way..].iter().filter(|_| status == Status::Done);
        self.send(request.id, status, reply, &Vec::from_iter(returning.map(Vec::as_slice)));
    }

    /// Sends an answer for which the sink is waiting, or else the reason why that cannot go.
    #[inline]
    pub(super) fn send(
        &self,
        id: u64,
        status: Status,
        reply: &mut Message<'static>,
        returned: &[&[u8]],
    ) {
        let body = Body { returned, ..Body::of(reply) };
        match body.send(self.sender(), (id, Answer::Ended(status))) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => self.condemn(&error),
            Err(error) => {
                let status = fail(reply, &error.into());
                let _ = Body::of(reply).send(self.sender(), (id, Answer::Ended(status)));
            }
        }
    }

    /// For the thread that has the receiver, and cannot read on.
    #[cold]
    pub(super) fn give_up(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData {
            self.condemn(error);
        }
        self.hang_up();
    }

    fn condemn(&self, error: &io::Error) {
        let text = format!("the sink was killed, because it sent garbage: {error}");
        self.sink.condemn(Verdict::Broken(Error::new(ErrorKind::ProcessDied, text)));
    }

    fn hang_up(&self) {
        let mut state = self.state.locked();
        state.has_ended = true;
        let addressees = std::mem::take(&mut state.addressees);
        drop(state);
        for Addressee { mailbox, generator } in addressees.into_values() {
            generator.inspect(|generator| generator.end(&Ending::Cut));
            mailbox.close();
        }
    }
}

impl ChannelServer for Switchboard {
    fn abort_iterators(&self) {
        let all: Vec<_> = self.state.locked().addressees.values().cloned().collect();
        let Some(this) = of(&self.sink) else { return };
        for generator in all.into_iter().filter_map(|addressee| addressee.generator) {
            if generator.queue().is_some() {
                generator.end(&Ending::Cut);
                this.unregister(&generator.mailbox);
            }
        }
    }
}

impl Driven for Switchboard {
    fn on_wake(self: Arc<Self>) {
        let mut state = self.state.locked();
        state.is_watched = false;
        if std::mem::take(&mut state.is_armed) {
            self.arm(state);
        }
    }

    fn on_alarm(self: Arc<Self>) {
        let mut state = self.state.locked();
        state.is_ticking = false;
        if std::mem::take(&mut state.was_used) { self.tick(state) } else { self.arm(state) }
    }
}

impl Recall for Switchboard {
    fn recall_driver(self: Arc<Self>) {
        let mut state = self.state.locked();
        state.is_listed = false;
        self.arm(state);
    }
}
