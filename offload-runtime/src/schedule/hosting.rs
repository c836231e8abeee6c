//! Answering a call's stand-ins, with the callbacks, iterators and readers that they stand for.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use offload_sink::channel::{Answer, Arrived, Body, Letter, Request, ReturnAddress};
use offload_sink::function::{Incoming, fail};
use offload_sink::process::panics;
use offload_sink::wire::message::{Failure, Message, Part, Status};
use offload_sink::wire::scratch::LARGEST_KEPT;

use super::enclosing::{self, Frame, HAND_OVER};
use super::listener::{Listener, Patience};
use super::mailbox::Mailbox;
use super::pending::Pending;
use super::switchboard::Switchboard;
use super::{dispatch, route};
use crate::{Error, ErrorKind};

/// An iterator is read ahead by so many times the items that the sink has had, up to [`MOST_AHEAD`]. So a
/// function that takes a few costs few more. The channel's credit bounds their bytes.
const GROWTH: u64 = 4;
const MOST_AHEAD: u64 = 16 << 10;

/// The most that those items may weigh. Another thread of the sink may be reading the channel for them.
const HEAVIEST_AHEAD: u64 = 8 << 20;

/// The credit that reading ahead leaves on the channel, for short messages that must not wait.
const SPARE_CREDIT: usize = 4 << 10;

/// What a stand-in stands for.
pub trait Host {
    /// Does what the stand-in asks. It may return bytes that are to go as the answer's only part. For an
    /// iterator, the first byte of the answer is zero at its end.
    fn answer(
        &mut self,
        request: Incoming<'_>,
        reply: &mut Message<'static>,
    ) -> Result<&[u8], Failure>;
}

/// Those of one call.
pub trait Hosts {
    /// The one with this index, unless it has been dropped.
    fn get(&mut self, index: u32) -> Option<&mut dyn Host>;

    /// Drops that one.
    fn close(&mut self, index: u32);
}

/// What a host has panicked with, and the failure that its stand-in gets for that.
type Panic = (Box<dyn Any + Send>, Failure);

/// An iterator that is read ahead.
struct Feed {
    from: ReturnAddress,
    /// The id of its stand-in's requests.
    id: u64,
    /// The weight of the items that have been sent, after each one that the stand-in has not said it has.
    ahead: VecDeque<u64>,
    weight_had: u64,
    /// How many that has had.
    had: u64,
    /// An item that has been read, and must wait until the stand-in asks.
    unsent: Option<(Status, Message<'static>)>,
    has_ended: bool,
    /// It counts only if the function comes to that item.
    panic: Option<Panic>,
    /// Set when it may go on before the stand-in asks again.
    is_running: bool,
}

impl Feed {
    fn weight_sent(&self) -> u64 {
        self.ahead.back().copied().unwrap_or(self.weight_had)
    }

    fn has_room(&self) -> bool {
        (self.ahead.len() as u64) < (GROWTH * self.had).min(MOST_AHEAD)
            && self.weight_sent() - self.weight_had < HEAVIEST_AHEAD
    }
}

pub(crate) struct Hosting {
    pub(super) listener: Listener,
    feeds: Vec<Feed>,
    reply: Message<'static>,
    /// The first of any other host. All of those give its failure from then on.
    panic: Option<Panic>,
}

impl Hosting {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        let (feeds, reply, panic) = Default::default();
        Self { listener: Listener::new(mailbox), feeds, reply, panic }
    }

    /// The panic of a host that is to go on in the caller, now that the function has ended so.
    pub(super) fn take_panic(&mut self, failure: Option<&Error>) -> Option<Box<dyn Any + Send>> {
        let has_panicked = failure.is_some_and(|it| it.kind() == ErrorKind::Panicked);
        let of_feed = self.feeds.iter_mut().find_map(|feed| feed.panic.take_if(|_| has_panicked));
        of_feed.or(self.panic.take()).map(|(payload, _)| payload)
    }

