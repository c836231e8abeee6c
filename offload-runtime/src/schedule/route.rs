//! Where a call goes when it names no place: this thread's installed place, or an automatic one.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use offload_sink::process::{Role, role};

use super::automatic::Automatic;
use super::enclosing;
use super::mapping::Mapping;
use super::place::{Route, Target};
use super::process::Process;
use super::queue::CallQueue;
use crate::Result;

/// Where this thread's last call with no place went, and in which generation.
pub(super) struct Cached {
    generation: u64,
    pub(super) route: Route,
}

struct Installed {
    target: Target,
    /// Whether it comes before the place that a function's attribute names.
    overrides: bool,
}

/// The queues that processes have lent to this thread.
struct Borrowed(RefCell<Vec<(Arc<Process>, Arc<CallQueue>)>>);

impl Drop for Borrowed {
    fn drop(&mut self) {
        // The queue may go to another thread now.
        let _ = CACHED.try_with(Cell::take);
        if role() == Role::Source {
            self.0.get_mut().iter().for_each(|(process, queue)| process.take_back(queue));
        }
    }
}

thread_local! {
    static CACHED: Cell<Option<Box<Cached>>> = const { Cell::new(None) };
    static BORROWED: Borrowed = const { Borrowed(RefCell::new(Vec::new())) };
    /// It is empty again by the time that a thread ends, so it needs no destructor, and those of other
    /// thread-locals can use it.
    static INSTALLED: ManuallyDrop<RefCell<Option<Installed>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The route of this thread's calls with no place. It is taken out of the cache, since a waker that runs
/// during a call may spawn calls of its own.
#[inline(always)]
pub(super) fn take_implicit(automatic: &Automatic) -> Result<Box<Cached>> {
    match CACHED.try_with(Cell::take) {
        Ok(Some(cached)) if cached.generation == automatic.generation() => Ok(cached),
        _ => find_implicit(automatic),
    }
}

#[cold]
fn find_implicit(automatic: &Automatic) -> Result<Box<Cached>> {
    let generation = automatic.generation();
    Ok(Box::new(Cached { generation, route: at(&implicit_target(automatic)?)? }))
}

impl Cached {
    #[inline(always)]
    pub(super) fn put_back(self: Box<Self>) {
        let mut spare = Some(self);
        let _ = CACHED.try_with(|cached| spare = cached.replace(spare.take()));
        // Dropping even nothing is a function call.
        if let Some(replaced) = spare {
            drop(replaced);
        }
    }
}

/// Runs `body`, whose calls must find their route afresh. It must not unwind.
#[inline]
pub(super) fn afresh<T>(body: impl FnOnce() -> T) -> T {
    let outer = CACHED.try_with(Cell::take).ok().flatten();
    let result = body();
    let _inner = CACHED.try_with(|cached| cached.replace(outer));
    result
}

/// The place of this thread's calls that name none. It starts a process if need be.
pub(super) fn implicit_target(automatic: &Automatic) -> Result<Target> {
    installed(automatic).map_or_else(|| automatic.start(), Ok)
}

/// The same, unless a process must be started for it.
pub(super) fn running_target(automatic: &Automatic) -> Option<Target> {
    installed(automatic).or_else(|| automatic.running())
}

/// This thread's place, if that comes before `automatic`. A crate's sandbox counts as named by the attribute.
fn installed(automatic: &Automatic) -> Option<Target> {
    let comes_first = |it: &&Installed| it.overrides || !automatic.is_sandbox;
    INSTALLED.with(|installed| {
        installed.borrow().as_ref().filter(comes_first).map(|it| it.target.clone())
    })
}

/// Whether this thread's calls go where it says, whatever place their attribute names.
pub(super) fn overrides_attributes() -> bool {
    INSTALLED.with(|installed| installed.borrow().as_ref().is_some_and(|it| it.overrides))
}

/// Runs `note` on the map whose closure this thread is in, if any.
pub(super) fn with_mapping(note: impl FnOnce(&Mapping)) {
    INSTALLED.with(|installed| {
        if let Some(Installed { target: Target::Map(mapping), .. }) = &*installed.borrow() {
            note(mapping);
        }
    });
}

/// Whether this thread's calls that name no place go to the process that `automatic` starts.
pub(super) fn is_automatic(automatic: &Automatic) -> bool {
    installed(automatic).is_none() && !automatic.is_chosen()
}

/// Where this thread's calls to `target` queue.
pub(super) fn at(target: &Target) -> Result<Route> {
    Ok(match target {
        Target::Pipeline(held) => Route::Queue(held.queue.clone()),
        Target::Process(hold) => Route::Queue(borrow_queue(&hold.0)?),
        Target::Pool(pool) => Route::Pool(pool.0.clone()),
        Target::Map(mapping) => Route::Map(mapping.clone()),
    })
}

fn borrow_queue(process: &Arc<Process>) -> Result<Arc<CallQueue>> {
    let find = |borrowed: &Borrowed| {
        let mut borrowed = borrowed.0.borrow_mut();
        // A call inside a callback gets another, as the first is running the function that waits for it.
        let is_usable = |(lender, queue): &&(Arc<Process>, Arc<CallQueue>)| {
            Arc::ptr_eq(lender, process) && !enclosing::occupies(&queue.sink, queue.lane)
        };
        if let Some((_, queue)) = borrowed.iter().find(is_usable) {
            return Ok(queue.clone());
        }
        borrowed.retain(|(lender, _)| !lender.sink.is_dead());
        process.lend_queue().inspect(|queue| borrowed.push((process.clone(), queue.clone())))
    };
    // A thread that is ending gets a queue that no later thread will.
    BORROWED.try_with(find).unwrap_or_else(|_| process.lend_queue())
}

/// A place for the calls that a closure makes and that name none. Entering it again costs little.
pub(crate) struct Placement {
    installed: Option<Installed>,
    cached: Option<Box<Cached>>,
}

impl Placement {
    /// It comes after the place that a function's attribute names, as `install` does.
    pub(crate) fn installing(target: Target) -> Self {
        Self { installed: Some(Installed { target, overrides: false }), cached: None }
    }

    /// It comes before that, as `Call::on` does.
    pub(crate) fn overriding(target: Target) -> Self {
        Self { installed: Some(Installed { target, overrides: true }), cached: None }
    }

    /// Holds for this thread while `body` runs.
    #[inline]
    pub(crate) fn enter<R>(&mut self, body: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a mut Placement);

        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.swap();
            }
        }

        self.swap();
        let _leave = Leave(self);
        body()
    }

    #[inline]
    fn swap(&mut self) {
        let _ = CACHED.try_with(|cached| self.cached = cached.replace(self.cached.take()));
        INSTALLED.with(|installed| mem::swap(&mut *installed.borrow_mut(), &mut self.installed));
    }
}
