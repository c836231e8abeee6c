//! A quick 128-bit digest, which names the entries of the cache.
//!
//! It tells builds apart, and would not resist a forger: only the user can write to the cache. It is
//! written out here because a debug build compiles a dependency's hash without optimisation too, and
//! those then take seconds over a debug executable.

use std::fmt;

/// An odd number with no pattern: the multiplier of the 128-bit PCG generator.
const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

/// Inputs should be cut at multiples of this, for the digest not to depend on the cuts.
pub(super) const WORD: usize = size_of::<u128>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest(u128);

impl Digest {
    /// The digest of a file's name and size, to which its bytes are then added.
    pub(super) fn new(name: &[u8], size: u64) -> Self {
        let mut digest = Self(u128::from(size) << 64 | name.len() as u128);
        digest.add(name);
        digest
    }

    pub(super) fn add(&mut self, bytes: &[u8]) {
        let (mut words, rest) = bytes.as_chunks::<WORD>();
        while let [word, later @ ..] = words {
            self.mix(u128::from_le_bytes(*word));
            words = later;
        }
        if !rest.is_empty() {
            self.mix(rest.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte)));
        }
    }

    /// Every step can be undone, so files that differ in one word never collide.
    #[inline(always)]
    fn mix(&mut self, word: u128) {
        let once = (self.0 ^ word).wrapping_mul(MULTIPLIER);
        let twice = (once ^ once >> 64).wrapping_mul(MULTIPLIER);
        self.0 = (twice ^ twice >> 64).wrapping_mul(MULTIPLIER).rotate_left(64);
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_flipped_bits_cancel() {
        let mut seen = HashSet::new();
        let bits = 8 * (2 * WORD + 5);
        for (first, second) in (0..bits).flat_map(|first| (first..bits).map(move |s| (first, s))) {
            let mut bytes = vec![0; bits / 8];
            bytes[first / 8] |= 1 << (first % 8);
            bytes[second / 8] |= 1 << (second % 8);
            let mut digest = Digest::new(b"card", bytes.len() as u64);
            digest.add(&bytes);
            assert!(seen.insert(digest.0), "bits {first} and {second}");
        }
    }
}
