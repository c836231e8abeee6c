//! The values of `Resident`s, on the pipeline thread that made them.
//!
//! Every successful reply ends in a trailer that lists the `Resident`s in it, so that the source can
//! free them even if it never decodes the result. The trailer is a zero byte for none; otherwise it is
//! their ids and their number, as little-endian `u64`s, and a one.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use offload_sink::function::Incoming;
use offload_sink::wire::message::Message;

use crate::schedule::builtin::{Served, builtin, take};

thread_local! {
    static VALUES: RefCell<HashMap<u64, Rc<dyn Any>>> = RefCell::default();
    static NEXT_ID: Cell<u64> = const { Cell::new(0) };
}

/// An id that no other value of this thread has had.
pub(crate) fn new_id() -> u64 {
    NEXT_ID.replace(NEXT_ID.get() + 1)
}

pub(crate) fn keep(id: u64, value: Rc<dyn Any>) {
    let replaced = VALUES.with_borrow_mut(|values| values.insert(id, value));
    drop(replaced);
}

pub(crate) fn get(id: u64) -> Option<Rc<dyn Any>> {
    VALUES.with_borrow(|values| values.get(&id).cloned())
}

pub(crate) fn remove(id: u64) -> Option<Rc<dyn Any>> {
    VALUES.with_borrow_mut(|values| values.remove(&id))
}

builtin!(pub(crate) DROP, "Resident::drop", serve_drop);

fn serve_drop(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    remove(take(&mut request.misc)?);
    Ok(())
}

#[inline]
pub(crate) fn write_trailer(reply: &mut Message<'_>, ids: &[u64]) {
    if !ids.is_empty() {
        reply.misc.extend(ids.iter().chain(&[ids.len() as u64]).flat_map(|id| id.to_le_bytes()));
    }
    reply.misc.push(u8::from(!ids.is_empty()));
}

/// The length of `misc` without its trailer, and the ids in that.
#[inline]
pub(crate) fn read_trailer(misc: &[u8]) -> Option<(usize, Vec<u64>)> {
    match misc.split_last()? {
        (0, rest) => Some((rest.len(), Vec::new())),
        (1, rest) => {
            let (rest, count) = rest.split_last_chunk()?;
            let size = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?;
            let (rest, ids) = rest.split_at(rest.len().checked_sub(size)?);
            Some((rest.len(), ids.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
        }
        _ => None,
    }
}
