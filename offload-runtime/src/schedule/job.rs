//! What a call carries with it while it is in the source, as a pipeline sees that.

use std::sync::Arc;
use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part};

use super::sink::Sink;
use crate::trace::Record;
use crate::{Error, Result};

/// What is to be sent.
pub struct Outgoing<'args> {
    pub(crate) function: FunctionId,
    pub(crate) message: Message<'args>,
    pub(crate) kill_after: Option<Duration>,
    /// Whether no call may be sent behind it. Those could otherwise be what it comes to wait for.
    pub(super) is_exclusive: bool,
    /// For a call that has to wait: copies of the arrays that come back changed, and when it was made.
    pub(super) returning: Vec<Vec<u8>>,
    pub(super) record: Option<Box<Record>>,
}

impl<'args> Outgoing<'args> {
    pub(super) fn new(function: FunctionId, message: Message<'args>) -> Self {
        let (kill_after, is_exclusive, returning, record) = Default::default();
        Self { function, message, kill_after, is_exclusive, returning, record }
    }

    /// Its record, for one sending. One that `may_move` keeps what a later sending needs.
    #[inline]
    pub(super) fn take_record(&mut self, may_move: bool) -> Option<Box<Record>> {
        let record = self.record.take()?;
        self.record = may_move.then(|| Box::new(record.for_resending()));
        Some(record)
    }

    /// The bytes of its request, with the arrays that come back changed.
    #[inline]
    pub(super) fn size(&self, returning: &[&[u8]]) -> usize {
        let arrays = self.message.parts.iter().map(Part::bytes).chain(returning.iter().copied());
        self.message.misc.len() + arrays.map(<[u8]>::len).sum::<usize>()
    }
}

/// Whether getting a sink ready for a call may block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blocking {
    Forbidden,
    Allowed,
}

/// A call's request, with whatever must last until the call ends.
pub(super) trait Job: Send {
    fn outgoing(&mut self) -> &mut Outgoing<'static>;

    /// Gives `sink` what the call needs. Returns false if that would block, and may not.
    fn stage(&mut self, _sink: &Arc<Sink>, _blocking: Blocking) -> Result<bool> {
        Ok(true)
    }

    /// The most bytes that staging it can move.
    fn size_of_objects(&self) -> usize {
        0
    }

    /// Whether its result may be an open file.
    fn takes_descriptor(&self) -> bool {
        false
    }

    /// What is still needed once the request has been copied to the link.
    fn after_sending(self: Box<Self>) -> Option<Box<dyn Job>> {
        None
    }

    /// Gives up what the call has held.
    fn finish(self: Box<Self>, _failure: Option<&Error>) {}
}

/// One of the runtime's own calls.
impl Job for Outgoing<'static> {
    fn outgoing(&mut self) -> &mut Outgoing<'static> {
        self
    }
}
