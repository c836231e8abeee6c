//! Waiting for a mailbox's letters. On a local link, the thread that waits reads the channel itself.

use std::io;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use offload_sink::channel::{Body, Header, Letter, Request};
use offload_sink::process::{Role, role};
use offload_sink::wire::channel::{Inbound, has_bytes};
use offload_sink::wire::message::{Message, Status};

use super::event::Event;
use super::mailbox::{Mail, Mailbox, Sleeper};
use super::pace;
use super::sink::Verdict;
use super::switchboard::{self, Switchboard};
use super::watchdog::Watchdog;
use super::watcher::Watcher;
use crate::{Error, ErrorKind};

/// After so many messages, the listener turns to what it has.
const MOST_AT_ONCE: usize = 1024;

/// How to wait for mail.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    /// For as long as spinning pays.
    Spin,
    Sleep(Duration),
}

pub(super) struct Listener {
    pub(super) mailbox: Arc<Mailbox>,
    /// What it has collected.
    pub(super) mail: Mail,
    switchboard: Option<Arc<Switchboard>>,
    /// Set with that, if the sink is confined.
    watchdog: Option<Arc<Watchdog>>,
    /// Set if another takes its place.
    pub(super) has_successor: bool,
    /// For the call whose end wakes it.
    watcher: Option<(Event, Option<Arc<Watcher>>)>,
}

impl Listener {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        let (mail, switchboard, watchdog, has_successor, watcher) = Default::default();
        Self { mailbox, mail, switchboard, watchdog, has_successor, watcher }
    }

    /// There is none before the call is sent, or long after the sink's death.
    #[inline]
    pub(super) fn switchboard(&mut self) -> Option<&Arc<Switchboard>> {
        if self.switchboard.is_none() {
            let sink = self.mailbox.sink.get()?;
            self.switchboard = switchboard::of(sink);
            self.watchdog = sink.link.is_confined().then(|| Watchdog::new(sink, stalled));
        }
        self.switchboard.as_ref()
    }

    /// Its switchboard, if that has been found, and its mailbox.
    #[inline]
    pub(super) fn parts(&self) -> Option<(&Arc<Switchboard>, &Mailbox)> {
        Some((self.switchboard.as_ref()?, &self.mailbox))
    }

    /// Collects what has come. Returns false if it is known that nothing has happened.
    #[inline]
    pub(super) fn look(&mut self, patience: Patience) -> bool {
        self.switchboard();
        let Self { mailbox, mail, switchboard, watchdog, .. } = self;
        let mut has_read = false;
        match switchboard
            .as_ref()
            .filter(|_| !mailbox.has_news())
            .map(|it| (it, it.take_to_listen()))
        {
            Some((switchboard, Some(mut inbound))) => {
                // What was delivered before the receiver was taken comes first.
                has_read = wait(mailbox, &mut inbound, patience) && !mailbox.has_news();
                let read = || {
                    let most = || switchboard.sink.link.message_limit().unwrap_or(0) as usize;
                    in_time(watchdog, switchboard, most, || {
                        read(switchboard, (mailbox.id, mail), &mut inbound)
                    })
                };
                match has_read.then(read) {
                    Some(Err(error)) => switchboard.give_up(&error),
                    _ => switchboard.leave(inbound),
                }
            }
            other => match (patience, other) {
                (Patience::Sleep(limit), Some((it, _))) => it.sleep_aside(|| mailbox.sleep(limit)),
                (Patience::Sleep(limit), None) => mailbox.sleep(limit),
                _ => {}
            },
        }
        let has_news = mailbox.has_news();
        if has_news {
            mailbox.collect(mail);
        }
        has_read | has_news
    }

    /// Waits until something happens, which may be the end of `call`. With a `task`, it instead returns false
    /// if nothing has, and wakes that when something does.
    pub(super) fn wait(
        &mut self,
        call: Option<&Event>,
        limit: Duration,
        task: Option<&Waker>,
    ) -> bool {
        if self.look(if task.is_some() { Patience::None } else { Patience::Spin }) {
            return true;
        }
        if call.is_some_and(|call| self.watch(call)) {
            return true;
        }
        let Some(task) = task else {
            pace::recall_drivers();
            self.look(Patience::Sleep(limit));
            return true;
        };
        self.depart();
        !self.mailbox.set_sleeper(Some(Sleeper::Task(task.clone())))
    }

    /// Sends an answer for which the sink is waiting.
    #[inline]
    pub(super) fn send(
        &self,
        id: u64,
        status: Status,
        reply: &mut Message<'static>,
        returned: &[&[u8]],
    ) {
        let Some(switchboard) = &self.switchboard else { return };
        let size = if self.watchdog.is_some() {
            Body { returned, ..Body::of(reply) }.weight() as usize
        } else {
            0
        };
        in_time(
            &self.watchdog,
            switchboard,
            || size,
            || switchboard.send(id, status, reply, returned),
        );
    }

    /// Has the end of `call` count as news. Returns true if it has ended.
    fn watch(&mut self, call: &Event) -> bool {
        self.watcher.take_if(|(watched, _)| !watched.is(call));
        let (_, watcher) = self.watcher.get_or_insert_with(|| (call.clone(), None));
        call.poll(watcher, &Context::from_waker(&self.mailbox.clone().into())).is_ready()
    }

    /// For one that may never come back: leaves its requests where closing the mailbox refuses them.
    #[inline]
    pub(super) fn set_requests_aside(&mut self) {
        if let (false, Some(switchboard)) = (self.mail.requests.is_empty(), &self.switchboard) {
            self.mailbox.put_back(&mut self.mail.requests);
            self.mail.requests.drain(..).for_each(|request| switchboard.refuse(request));
        }
    }

    /// Leaves the channel to others.
    pub(super) fn depart(&mut self) {
        self.switchboard.as_ref().inspect(|switchboard| switchboard.depart());
    }
}

