//! The calls that a thread is inside of: those whose stand-ins it is answering, and those whose iterators it
//! is reading. They cannot end while it waits, so it must wait for nothing that they hold.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use offload_sink::wire::object::{ObjectId, ObjectName, bytes_in_use};

use super::call::Call;
use super::sink::Sink;
use crate::sync::Lock;
use crate::{Error, Result};

/// How long another thread has to show that it has taken over an iterator.
pub(super) const HAND_OVER: Duration = Duration::from_secs(2);

/// Some bytes of a buffer.
pub(super) struct Extent {
    pub(super) buffer: u64,
    pub(super) bytes: Range<u64>,
}

impl Extent {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.bytes, &other.bytes);
        self.buffer == other.buffer && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }
}

/// The bytes of buffers that a message's table names.
pub(super) fn extents(table: &[ObjectName]) -> Vec<Extent> {
    let extent = |(index, name): (usize, &ObjectName)| match name.id {
        // An empty buffer is ordered like any other.
        ObjectId::Buffer { id, len: 0 } => Some(Extent { buffer: id, bytes: 0..1 }),
        ObjectId::Buffer { id, .. } => {
            Some(Extent { buffer: id, bytes: bytes_in_use(table, index)? })
        }
        _ => None,
    };
    table.iter().enumerate().filter_map(extent).collect()
}

/// A call whose stand-in this thread is answering.
pub(super) struct Frame {
    /// The address of its sink, which the thread keeps alive, and its lane.
    pub(super) pipeline: (usize, u32),
    pub(super) mailbox: u64,
    pub(super) buffers: Option<Arc<[Extent]>>,
}

/// An iterator, as its reader may come to wait for it.
pub(super) trait Loop: Send + Sync {
    /// Whether this thread was the last to read it, and it goes no further without its reader.
    fn is_stalled_by_this_thread(&self) -> bool;

    /// Whether `call` is its own, or waits for its event or its buffers.
    fn holds_up(&self, call: &Call) -> bool;

    fn uses(&self, extent: &Extent) -> bool;
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    static LOOPS: RefCell<Vec<Weak<dyn Loop>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `answer`, which must not unwind, inside `frame`.
#[inline]
pub(super) fn inside<T>(frame: Frame, answer: impl FnOnce() -> T) -> T {
    let _ = FRAMES.try_with(|frames| frames.borrow_mut().push(frame));
    let result = answer();
    let _ = FRAMES.try_with(|frames| frames.borrow_mut().pop());
    result
}

fn find<T>(look: impl FnMut(&Frame) -> Option<T>) -> Option<T> {
    FRAMES.try_with(|frames| frames.borrow().iter().rev().find_map(look)).ok()?
}

pub(super) fn is_inside() -> bool {
    find(|_| Some(())).is_some()
}

/// The mailbox of the innermost enclosing call that runs on this lane.
pub(super) fn mailbox_on(sink: &Arc<Sink>, lane: u32) -> Option<u64> {
    find(|frame| (frame.pipeline == (Arc::as_ptr(sink).addr(), lane)).then_some(frame.mailbox))
}

pub(super) fn occupies(sink: &Arc<Sink>, lane: u32) -> bool {
    mailbox_on(sink, lane).is_some()
}

/// Notes that the enclosing calls may not end before `call` does, which waits in the pool at this address.
/// Returns a test of whether a pipeline's call is held up in that way, by this thread or another.
pub(super) fn hold_up_for_pool(pool: usize, call: &Call) -> impl Fn(&Arc<Sink>, u32) -> bool {
    struct HeldUp {
        pool: usize,
        pipeline: (usize, u32),
        by: Call,
    }
    static HELD_UP: Mutex<Vec<HeldUp>> = Mutex::new(Vec::new());
    let mut held_up = HELD_UP.locked();
    let ended = Vec::from_iter(held_up.extract_if(.., |it| it.by.has_ended()));
    find::<()>(|frame| {
        held_up.push(HeldUp { pool, pipeline: frame.pipeline, by: call.clone() });
        None
    });
    let pipelines =
        Vec::from_iter(held_up.iter().filter(|it| it.pool == pool).map(|it| it.pipeline));
    drop((held_up, ended));
    move |sink, lane| pipelines.contains(&(Arc::as_ptr(sink).addr(), lane))
}

/// Whether an enclosing call has any of `extent`.
pub(super) fn uses(extent: &Extent) -> bool {
    find(|frame| frame.buffers.as_ref()?.iter().any(|it| it.overlaps(extent)).then_some(()))
        .is_some()
}

/// `cause` ends in a mention of the enclosing call.
#[cold]
pub(super) fn refusal(cause: &str) -> Error {
    Error::misuse(format!(
        "it would wait for ever, as {cause} whose callback, iterator or reader it is inside of; \
         do it before or after that call, or make that call on another `Pipeline` or pool"
    ))
}

/// Notes that this thread has become the reader of `iterator`.
pub(super) fn enter_loop(iterator: Weak<dyn Loop>) {
    let _ = LOOPS.try_with(|loops| {
        let mut loops = loops.borrow_mut();
        if loops.len() == loops.capacity() {
            loops.retain(|other| other.strong_count() > 0);
            loops.sort_unstable_by_key(|other| other.as_ptr().addr());
            loops.dedup_by(|one, other| one.ptr_eq(other));
            let room = loops.len();
            loops.reserve(room);
        }
        loops.push(iterator);
    });
}

/// Calls `sleep` with a time limit until it returns true. It fails once it is clear that an iterator which only
/// this thread would read on `is_in_the_way`.
pub(super) fn wait_outside_loops(
    mut sleep: impl FnMut(Duration) -> bool,
    is_in_the_way: impl Fn(&dyn Loop) -> bool,
) -> Result<()> {
    let has_loops = LOOPS.try_with(|loops| !loops.borrow().is_empty()) == Ok(true);
    while !sleep(if has_loops { HAND_OVER } else { Duration::MAX }) {
        check_loops(&is_in_the_way)?;
    }
    Ok(())
}

/// For a thread that has waited for [`HAND_OVER`].
pub(super) fn check_loops(is_in_the_way: impl Fn(&dyn Loop) -> bool) -> Result<()> {
    let loops = LOOPS.try_with(|loops| loops.borrow().clone()).unwrap_or_default();
    let mut live = loops.iter().filter_map(Weak::upgrade);
    if live.any(|it| it.is_stalled_by_this_thread() && is_in_the_way(&*it)) {
        return Err(Error::misuse(
            "it would wait for ever, for an offloaded iterator that this thread has yet to \
             read to its end; finish or drop that iterator first",
        ));
    }
    Ok(())
}
