//! Memory that bytes are received into.

use std::mem;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::sync::Lock;
use crate::wire::message::PART_ALIGN;

/// From this size, a block is a mapping of its own.
const SMALLEST_MAPPED: u64 = 128 << 10;

const HUGE_PAGE: usize = 2 << 20;

/// The most bytes that are kept for reuse.
const MOST_KEPT: usize = 512 << 20;

/// A trim gives back what has been unused for this long. Each lane asks for one about once a second.
const STALE: Duration = Duration::from_millis(900);

/// Private pages, which begin as zeros and cost nothing until they are touched.
pub struct Mapping(NonNull<[u8]>);

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: u64, access: ProtFlags) -> Option<Self> {
        let len = isize::try_from(len).ok()?.cast_unsigned();
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len.max(1), access, MapFlags::PRIVATE) };
        let start = NonNull::new(start.ok()?)?;
        if len >= HUGE_PAGE {
            // SAFETY: this advice changes no content. A kernel without huge pages refuses it.
            let _ = unsafe { mm::madvise(start.as_ptr(), len, Advice::LinuxHugepage) };
        }
        Some(Self(NonNull::slice_from_raw_parts(start.cast(), len)))
    }

    /// The bytes, for an owner that knows who else is using them.
    pub(crate) fn as_ptr(&self) -> *mut [u8] {
        self.0.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and nothing borrows it.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len().max(1)) };
    }
}

/// Hands out memory, and keeps large blocks warm for the next message.
#[derive(Default)]
pub struct Allocator {
    spare: Mutex<Spare>,
    limit: Option<u64>,
}

#[derive(Default)]
struct Spare {
    /// Each with when it came back.
    mappings: Vec<(Mapping, Instant)>,
    /// When a large block was last asked for. Without this no trim may come, so nothing is kept.
    wanted: Option<Instant>,
}

impl Allocator {
    /// For a process with this memory limit. Under one, nothing is kept: functions may need it.
    pub fn new(limit: Option<u64>) -> Self {
        Self { spare: Mutex::default(), limit }
    }

    /// Zeros, aligned to a page, or `None` if there is no room for them.
    pub fn map(&self, len: u64) -> Option<Mapping> {
        self.allows(len).then(|| Mapping::new(len, ProtFlags::READ | ProtFlags::WRITE))?
    }

    /// Likewise, but they count towards no limit, and may not be touched, until they are committed.
    pub(crate) fn reserve(&self, len: u64) -> Option<Mapping> {
        Mapping::new(len, ProtFlags::empty())
    }

    /// Makes `range` of a reserved mapping usable. Returns false if there is no room for it.
    pub(crate) fn commit(&self, mapping: &Mapping, range: Range<usize>) -> bool {
        assert!(range.start <= range.end && range.end <= mapping.0.len());
        // In huge pages, which also keeps the kernel's list of mappings short.
        let base = mapping.0.as_ptr().cast::<u8>();
        let start = ((base.addr() + range.start) / HUGE_PAGE * HUGE_PAGE).max(base.addr());
        let end =
            (base.addr() + range.end).checked_next_multiple_of(HUGE_PAGE).unwrap_or(usize::MAX);
        let len = end.min(base.addr() + mapping.0.len()) - start;
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the pages are the mapping's, and only gain access.
        self.allows(range.len() as u64)
            && unsafe { mm::mprotect(base.with_addr(start).cast(), len, access) }.is_ok()
    }

    /// Gives back the memory that has not been needed lately. Returns whether more may be kept.
    pub fn trim(&self) -> bool {
        let mut spare = self.spare();
        let stale: Vec<_> =
            spare.mappings.extract_if(.., |(_, since)| since.elapsed() >= STALE).collect();
        spare.wanted.take_if(|since| since.elapsed() >= STALE);
        let keeps = spare.wanted.is_some() || !spare.mappings.is_empty();
        drop((spare, stale));
        keeps
    }

    /// Gives back all the memory that was kept, and that of the blocks in use when they are dropped.
    pub fn clear(&self) {
        let spare = mem::take(&mut *self.spare());
        drop(spare);
    }

    pub(super) fn allows(&self, len: u64) -> bool {
        self.limit.is_none_or(|limit| len <= limit)
    }

    /// At least `len` bytes of any content, aligned for a part.
    pub(super) fn block(self: &Arc<Self>, len: u64) -> Option<Block> {
        if len < SMALLEST_MAPPED {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(len as usize + PART_ALIGN).ok()?;
            bytes.resize(len as usize + PART_ALIGN, 0);
            let start = bytes.as_ptr().addr().wrapping_neg() % PART_ALIGN;
            return Some(Block::Small { bytes, start });
        }
        let mapping = self.reuse(len).or_else(|| self.map(len))?;
        Some(Block::Large { mapping: Some(mapping), home: Arc::clone(self) })
    }

    /// If no spare mapping fits, all are given back, to make room for a new one.
    fn reuse(&self, len: u64) -> Option<Mapping> {
        let mut spare = self.spare();
        spare.wanted = Some(Instant::now());
        // A far larger one would stay pinned for as long as a small reply is unread.
        let fits = |size: usize| (len..=len.saturating_mul(4)).contains(&(size as u64));
        match spare.mappings.iter().rposition(|(mapping, _)| fits(mapping.0.len())) {
            Some(index) => Some(spare.mappings.remove(index).0),
            None => {
                let unfit = mem::take(&mut spare.mappings);
                drop((spare, unfit));
                None
            }
        }
    }

    fn keep(&self, mapping: Mapping) {
        let mut spare = self.spare();
        let kept: usize = spare.mappings.iter().map(|(mapping, _)| mapping.0.len()).sum();
        if self.limit.is_none() && spare.wanted.is_some() && mapping.0.len() <= MOST_KEPT - kept {
            spare.mappings.push((mapping, Instant::now()));
        }
    }

    fn spare(&self) -> MutexGuard<'_, Spare> {
        self.spare.locked()
    }
}

/// The memory of one message's parts.
#[derive(Default)]
pub(super) enum Block {
    #[default]
    Empty,
    Small {
        bytes: Vec<u8>,
        start: usize,
    },
    Large {
        mapping: Option<Mapping>,
        home: Arc<Allocator>,
    },
}

impl Block {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Small { bytes, start } => &bytes[*start..],
            // SAFETY: the block alone has this mapping, whose bytes are all initialized.
            Self::Large { mapping: Some(mapping), .. } => unsafe { mapping.0.as_ref() },
            _ => &[],
        }
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Small { bytes, start } => &mut bytes[*start..],
            // SAFETY: as in `bytes`.
            Self::Large { mapping: Some(mapping), .. } => unsafe { mapping.0.as_mut() },
            _ => &mut [],
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Self::Large { mapping, home } = self
            && let Some(mapping) = mapping.take()
        {
            home.keep(mapping);
        }
    }
}