/// Stand-ins must not go on waiting for it.
impl Drop for Listener {
    fn drop(&mut self) {
        if role() != Role::Source || self.has_successor {
            return;
        }
        let unanswered = self.mailbox.close();
        if let Some(switchboard) = self.switchboard().cloned() {
            self.mail.requests.drain(..).chain(unanswered).for_each(|it| switchboard.refuse(it));
            switchboard.depart();
        }
    }
}

/// Runs `transfer`, in which a confined sink could otherwise keep the caller after its call has ended.
#[inline(always)]
fn in_time<T>(
    watchdog: &Option<Arc<Watchdog>>,
    switchboard: &Switchboard,
    bytes: impl FnOnce() -> usize,
    transfer: impl FnOnce() -> T,
) -> T {
    watchdog.as_ref().inspect(|it| it.set(Some(switchboard.sink.grace(bytes()))));
    let result = transfer();
    watchdog.as_ref().inspect(|it| it.set(None));
    result
}

fn stalled(limit: Duration) -> Verdict {
    let text = format!("the sink was killed, because it took more than {limit:?} over one message");
    Verdict::Broken(Error::new(ErrorKind::ProcessDied, text))
}

/// Returns whether there are bytes to read.
#[inline]
fn wait(mailbox: &Mailbox, inbound: &mut Inbound, patience: Patience) -> bool {
    let has_news = || mailbox.has_news();
    match patience {
        _ if has_bytes(inbound) => return true,
        Patience::None => return false,
        Patience::Spin => _ = inbound.get_mut().spin(&has_news),
        Patience::Sleep(limit) => {
            if mailbox.set_sleeper(Some(Sleeper::OnChannel)) {
                inbound.get_mut().sleep(limit, &has_news);
            }
            mailbox.set_sleeper(None);
        }
    }
    has_bytes(inbound)
}

/// Reads the messages that have come, of which there is at least one.
#[inline]
fn read(
    switchboard: &Arc<Switchboard>,
    (ours, mail): (u64, &mut Mail),
    inbound: &mut Inbound,
) -> io::Result<()> {
    for _ in 0..MOST_AT_ONCE {
        let header = Header::<Request>::read(inbound)?;
        match header.head {
            // What concerns the iterator itself takes the long way.
            Request::Mail(id, letter)
                if id == ours && !matches!(letter, Letter::End | Letter::Nested) =>
            {
                if let Some(message) = switchboard.read_body(header, inbound)? {
                    mail.add((id, letter), message, inbound);
                }
            }
            _ => switchboard.forward(header, inbound)?,
        }
        // Asking the sink for more would take its cache line away.
        if inbound.buffer().is_empty() {
            break;
        }
    }
    Ok(())
}
