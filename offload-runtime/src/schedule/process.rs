//! A process: a sink, with the queues of its pipelines.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::object::ObjectName;

use super::flight::Flight;
use super::queue::CallQueue;
use super::sink::Sink;
use crate::Result;
use crate::sync::Lock;

/// How many pipelines of threads that have ended are kept for later threads.
const MOST_SPARE_QUEUES: usize = 16;

/// How many pipelines the awaited `async fn`s of one process share.
const ASYNC_QUEUES: usize = 8;

/// Makes the handles on the objects that a call has left on a pipeline.
pub(super) type Adopt =
    fn(&Arc<Process>, &Arc<CallQueue>, &[ObjectName]) -> Result<Box<dyn Any + Send>>;

pub(crate) struct Process {
    pub(crate) sink: Arc<Sink>,
    /// How many handles keep it from being shut down.
    pub(super) holds: AtomicUsize,
    adopt: Adopt,
    queues: Mutex<Queues>,
}

/// Queues refer to their process, so these are cleared when it dies.
#[derive(Default)]
struct Queues {
    all: Vec<Weak<CallQueue>>,
    spare: Vec<Arc<CallQueue>>,
    shared: Vec<Share>,
    /// Those that were last given to a call of its own.
    reserved: VecDeque<Share>,
    retries: HashMap<Retry, Weak<CallQueue>>,
}

/// What is tried again. Each has a queue of its own, since one may wait for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Retry {
    /// The calls that first went to this lane of the sink with this number.
    Calls {
        sink: u64,
        lane: u32,
    },
    Values,
}

/// A queue that `async fn`s share. Each call there holds a clone, so these count how busy it is.
pub(super) type Share = Arc<Arc<CallQueue>>;

impl Process {
    pub(super) fn new(sink: Arc<Sink>, adopt: Adopt) -> Arc<Self> {
        let process =
            Arc::new(Self { sink, holds: AtomicUsize::new(0), adopt, queues: Mutex::default() });
        let dying = process.clone();
        process.sink.life.on_end(move || {
            let queues = mem::take(&mut *dying.queues.locked());
            queues.all.iter().filter_map(Weak::upgrade).for_each(|queue| queue.notify());
        });
        process
    }

    pub(crate) fn open_queue(self: &Arc<Self>, thread: ThreadSpec) -> Result<Arc<CallQueue>> {
        self.open(&mut self.queues.locked(), thread)
    }

    fn open(self: &Arc<Self>, queues: &mut Queues, thread: ThreadSpec) -> Result<Arc<CallQueue>> {
        let process = self.clone();
        let adopt = move |queue: &_, objects: &_| (process.adopt)(&process, queue, objects);
        let queue = CallQueue::open(&self.sink, thread, Box::new(adopt))?;
        queues.all.retain(|queue| queue.strong_count() > 0);
        queues.all.push(Arc::downgrade(&queue));
        Ok(queue)
    }

    /// A queue for one calling thread.
    pub(super) fn lend_queue(self: &Arc<Self>) -> Result<Arc<CallQueue>> {
        let mut queues = self.queues.locked();
        queues.spare.pop().map_or_else(|| self.open(&mut queues, ThreadSpec::default()), Ok)
    }

    /// Takes back the queue of a thread that has ended. One that is busy, or that has `Resident`s, would
    /// hold up the next thread, so it is left to close when it is done. So is one that has no thread in
    /// the sink, where the spare ones may be what takes the room.
    pub(super) fn take_back(&self, queue: &Arc<CallQueue>) {
        if queue.if_idle(Flight::has_thread) == Some(true) && queue.holders.load(Relaxed) == 0 {
            let mut queues = self.queues.locked();
            if queues.spare.len() < MOST_SPARE_QUEUES && !self.sink.is_dead() {
                queues.spare.push(queue.clone());
            }
        }
    }

    /// The least busy of the queues that `async fn`s share.
    pub(super) fn share_queue(self: &Arc<Self>) -> Result<Share> {
        let mut queues = self.queues.locked();
        if let Some(least) = queues.shared.iter().min_by_key(|share| Arc::strong_count(share))
            && (Arc::strong_count(least) == 1 || queues.shared.len() == ASYNC_QUEUES)
        {
            return Ok(least.clone());
        }
        let share = Arc::new(self.open(&mut queues, ThreadSpec::default())?);
        Ok(queues.shared.push_mut(share).clone())
    }

    /// A queue that no other call gets while this one, or anything that it leaves there, lasts.
    pub(super) fn reserve_queue(self: &Arc<Self>) -> Result<Share> {
        let is_unused =
            |share: &Share| Arc::strong_count(share) == 1 && share.holders.load(Relaxed) == 0;
        let mut queues = self.queues.locked();
        let unused =
            queues.reserved.iter().position(is_unused).and_then(|at| queues.reserved.remove(at));
        drop(queues);
        let unused = unused.filter(|share| share.if_idle(Flight::has_thread) == Some(true));
        let mut queues = self.queues.locked();
        let share = match unused {
            Some(share) => share,
            None => Arc::new(self.open(&mut queues, ThreadSpec::default())?),
        };
        if !self.sink.is_dead() {
            queues.reserved.push_back(share.clone());
        }
        let surplus =
            (queues.reserved.len() > MOST_SPARE_QUEUES).then(|| queues.reserved.pop_front());
        drop((queues, surplus));
        Ok(share)
    }

    /// The queue for calls that are tried again after the death of another process.
    pub(super) fn retry_queue(self: &Arc<Self>, of: Retry) -> Result<Arc<CallQueue>> {
        let mut queues = self.queues.locked();
        if let Some(queue) = queues.retries.get(&of).and_then(Weak::upgrade) {
            return Ok(queue);
        }
        let queue = self.open(&mut queues, ThreadSpec::default())?;
        queues.retries.retain(|_, queue| queue.strong_count() > 0);
        queues.retries.insert(of, Arc::downgrade(&queue));
        Ok(queue)
    }

    pub(super) fn queues(&self) -> Vec<Arc<CallQueue>> {
        self.queues.locked().all.iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether no call is queued or running.
    pub(super) fn is_idle(&self) -> bool {
        self.queues().iter().all(CallQueue::is_idle)
    }
}
