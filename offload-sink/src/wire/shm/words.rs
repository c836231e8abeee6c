//! Short messages, copied word by word to and from memory that the other side may change at any time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const WORD: usize = size_of::<u64>();

/// Writes `bytes` to the first of `words`, of which there must be enough.
#[inline(always)]
pub(super) fn store(words: &[AtomicU64], bytes: &[u8]) {
    // No read is wider than the write that has just made those bytes, or the CPU would stall.
    let (whole, rest) = bytes.as_chunks();
    let mut last = [0; WORD];
    if !rest.is_empty() {
        last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).to_le_bytes();
    }
    for (word, bytes) in words.iter().zip(whole) {
        word.store(u64::from_ne_bytes(*bytes), Relaxed);
    }
    if let Some(word) = words.get(whole.len()) {
        word.store(u64::from_ne_bytes(last), Relaxed);
    }
}

/// Copies `words` to `into`, which has their size.
#[inline(always)]
pub(super) fn load(words: &[AtomicU64], into: &mut [u8]) {
    for (word, bytes) in words.iter().zip(into.as_chunks_mut().0) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
}

/// Starts to fetch the cache line of `word`, so that a write to it need not wait for that.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch_for_writing(word: &AtomicU64) {
    // SAFETY: a prefetch has no effect on memory, and CPUs that lack this one skip it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) word, options(readonly, nostack, preserves_flags));
    }
}
