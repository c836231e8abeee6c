//! A call's request, as a pipeline sees it.

use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part};
use offload_sink::wire::object::{ObjectId, ObjectName};

use super::sink::Sink;
use crate::Result;
use crate::trace::Record;

/// What is to be sent.
pub struct Outgoing<'args> {
    pub(crate) function: FunctionId,
    pub(crate) message: Message<'args>,
    pub(crate) kill_after: Option<Duration>,
    /// If its result stays in the sink: the function that encodes it there.
    pub(super) encoder: Option<FunctionId>,
    /// Whether no call may be sent behind it. Those could otherwise be what it comes to wait for.
    pub(super) is_exclusive: bool,
    /// For a call that has to wait: copies of the arrays that come back changed, and when it was made.
    pub(super) returning: Vec<Vec<u8>>,
    pub(super) record: Option<Box<Record>>,
}

impl<'args> Outgoing<'args> {
    pub(super) fn new(function: FunctionId, message: Message<'args>) -> Self {
        let (kill_after, encoder, is_exclusive, returning, record) = Default::default();
        Self { function, message, kill_after, encoder, is_exclusive, returning, record }
    }

    /// Names its encoder as `sink` knows it.
    pub(super) fn address_to(&mut self, sink: &Sink) -> Result<()> {
        if let (Some(ours), Some(ObjectName { id: ObjectId::Output { encoder, .. }, .. })) =
            (self.encoder, self.message.objects.last_mut())
        {
            *encoder = sink.index_of(ours)?;
        }
        Ok(())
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
