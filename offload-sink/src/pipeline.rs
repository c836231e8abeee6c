//! The sink's pipeline threads, which every link feeds with requests.

use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex};
use std::{io, thread};

use crate::function::{Incoming, Object, RunFunction, fail};
use crate::process::suspects::Seat;
use crate::process::{cpus, output, overflow};
use crate::sync::Lock;
use crate::wire::message::{Failure, Layout, Message, Status};
use crate::wire::stream::Allocator;
use crate::{mpsc, registry};

/// A main thread's usual stack.
const DEFAULT_STACK: usize = 8 << 20;

/// The memory that must be left beside a new stack, or the thread's first allocation would abort.
const HEADROOM: u64 = 1 << 20;

/// The text of the reply to a call that was withdrawn, and of no other.
pub const WITHDRAWN: &str = "it was cancelled";

/// How to make the thread behind a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadSpec {
    /// The lane's number, which is unique within its process.
    pub lane: u32,
    /// The CPUs that the thread may use. Empty means those of the process.
    pub cpus: Vec<usize>,
    /// The size of its stack, in bytes.
    pub stack_size: Option<u64>,
}

impl ThreadSpec {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(&(self.lane, &self.cpus, self.stack_size))
            .expect("postcard encodes numbers")
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let (lane, cpus, stack_size) = postcard::from_bytes(bytes).map_err(io::Error::other)?;
        Ok(Self { lane, cpus, stack_size })
    }
}

/// Which of a lane's calls can still be withdrawn. Calls are numbered from zero, as they are sent.
#[derive(Default)]
struct Progress {
    /// Every cancellable call before this one has started.
    next: AtomicU64,
    /// Set while `withdrawn` has a call, or is about to get one.
    any_withdrawn: AtomicBool,
    withdrawn: Mutex<HashSet<u64>>,
    /// For each kind of [`Notice`], one more than the number of the latest call that has had it.
    notices: [AtomicU64; 2],
}

/// What the source may tell a call that has started.
#[derive(Clone, Copy)]
pub enum Notice {
    /// Its result is no longer wanted.
    Cancelled,
    /// Other calls wait for its lane.
    LaneWanted,
}

/// Each side writes its own flag before it reads the other's, so they never both miss each other.
impl Progress {
    /// Returns false if the call has been withdrawn.
    #[inline]
    fn start(&self, call: u64) -> bool {
        self.next.store(call + 1, SeqCst);
        !(self.any_withdrawn.load(SeqCst) && self.change(|withdrawn| withdrawn.remove(&call)))
    }

    fn withdraw(&self, call: u64) -> bool {
        self.change(|withdrawn| call >= self.next.load(SeqCst) && withdrawn.insert(call))
    }

    fn withdraw_all(&self, calls: Range<u64>) -> u64 {
        self.change(|withdrawn| {
            let first = calls.start.max(self.next.load(SeqCst));
            withdrawn.extend(first..calls.end);
            first
        })
    }

    #[cold]
    fn change<T>(&self, change: impl FnOnce(&mut HashSet<u64>) -> T) -> T {
        let mut withdrawn = self.withdrawn.locked();
        self.any_withdrawn.store(true, SeqCst);
        let changed = change(&mut withdrawn);
        self.any_withdrawn.store(!withdrawn.is_empty(), SeqCst);
        changed
    }
}

static LANES: LazyLock<Mutex<HashMap<u32, Arc<Progress>>>> = LazyLock::new(Mutex::default);

/// A call can be withdrawn before the sink has heard of its lane, so either may come first.
fn progress_of(lane: u32) -> Arc<Progress> {
    LANES.locked().entry(lane).or_default().clone()
}

/// Runs one lane's calls, in order.
pub struct Runner {
    lane: u32,
    calls: u64,
    progress: Arc<Progress>,
    seat: Seat,
    /// Set if the thread may use none of its CPUs. Every call then fails with it.
    refusal: Option<Failure>,
}

