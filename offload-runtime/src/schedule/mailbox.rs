//! Where what a running function tells its caller waits until that looks.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use offload_sink::channel::{Arrived, Letter, Request};
use offload_sink::wire::channel::Inbound;
use offload_sink::wire::message::{Failure, Status};

use super::batch::Batch;
use super::enclosing::Extent;
use super::sink::Sink;
use super::{cascade, object};
use crate::sync::{Lock, wait_while};

/// Letters, sorted by kind.
#[derive(Default)]
pub(super) struct Mail {
    /// Those that want an answer.
    pub(super) requests: VecDeque<Arrived<Request>>,
    pub(super) items: Batch,
    /// Whether a reply is about to come on the lane.
    pub(super) is_pausing: bool,
    /// The latest news of whether the iterator is running inside another call.
    pub(super) is_nested: Option<bool>,
    /// Why no item follows these.
    pub(super) ending: Option<Ending>,
}

#[derive(Clone)]
pub(super) enum Ending {
    Complete,
    Failed(Failure),
    /// The sink is dead or closing.
    Cut,
}

impl Mail {
    /// Takes a letter, and after an item the short ones that follow it in `inbound`.
    #[inline]
    pub(super) fn add(
        &mut self,
        (id, letter): (u64, Letter),
        message: Arrived<Request>,
        inbound: &mut Inbound,
    ) {
        match letter {
            Letter::Item if self.takes_items() => {
                self.items.push(message);
                self.items.take_run(id, inbound);
            }
            Letter::Item => {}
            Letter::Pause => self.is_pausing = true,
            Letter::Nested => self.is_nested = Some(*message.misc == [1]),
            Letter::End => _ = self.ending.get_or_insert_with(|| Ending::read(&message.misc)),
            Letter::Ask | Letter::Want | Letter::Close => self.add_request(message),
        }
    }

    /// A stand-in does not wait for its `Want` to be read, so only its latest is kept.
    #[inline]
    fn add_request(&mut self, request: Arrived<Request>) {
        if let Request::Mail(_, Letter::Want) = request.head {
            self.requests.retain(|earlier| earlier.id != request.id);
        }
        self.requests.push_back(request);
    }

    #[inline]
    fn takes_items(&mut self) -> bool {
        let overdrawn =
            || Failure::new(Status::Encoding, "the sink sent more items than it was asked for");
        if self.items.is_full() {
            self.ending.get_or_insert_with(|| Ending::Failed(overdrawn()));
        }
        self.ending.is_none()
    }

    fn append(&mut self, later: &mut Self) {
        later.requests.drain(..).for_each(|request| self.add_request(request));
        if later.items.is_empty() || self.takes_items() {
            self.items.append(&mut later.items);
        } else {
            later.items = Batch::default();
        }
        self.is_pausing |= mem::take(&mut later.is_pausing);
        self.ending = self.ending.take().or(later.ending.take());
    }
}

impl Ending {
    fn read(misc: &[u8]) -> Self {
        let (&code, text) = misc.split_first().unwrap_or((&u8::MAX, &[]));
        match Status::from_code(code).unwrap_or(Status::Encoding) {
            Status::Done => Self::Complete,
            status => {
                Self::Failed(Failure::new(status, String::from_utf8_lossy(text).into_owned()))
            }
        }
    }
}

/// One thread or task at a time looks into it: its *listener*.
pub struct Mailbox {
    pub(super) id: u64,
    /// Set when its call is about to be sent.
    pub(super) sink: OnceLock<Arc<Sink>>,
    /// What its call uses of buffers, if anything.
    pub(super) buffers: OnceLock<Arc<[Extent]>>,
    /// The lane of its call in the high half. The low half counts the starts and the ends of answers.
    answers: AtomicU64,
    /// Set when there is mail, or the listener has been woken.
    has_news: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mail: Mail,
    sleeper: Option<Sleeper>,
    is_closed: bool,
}

/// Where the listener is waiting.
pub(super) enum Sleeper {
    Here,
    /// On the channel, which it reads itself.
    OnChannel,
    Task(Waker),
}

impl Mailbox {
    pub(super) fn new() -> Arc<Self> {
        let (sink, buffers, answers, has_news, state, changed) = Default::default();
        Arc::new(Self { id: object::new_id(), sink, buffers, answers, has_news, state, changed })
    }

    /// Notes that its listener starts on an answer for the call on `lane`, or has made one.
    #[inline]
    pub(super) fn count_answer(&self, lane: u32) {
        let count = (self.answers.load(Relaxed) as u32).wrapping_add(1);
        self.answers.store(u64::from(lane) << 32 | u64::from(count), Relaxed);
    }

    /// The number of the answer that is being made for a call on `lane`, if one is.
    pub(super) fn answer_on(&self, lane: u32) -> Option<u32> {
        let word = self.answers.load(Relaxed);
        (word >> 32 == lane.into() && word % 2 == 1).then_some(word as u32)
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Acquire)
    }

    /// Takes all of `mail`, unless it is closed. Returns whether a thread was waiting for it here.
    pub(super) fn deliver(&self, mail: &mut Mail) -> bool {
        let mut state = self.state.locked();
        let was_waiting = matches!(state.sleeper, Some(Sleeper::Here));
        if !state.is_closed {
            state.mail.append(mail);
            self.announce(state);
        }
        was_waiting
    }

    /// Takes no more mail, and returns the requests that the listener has not collected.
    pub(super) fn close(&self) -> VecDeque<Arrived<Request>> {
        let mut state = self.state.locked();
        state.is_closed = true;
        state.mail.ending.get_or_insert(Ending::Cut);
        let requests = mem::take(&mut state.mail.requests);
        self.announce(state);
        requests
    }

    /// Takes back requests that the listener has collected, unless it is closed.
    pub(super) fn put_back(&self, requests: &mut VecDeque<Arrived<Request>>) {
        let mut state = self.state.locked();
        if !state.is_closed {
            requests.append(&mut state.mail.requests);
            state.mail.requests = mem::take(requests);
            self.has_news.store(true, Relaxed);
        }
    }

    /// Moves its mail behind that of the listener.
    pub(super) fn collect(&self, into: &mut Mail) {
        let mut state = self.state.locked();
        self.has_news.store(false, Relaxed);
        into.append(&mut state.mail);
    }

    /// Has the next news reach `sleeper`. Returns false if there is some already.
    pub(super) fn set_sleeper(&self, sleeper: Option<Sleeper>) -> bool {
        // Dropping a waker runs the user's code, so that comes after the lock.
        let replaced = mem::replace(&mut self.state.locked().sleeper, sleeper);
        drop(replaced);
        !self.has_news()
    }

    pub(super) fn sleep(&self, limit: Duration) {
        self.set_sleeper(Some(Sleeper::Here));
        wait_while(&self.changed, self.state.locked(), limit, |_| !self.has_news()).sleeper = None;
    }

    fn announce(&self, mut state: MutexGuard<'_, State>) {
        self.has_news.store(true, SeqCst);
        let sleeper = state.sleeper.take();
        drop(state);
        match (sleeper, self.sink.get()) {
            (Some(Sleeper::Here), _) => self.changed.notify_one(),
            (Some(Sleeper::OnChannel), Some(sink)) => sink.link.interrupt_channel(),
            (Some(Sleeper::Task(waker)), _) => cascade::isolate(|| waker.wake()),
            _ => {}
        }
    }
}

/// For the end of a call, which the listener also waits for.
impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.announce(self.state.locked());
    }
}
