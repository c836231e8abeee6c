//! The list of `Resident`s with which every successful reply ends.
//!
//! It lets the source free them even if it never decodes the result. It is a zero byte for none;
//! otherwise it is their ids and their number, as little-endian `u64`s, and a one.

use super::message::Message;

/// Ends `reply` with the list.
#[inline]
pub fn write(reply: &mut Message<'_>, ids: &[u64]) {
    if !ids.is_empty() {
        reply.misc.extend(ids.iter().chain(&[ids.len() as u64]).flat_map(|id| id.to_le_bytes()));
    }
    reply.misc.push(u8::from(!ids.is_empty()));
}

/// The length of `misc` without the list, and the ids in that.
#[inline(always)]
pub fn read(misc: &[u8]) -> Option<(usize, &[[u8; 8]])> {
    match misc.split_last()? {
        (0, rest) => Some((rest.len(), &[])),
        (1, rest) => {
            let (rest, count) = rest.split_last_chunk()?;
            let size = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?;
            let (rest, ids) = rest.split_at(rest.len().checked_sub(size)?);
            Some((rest.len(), ids.as_chunks().0))
        }
        _ => None,
    }
}
