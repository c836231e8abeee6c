//! A sink's way to a callback, an iterator or a reader that has stayed in the source.

use std::sync::{Arc, OnceLock};
use std::{panic, thread};

use offload_sink::channel::{
    self, Answer, Arrived, Body, Letter, Request, ReturnAddress, Subscription,
};
use offload_sink::function::Object;
use offload_sink::pipeline::ThisLane;
use offload_sink::wire::message::{Failure, Status};
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use super::generators;
use super::reverse::check_reach;
use crate::error::report;

/// Any thread may use it, for as long as it likes: the source refuses it once the call has ended.
#[derive(Clone)]
pub struct Remote {
    mailbox: u64,
    from: [u8; 8],
    /// Why it has unwound.
    failure: Arc<OnceLock<Failure>>,
}

/// What the run function keeps for a stand-in while the function runs.
pub struct Presence {
    remote: Remote,
    /// Whether a helper thread has the other end, and must drop it before the caller gets the result.
    must_close: bool,
    _advances: Subscription,
}

impl Presence {
    /// For the parameter at `index`, in a call that has this table. The stand-ins of a plain call share a
    /// mailbox, and each of a sibling's takes the next.
    pub(crate) fn new(
        index: u32,
        reads_ahead: bool,
        table: &mut [Object],
    ) -> Result<Self, Failure> {
        let found = table.iter_mut().find_map(|object| match object.name()? {
            ObjectName { id: ObjectId::Mailbox(id), access: Access::Move } => {
                object.erase();
                // One that reads ahead may be waiting for an item that is never to come.
                Some((id, !reads_ahead))
            }
            ObjectName { id: ObjectId::Mailbox(id), .. } => Some((id, false)),
            _ => None,
        });
        let Some(((mailbox, must_close), lane)) = found.zip(ThisLane::with(|lane| lane.number))
        else {
            return Err(Failure::new(
                Status::Encoding,
                "the call has no mailbox for its stand-ins",
            ));
        };
        let from = ReturnAddress { lane, index }.encode();
        let remote = Remote { mailbox, from, failure: Arc::default() };
        Ok(Self { remote, must_close, _advances: Subscription::of_mailbox(mailbox)? })
    }

    /// For the stand-in itself.
    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Fails the call if the stand-in has unwound, even where the function has caught that.
    pub fn end(self) -> Result<(), Failure> {
        self.remote.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = match self.must_close {
            true => self.remote.ask(Letter::Close, Body::default(), &mut []).map(drop),
            false => self.remote.tell(0, Letter::Pause, &[]),
        };
    }
}

impl Remote {
    /// Sends a letter, and waits for its answer. A lone part of that may go to `landing`.
    #[inline]
    pub(crate) fn ask(
        &self,
        letter: Letter,
        body: Body<'_>,
        landing: &mut [u8],
    ) -> Result<Arrived<Answer>, Failure> {
        check_reach()?;
        let body = Body { trailer: &self.from, ..body };
        self.receive(channel::ask(Request::Mail(self.mailbox, letter), &body)?, landing)
    }

    /// The next of the items that the source sends to `subscription`, of which it has had so many.
    pub(crate) fn next(
        &self,
        subscription: &Subscription,
        had: u64,
    ) -> Result<Arrived<Answer>, Failure> {
        check_reach()?;
        subscription.try_receive()?.map_or_else(
            || {
                self.tell(subscription.id(), Letter::Want, &had.to_le_bytes())?;
                self.receive(subscription.id(), &mut [])
            },
            Ok,
        )
    }

    fn tell(&self, id: u64, letter: Letter, misc: &[u8]) -> Result<(), Failure> {
        check_reach()?;
        let body = Body { trailer: &self.from, ..Body::misc(misc) };
        Ok(channel::tell(id, Request::Mail(self.mailbox, letter), &body)?)
    }

    #[inline]
    fn receive(&self, id: u64, landing: &mut [u8]) -> Result<Arrived<Answer>, Failure> {
        loop {
            let message = channel::receive(&[id, channel::reply_id(self.mailbox)], landing)?;
            let Answer::Advance(iterator) = message.head else { return Ok(message) };
            generators::advance(iterator, &message.misc)?;
        }
    }

    /// Ends the function, for a stand-in that has no value to give it. A destructor that runs because of an
    /// earlier failure, or because the caller is gone, is instead given `nothing`, if there is such a value.
    #[cold]
    pub(crate) fn fail<T>(&self, failure: Failure, nothing: impl FnOnce() -> Option<T>) -> T {
        let is_stopping = generators::is_stopping();
        let Some(nothing) = (is_stopping || thread::panicking()).then(nothing).flatten() else {
            self.unwind(failure)
        };
        if !is_stopping {
            self.failure.get_or_init(|| failure);
        }
        nothing
    }

    #[cold]
    fn unwind(&self, failure: Failure) -> ! {
        self.failure.get_or_init(|| failure.clone());
        // The source has printed its own panic, and a pipeline's thread turns any other failure into a reply.
        let is_reported = failure.status == Status::Panicked || ThisLane::with(|_| ()).is_some();
        if !is_reported || cfg!(panic = "abort") || thread::panicking() {
            report(format_args!("a callback or an iterator has failed: {}", failure.text));
        }
        panic::resume_unwind(Box::new(failure))
    }
}