    /// Answers until the call has ended, and then goes on with a host's panic. With a `task`, it does not wait.
    pub(crate) fn serve(
        &mut self,
        pending: &Pending,
        hosts: &mut dyn Hosts,
        task: Option<&Waker>,
    ) -> Poll<()> {
        let (call, mut checked) = (&pending.event(), None);
        while !call.has_ended() {
            if self.take_pause() && task.is_none() {
                call.spin();
            } else if !self.work(hosts) {
                let is_held_up = task.is_none() && call.is_unsent();
                if is_held_up && checked.get_or_insert_with(Instant::now).elapsed() >= HAND_OVER {
                    checked = None;
                    pending.check_loops();
                }
                let limit = if is_held_up { HAND_OVER } else { Duration::MAX };
                if !self.listener.wait(Some(call), limit, task) {
                    return Poll::Pending;
                }
            }
        }
        if (self.panic.is_some() || self.feeds.iter().any(|feed| feed.panic.is_some()))
            && let Some(payload) = self.take_panic(call.result().and_then(Result::err).as_ref())
        {
            panic::resume_unwind(payload);
        }
        Poll::Ready(())
    }

    /// For a helper thread: answers until the mailbox is closed.
    pub(super) fn serve_until_closed(&mut self, hosts: &mut dyn Hosts) {
        while self.listener.mail.ending.is_none() {
            self.take_pause();
            if !self.work(hosts) {
                self.listener.wait(None, Duration::MAX, None);
            }
        }
    }

    /// Whether a reply is about to come. No more items are then wanted, for now.
    #[inline]
    pub(super) fn take_pause(&mut self) -> bool {
        let is_pausing = std::mem::take(&mut self.listener.mail.is_pausing);
        if is_pausing {
            self.feeds.iter_mut().for_each(|feed| feed.is_running = false);
        }
        is_pausing
    }

    /// Answers one request, or reads one item ahead. Returns false if there was nothing to do.
    #[inline]
    pub(super) fn work(&mut self, hosts: &mut dyn Hosts) -> bool {
        if let Some(request) = self.listener.mail.requests.pop_front() {
            self.answer(request, hosts);
        } else if let Some(feed) = self.feeds.iter().position(|feed| feed.is_running) {
            self.read_ahead(feed, hosts);
            self.listener.look(Patience::None);
        } else {
            return false;
        }
        true
    }

    fn answer(&mut self, mut request: Arrived<Request>, hosts: &mut dyn Hosts) {
        let from = ReturnAddress::take(&mut request.misc);
        let Self { listener, reply, panic, .. } = self;
        listener.switchboard();
        let Some((switchboard, mailbox)) = listener.parts() else { return };
        let (Some(from), Request::Mail(_, letter)) = (from, request.head) else {
            return switchboard.refuse(request);
        };
        if letter == Letter::Want {
            return self.want(from, &request, hosts);
        }
        let done = guarded((switchboard, mailbox, from), panic, || match letter {
            _ if !request.is_whole => Err(dispatch::no_room().into()),
            Letter::Close => {
                hosts.close(from.index);
                Ok(&[][..])
            }
            _ => host(hosts, from)?
                .answer(dispatch::incoming(&mut request, switchboard.sink.layout), reply),
        });
        match done {
            Ok([]) if request.parts.is_empty() => {
                listener.send(request.id, Status::Done, reply, &[])
            }
            Ok(bytes) => {
                let returning = request.parts[request.one_way..].iter().map(Vec::as_slice);
                let returned: Vec<_> =
                    returning.chain((!bytes.is_empty()).then_some(bytes)).collect();
                listener.send(request.id, Status::Done, reply, &returned);
            }
            Err(failure) => listener.send(request.id, fail(reply, &failure), reply, &[]),
        }
        reply.clear();
        reply.misc.shrink_to(LARGEST_KEPT);
    }

