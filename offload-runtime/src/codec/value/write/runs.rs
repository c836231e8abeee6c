//! Writing runs: at once from a slice, or gathered from a sequence that comes number by number.

use super::super::run::{Reserved, SHORTEST_RUN, bits};
use super::super::shape::{Shape, Site};
use super::super::tags::Tag;
use super::numbers::{Number, Numbers};
use super::{Notes, Writer};

/// So many numbers wait in the data, where they stay in the cache, before they move to their part.
const BATCH: usize = 2048;

/// A sequence that has so far been a run. Only one is ever open, as nothing lies inside a number.
#[derive(Clone, Copy)]
pub(super) struct Gathering {
    tag: Tag,
    width: usize,
    room: Reserved,
    /// The count at which the batch is full.
    until: usize,
    /// Where in the data the run is announced, and where its batch starts.
    head: usize,
    batch: usize,
}

impl Gathering {
    pub(super) const NONE: Self =
        Self { tag: Tag::End, width: 1, room: Reserved::Inline, until: 0, head: 0, batch: 0 };
}

/// A sequence that has promised a length.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) site: Site,
    pub(super) promised: usize,
    pub(super) count: usize,
}

impl<N: Notes> Writer<'_, N> {
    #[inline(never)]
    pub(super) fn run(&mut self, Numbers { tag, count, data }: Numbers<'_>) {
        self.notes.tag(Tag::Run);
        let room = self.reserve(data.len());
        self.runs.announce(&mut self.out, tag, count, room);
        if room == Reserved::Inline { self.out.raw(data) } else { self.runs.extend(data) }
    }

    #[inline(never)]
    pub(super) fn long_bytes(&mut self, bytes: &[u8]) {
        match self.reserve(bytes.len()) {
            Reserved::Inline => self.out.bytes(bytes),
            room => {
                self.runs.announce(&mut self.out, Tag::U8, bytes.len(), room);
                self.runs.extend(bytes);
            }
        }
    }

    fn reserve(&mut self, size: usize) -> Reserved {
        self.runs.reserve(size, self.out.written().len()).unwrap_or_else(|none| none.raise())
    }

    /// Adds an element to the run, after `count` others, if it fits the open batch.
    #[inline]
    pub(super) fn gather_in_batch(&mut self, number: Number, count: usize) -> bool {
        let fits = count != 0 && count < self.gathering.until && number.tag == self.gathering.tag;
        if fits {
            self.out.low_bytes(number.bits, number.width());
        }
        fits
    }

    /// Adds any other element. If that fails, the sequence so far is in postcard's format.
    #[cold]
    #[inline(never)]
    pub(super) fn gather(&mut self, number: Option<Number>, progress: Progress) -> bool {
        let gathered = number.filter(|&number| self.next_batch(number, progress));
        match gathered {
            Some(number) => self.out.low_bytes(number.bits, number.width()),
            None => self.scatter(progress),
        }
        gathered.is_some()
    }

    fn next_batch(&mut self, number: Number, Progress { promised, count, .. }: Progress) -> bool {
        let may = match count {
            0 => self.start_gathering(number, promised).is_some(),
            _ => number.tag == self.gathering.tag && count < promised,
        };
        if may {
            self.move_batch();
            self.gathering.until = promised.min(count + BATCH);
        }
        may
    }

    /// The length may be a lie, so a lack of memory for it is no failure yet.
    fn start_gathering(&mut self, number: Number, promised: usize) -> Option<()> {
        let (tag, width) = (number.tag, number.width());
        let size = promised.checked_mul(width).filter(|&size| size >= SHORTEST_RUN)?;
        let room = self.runs.reserve(size, self.out.written().len()).ok()?;
        let head = self.out.position() - (promised.ilog2() as usize / 7 + 1);
        self.out.rewind(head);
        self.runs.announce(&mut self.out, tag, promised, room);
        self.gathering = Gathering { tag, width, room, until: 0, head, batch: self.out.position() };
        Some(())
    }

    fn move_batch(&mut self) {
        if self.gathering.room != Reserved::Inline {
            self.runs.extend(self.out.since(self.gathering.batch));
            self.out.rewind(self.gathering.batch);
        }
    }

    /// Ends the run, if it has its length. Otherwise the sequence is now in postcard's format.
    #[inline(never)]
    pub(super) fn finish_gathering(&mut self, progress: Progress) -> bool {
        let is_whole = progress.count == progress.promised;
        if is_whole {
            self.move_batch();
            self.notes.replace_last_tag(Tag::Run);
        } else {
            self.scatter(progress);
        }
        is_whole
    }

    /// Writes what has been gathered again, as an ordinary sequence.
    #[inline(never)]
    fn scatter(&mut self, Progress { site, promised, count }: Progress) {
        if count == 0 {
            return;
        }
        let Gathering { tag, width, room, head, batch, .. } = self.gathering;
        let mut bytes = self.runs.take_back(room);
        bytes.extend_from_slice(self.out.since(batch));
        self.out.rewind(head);
        self.out.varint(promised as u64);
        for number in bytes.chunks_exact(width) {
            Number { tag, bits: bits(number) }.write(&mut self.out);
        }
        self.notes.repeat(tag, count);
        self.check(site.numbered(0), Shape::of(tag));
    }
}
