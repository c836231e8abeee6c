//! A buffer's memory in the source, and moving ranges of it to and from a sink.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offload_sink::wire::memfd::{Lease, Mapping};
use offload_sink::wire::message::Layout;
use offload_sink::wire::object::ObjectId;
use offload_sink::wire::shm::packet;

use crate::element::Element;
use crate::link::shm::{allocate_buffer, commit_buffer};
use crate::link::{BufferUse, RemoteMemory};
use crate::schedule::object;
use crate::schedule::sink::Sink;
use crate::{Error, ErrorKind, Result};

/// How much is converted at a time for a sink of another byte order.
const SWAP_PIECE: usize = 1 << 20;

/// Page-aligned shared memory, which starts as zeros. A range must be committed before it is touched.
///
/// A later buffer gets its range, so every sink must be told to forget it before it is dropped.
pub(super) struct Home {
    mapping: Mapping,
    _lease: Lease,
    id: u64,
    /// Its place in the order in which objects of all kinds were made.
    pub(super) serial: u64,
    /// In bytes.
    pub(super) len: usize,
    pub(super) element: Element,
}

impl Home {
    pub(super) fn zeroed(len: usize, element: Element) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (mapping, _lease) = allocate_buffer(len).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a buffer of {len} bytes: {error}"))
        })?;
        let id = packet::buffer_id(mapping.offset(), SERIAL.fetch_add(1, Relaxed));
        Ok(Self { mapping, _lease, id, serial: object::new_id(), len, element })
    }

    /// No other live buffer has it.
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// What a message knows the buffer by.
    #[inline]
    pub(super) fn name(&self) -> ObjectId {
        ObjectId::Buffer { id: self.id, len: self.len as u64 }
    }

    /// Backs `range` with memory. Returns the end of what is now backed, which may be further.
    pub(super) fn commit(&self, range: Range<usize>) -> Result<usize> {
        let len = range.len();
        commit_buffer(&self.mapping, range).map_err(|error| {
            let text = format!("there is no memory for {len} bytes of a buffer: {error}");
            Error::new(ErrorKind::Limit, text)
        })
    }

    pub(super) fn bytes(&self, range: Range<usize>) -> *mut [u8] {
        self.mapping.range(range)
    }

    /// # Safety
    /// Nothing else uses those bytes.
    pub(super) unsafe fn write(&self, at: usize, data: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.mapping.write(at, data) }
    }

    /// Only the byte order of a buffer is converted, so that its ranges are the same everywhere.
    pub(super) fn check_crosses_to(&self, layout: Layout) -> Result<()> {
        if layout == Layout::NATIVE
            || self.element.size_in(layout)? == self.element.size_in(Layout::NATIVE)?
        {
            return Ok(());
        }
        let text = "a buffer of `usize` or `isize` cannot go to a sink of another pointer width; use `u64` or `u32`";
        Err(Error::new(ErrorKind::Encoding, text))
    }

    fn for_link(&self, writes: bool) -> BufferUse {
        BufferUse { id: self.id(), len: self.len as u64, writes }
    }

    /// # Safety
    /// Nothing writes those ranges meanwhile.
    pub(super) unsafe fn upload(&self, sink: &Sink, ranges: &[Range<usize>]) -> Result<()> {
        let (memory, buffer) = (remote_memory(sink), self.for_link(true));
        // SAFETY: the caller's promise.
        let lend =
            |range: &Range<usize>| (range.start as u64, unsafe { &*self.bytes(range.clone()) });
        let ranges: Vec<_> = ranges.iter().map(lend).collect();
        if sink.layout.big_endian == Layout::NATIVE.big_endian {
            return memory.write(buffer, &ranges);
        }
        let pieces = ranges
            .iter()
            .flat_map(|&(at, bytes)| (at..).step_by(SWAP_PIECE).zip(bytes.chunks(SWAP_PIECE)));
        let (mut pieces, mut batch, mut batched) = (pieces.peekable(), Vec::new(), 0);
        while let Some((at, piece)) = pieces.next() {
            let mut piece = piece.to_vec();
            self.element.swap(&mut piece);
            batched += piece.len();
            batch.push((at, piece));
            if batched >= SWAP_PIECE || pieces.peek().is_none() {
                memory.write(
                    buffer,
                    &Vec::from_iter(batch.iter().map(|(at, piece)| (*at, &piece[..]))),
                )?;
                (batch, batched) = (Vec::new(), 0);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The ranges are disjoint, and nothing else uses them meanwhile.
    pub(super) unsafe fn download(&self, sink: &Sink, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the caller's promise.
        let lend =
            |range: &Range<usize>| (range.start as u64, unsafe { &mut *self.bytes(range.clone()) });
        let mut ranges: Vec<_> = ranges.iter().map(lend).collect();
        remote_memory(sink).read(self.for_link(false), &mut ranges)?;
        if sink.layout.big_endian != Layout::NATIVE.big_endian {
            ranges.iter_mut().for_each(|(_, bytes)| self.element.swap(bytes));
        }
        Ok(())
    }
}

fn remote_memory(sink: &Sink) -> &dyn RemoteMemory {
    sink.link.memory().expect("only a sink with memory of its own has a copy")
}