impl Runner {
    /// For a lane that has had no call yet.
    pub fn new(lane: u32) -> Self {
        Self { lane, calls: 0, progress: progress_of(lane), seat: Seat::take(), refusal: None }
    }

    /// Tells the functions that run on this thread which lane they are on.
    pub(crate) fn settle_on_this_thread(&self) {
        LANE.with(|lane| {
            _ = lane.set(ThisLane { number: self.lane, progress: self.progress.clone() })
        });
    }

    /// Runs the lane's next call, leaves its reply in `reply`, and flushes what it printed.
    ///
    /// A link that cannot deliver a request passes the reason instead.
    pub fn run(
        &mut self,
        function: u32,
        cancellable: bool,
        request: Result<Incoming<'_>, Failure>,
        reply: &mut Message<'static>,
    ) -> Status {
        match (self.begin(function, cancellable, reply), request) {
            (Ok(run), Ok(request)) => {
                self.attend(function, reply, |reply| run.call(request, reply))
            }
            (Err(status), _) => status,
            (_, Err(failure)) => fail(reply, &failure),
        }
    }

    /// Like [`run`](Self::run), for a request with no parts, from an executable of this layout.
    /// It stays in registers, where an [`Incoming`] would be copied from frame to frame.
    #[inline(always)]
    pub(crate) fn run_small(
        &mut self,
        function: u32,
        cancellable: bool,
        (misc, objects): (&[u8], &mut [Object]),
        reply: &mut Message<'static>,
    ) -> Status {
        match self.begin(function, cancellable, reply) {
            Ok(run) => self.attend(
                function,
                reply,
                #[inline(always)]
                |reply| {
                    run.call(Incoming { objects, ..Incoming::new(Layout::NATIVE, misc) }, reply)
                },
            ),
            Err(status) => status,
        }
    }

    /// Starts on the next call. If that must not run, it leaves the reason in `reply`.
    #[inline(always)]
    fn begin(
        &mut self,
        function: u32,
        cancellable: bool,
        reply: &mut Message<'static>,
    ) -> Result<RunFunction, Status> {
        CURRENT_CALL.set(self.calls);
        self.calls += 1;
        reply.clear();
        if cancellable {
            if !self.progress.start(self.calls - 1) {
                return Err(fail(reply, &Failure::new(Status::Cancelled, WITHDRAWN)));
            }
            self.seat.start(self.calls - 1);
        }
        match (&self.refusal, registry::functions().get(function as usize)) {
            (None, Some(function)) => Ok(function.run),
            (Some(refusal), _) => Err(fail(reply, refusal)),
            (_, None) => Err(fail(reply, &Failure::new(Status::Encoding, "no such function"))),
        }
    }

    /// Makes a call, flushes what it printed, and times it if that is wanted.
    #[inline(always)]
    fn attend(
        &self,
        function: u32,
        reply: &mut Message<'static>,
        call: impl FnOnce(&mut Message<'static>) -> Status,
    ) -> Status {
        let start = TIMED.load(Relaxed).then(clock);
        let status = output::flushing(
            #[inline(always)]
            || {
                self.seat.during(
                    function,
                    #[inline(always)]
                    || call(reply),
                )
            },
        );
        if let (Some(start), Status::Done) = (start, status) {
            append_times(start, reply);
        }
        status
    }
}

thread_local! {
    static CURRENT_CALL: Cell<u64> = const { Cell::new(0) };
    static LANE: OnceCell<ThisLane> = const { OnceCell::new() };
}

/// The lane that a pipeline's thread serves.
#[derive(Clone)]
pub struct ThisLane {
    /// Its number.
    pub number: u32,
    progress: Arc<Progress>,
}

impl ThisLane {
    /// `None` on any other thread.
    pub fn with<T>(look: impl FnOnce(&Self) -> T) -> Option<T> {
        LANE.try_with(|lane| lane.get().map(look)).ok()?
    }

