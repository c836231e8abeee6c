//! The quick hashes of shapes and names.

/// Tells static strings apart without reading them. Two copies of one name cost two proofs.
#[inline]
pub(super) fn identity(name: &'static str) -> u64 {
    name.as_ptr().addr() as u64 ^ (name.len() as u64).rotate_right(16)
}

/// Folds the two halves of a full product, so that each bit of the result depends on all of both.
#[inline]
pub(super) const fn mix(a: u64, b: u64) -> u64 {
    // The fractional bits of pi and of the golden ratio.
    let product = (a ^ 0x243f_6a88_85a3_08d3) as u128 * (b ^ 0x9e37_79b9_7f4a_7c15) as u128;
    product as u64 ^ (product >> 64) as u64
}