    /// Notes how many items a stand-in has had. It is reading the channel, so its next one may wait for credit.
    fn want(&mut self, from: ReturnAddress, request: &Arrived<Request>, hosts: &mut dyn Hosts) {
        let known = self.feeds.iter().position(|feed| feed.from.index == from.index);
        if known.is_none() && hosts.get(from.index).is_none() {
            let status = fail(&mut self.reply, &dispatch::call_has_ended().into());
            self.listener.send(request.id, status, &mut self.reply, &[]);
            return self.reply.clear();
        }
        let index = known.unwrap_or_else(|| {
            let (ahead, weight_had, had, unsent, has_ended, panic, is_running) = Default::default();
            let id = request.id;
            self.feeds.push(Feed {
                from,
                id,
                ahead,
                weight_had,
                had,
                unsent,
                has_ended,
                panic,
                is_running,
            });
            self.feeds.len() - 1
        });
        let feed = &mut self.feeds[index];
        let had = request.misc.first_chunk().map_or(0, |&count| u64::from_le_bytes(count));
        while feed.had < had
            && let Some(weight) = feed.ahead.pop_front()
        {
            (feed.had, feed.weight_had) = (feed.had + 1, weight);
        }
        if feed.ahead.is_empty() {
            self.send_item(index, hosts, true);
        }
        self.feeds[index].is_running = true;
    }

    fn read_ahead(&mut self, index: usize, hosts: &mut dyn Hosts) {
        let is_running = self.feeds[index].has_room() && self.send_item(index, hosts, false);
        self.feeds[index].is_running = is_running;
    }

    /// Returns whether one went. It waits for credit only if the stand-in `is_reading`.
    fn send_item(&mut self, index: usize, hosts: &mut dyn Hosts, is_reading: bool) -> bool {
        let Self { listener, feeds, .. } = self;
        let (Some((switchboard, mailbox)), feed) = (listener.parts(), &mut feeds[index]) else {
            return false;
        };
        let (status, mut item) = match feed.unsent.take() {
            Some(unsent) => unsent,
            None if feed.has_ended => return false,
            None => {
                let (mut item, request) =
                    (Message::default(), Incoming::new(switchboard.sink.layout, &[]));
                let from = feed.from;
                let next = || host(hosts, from)?.answer(request, &mut item).map(drop);
                let read = guarded((switchboard, mailbox, from), &mut feed.panic, next);
                feed.has_ended = read.is_err() || item.misc.first() == Some(&0);
                (read.map_or_else(|failure| fail(&mut item, &failure), |()| Status::Done), item)
            }
        };
        let (body, head) = (Body::of(&item), (feed.id, Answer::Ended(status)));
        let weight = feed.weight_sent() + body.weight();
        // A file that the function never takes must not stay open in the sink.
        let has_file = item.parts.iter().any(|part| matches!(part, Part::Descriptor(_)));
        if is_reading {
            listener.send(feed.id, status, &mut item, &[]);
        } else if has_file
            || !matches!(body.try_send(switchboard.sender(), head, SPARE_CREDIT), Ok(true))
        {
            feed.unsent = Some((status, item));
            return false;
        }
        feed.ahead.push_back(weight);
        true
    }
}

fn host(hosts: &mut dyn Hosts, from: ReturnAddress) -> Result<&mut dyn Host, Failure> {
    hosts.get(from.index).ok_or_else(|| dispatch::call_has_ended().into())
}

/// Runs the user's code, inside the call that waits for it.
#[inline]
fn guarded<T>(
    (switchboard, mailbox, from): (&Switchboard, &Mailbox, ReturnAddress),
    panic: &mut Option<Panic>,
    code: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    if let Some((_, failure)) = panic {
        return Err(failure.clone());
    }
    let frame = Frame {
        pipeline: (Arc::as_ptr(&switchboard.sink).addr(), from.lane),
        mailbox: mailbox.id,
        buffers: mailbox.buffers.get().cloned(),
    };
    let caught = || panic::catch_unwind(AssertUnwindSafe(code));
    mailbox.count_answer(from.lane);
    let answer = enclosing::inside(frame, || route::afresh(caught));
    mailbox.count_answer(from.lane);
    answer.unwrap_or_else(|payload| {
        let failure = panics::describe(&*payload);
        Err(panic.insert((payload, failure)).1.clone())
    })
}