    /// Whether the running call has had `notice`.
    #[inline]
    pub fn has(&self, notice: Notice) -> bool {
        self.progress.notices[notice as usize].load(Relaxed) == current_call() + 1
    }
}

/// Gives a call a notice, whether it has started or not.
pub fn notify(lane: u32, call: u64, notice: Notice) {
    progress_of(lane).notices[notice as usize].fetch_max(call + 1, Relaxed);
}

/// On a pipeline's thread: the number of the running call in its lane.
#[inline]
pub fn current_call() -> u64 {
    CURRENT_CALL.get()
}

impl Drop for Runner {
    fn drop(&mut self) {
        LANES.locked().remove(&self.lane);
    }
}

static TIMED: AtomicBool = AtomicBool::new(false);

/// From now on, a reply whose status is `Done` ends in the times of its run.
pub fn time_calls() {
    TIMED.store(true, Relaxed);
}

/// Nanoseconds on a clock that the processes of one machine share.
pub fn clock() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[cold]
fn append_times(start: u64, reply: &mut Message<'static>) {
    reply.misc.extend([start, clock()].map(u64::to_le_bytes).as_flattened());
}

/// Splits the misc data of a timed reply into its own length and the times of its run.
pub fn read_times(misc: &[u8]) -> Option<(usize, Range<u64>)> {
    let (rest, end) = misc.split_last_chunk()?;
    let (rest, start) = rest.split_last_chunk()?;
    Some((rest.len(), u64::from_le_bytes(*start)..u64::from_le_bytes(*end)))
}

/// Keeps a cancellable call of an open lane from starting. Returns false if it has started.
pub fn withdraw(lane: u32, call: u64) -> bool {
    progress_of(lane).withdraw(call)
}

/// Likewise for those of `calls` that have not started. Returns the number of the first of them.
pub fn withdraw_all(lane: u32, calls: Range<u64>) -> u64 {
    progress_of(lane).withdraw_all(calls)
}

/// Starts a pipeline thread, which runs `serve`.
///
/// If it cannot, the runner comes back with the reason. The link then tries again for each call, and
/// refuses those for which that fails.
pub fn spawn(
    spec: &ThreadSpec,
    mut runner: Runner,
    serve: impl FnOnce(Runner) + Send + 'static,
) -> Result<(), (Runner, Failure)> {
    let stack_size = spec.stack_size.map_or(DEFAULT_STACK, |n| n.try_into().unwrap_or(usize::MAX));
    let (hand_over, work) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let wait_for_work = move || work.recv().map_or((), |work| work());
    if let Err(failure) = start_thread(format!("pipeline-{}", spec.lane), stack_size, wait_for_work)
    {
        return Err((runner, failure));
    }
    let spec = spec.clone();
    let work = move || {
        let _report = overflow::Report::for_this_thread();
        if let Err(error) = cpus::confine_thread(&spec.cpus) {
            let text = format!(
                "the sink cannot run a pipeline on CPUs {:?}: {error}; name CPUs that it may use",
                spec.cpus
            );
            runner.refusal = Some(Failure::new(Status::Misuse, text));
        }
        runner.settle_on_this_thread();
        serve(runner);
    };
    hand_over.send(Box::new(work)).expect("the thread waits for its work");
    Ok(())
}

/// Fails if no thread with the usual stack can be started now.
pub(crate) fn probe() -> Result<(), Failure> {
    start_thread("probe".into(), DEFAULT_STACK, || ()).map(|thread| drop(thread.join()))
}

fn start_thread(
    name: String,
    stack_size: usize,
    body: impl FnOnce() + Send + 'static,
) -> Result<thread::JoinHandle<()>, Failure> {
    let attempt = || {
        let _headroom = Allocator::default().map(HEADROOM).ok_or(io::ErrorKind::OutOfMemory)?;
        thread::Builder::new().name(name).stack_size(stack_size).spawn(body)
    };
    attempt().map_err(|error| {
        let text = format!(
            "the sink cannot start a thread with a stack of {stack_size} bytes: {error}; \
             use fewer pipelines or a smaller stack, or raise its memory limit or `ulimit -u`"
        );
        Failure::new(Status::Limit, text)
    })
}
