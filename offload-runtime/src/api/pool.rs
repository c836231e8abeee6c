//! Pools: many processes behind one place.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::call_handle::CallHandle;
use super::map::{Map, Spawn};
use super::place::{Destination, Place, Sealed};
use super::process::{Process, ProcessBuilder};
use crate::schedule::hold::HeldQueue;
use crate::schedule::intake::Defaults;
use crate::schedule::place::Target;
use crate::schedule::pool::recipe::{Prepare, Recipe};
use crate::schedule::pool::seats::Settings;
use crate::schedule::pool::{self, Census, Order};
use crate::schedule::route::Placement;
use crate::{Engine, Result};

/// Processes that each take one call at a time, so that a crash or a hang costs one call. Clones refer
/// to the same pool.
///
/// A process that dies is replaced. An engine on which none starts is reported on stderr, and tried
/// again until it is back, while the others carry on. With no process left, calls fail.
///
/// ```
/// use offload::{Engine, Pool, offload};
///
/// #[offload]
/// fn risky(n: u32) -> u32 {
///     if n == 2 { std::process::abort() } else { n * 10 }
/// }
///
/// let pool = Pool::new(&Engine::all()?, 2)?;
/// let calls = [1, 2, 3].map(|n| risky_call(n).on(&pool).spawn());
/// assert_eq!(calls.map(|call| call.wait().ok()), [Some(10), None, Some(30)]);
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<pool::Pool>);

impl Pool {
    /// Starts `processes_each` processes on each of `engines`.
    ///
    /// # Errors
    /// As for [`PoolBuilder::build`].
    pub fn new(engines: &[Engine], processes_each: usize) -> Result<Pool> {
        let add =
            |builder: PoolBuilder, engine| builder.add(Process::builder(engine), processes_each);
        engines.iter().fold(Self::builder(), add).build()
    }

    /// For a pool with settings.
    pub fn builder() -> PoolBuilder {
        PoolBuilder {
            processes: Vec::new(),
            spares: 0,
            defaults: Defaults::default(),
            max_calls: usize::MAX,
            max_queued: usize::MAX,
            prepare: None,
        }
    }

    /// Makes a call for each input, and gives the results in order.
    ///
    /// `call` returns a [`Call`](crate::Call), or the [`CallHandle`] of one that borrows from its input. The
    /// calls that it makes go to this pool, as with [`on`](crate::Call::on).
    ///
    /// Inputs are taken only as results are asked for: enough of them to hide a link's round trip, and at
    /// most 32 MiB of arguments and results beyond one call for each process.
    ///
    /// ```
    /// use offload::{Engine, Pool, offload};
    ///
    /// #[offload]
    /// fn square(x: u64) -> u64 {
    ///     x * x
    /// }
    ///
    /// let pool = Pool::new(&[Engine::local()], 2)?;
    /// let squares: offload::Result<Vec<_>> = pool.map(1.., square_call).take(3).collect();
    /// assert_eq!(squares?, [1, 4, 9]);
    /// # Ok::<(), offload::Error>(())
    /// ```
    pub fn map<'out, I: IntoIterator, C: Spawn<'out>, F: FnMut(I::Item) -> C>(
        &self,
        inputs: I,
        call: F,
    ) -> Map<'out, I::IntoIter, F, C::Output> {
        Map::new(self.0.clone(), inputs.into_iter(), call)
    }

    /// Makes a call once in each live process, side by side, and waits for them all.
    ///
    /// `call` is as for [`map`](Self::map). Processes that start later get no call, and nor do spare
    /// ones: for what all need, use [`prepare`](PoolBuilder::prepare). A pool that has no process gives
    /// one error.
    pub fn broadcast<'out, C: Spawn<'out>>(
        &self,
        mut call: impl FnMut() -> C,
    ) -> Vec<Result<C::Output>> {
        let pipelines = match self.0.pipelines() {
            Ok(pipelines) => pipelines,
            Err(error) => return vec![Err(error)],
        };
        let spawn = |held| placement(held).enter(|| call().into_handle());
        let calls: Vec<_> = pipelines.iter().map(spawn).collect();
        calls.into_iter().map(CallHandle::wait).collect()
    }

    /// Starts `count` more processes with these settings, as [`PoolBuilder::build`] does.
    ///
    /// # Errors
    /// As for that. The pool is then as it was.
    pub fn add(&self, process: ProcessBuilder, count: usize) -> Result<()> {
        self.0.add(order(vec![(process, count)], 0))
    }

    /// How the pool is at this moment.
    pub fn stats(&self) -> PoolStats {
        let Census { idle, busy, starting, queued, restarts } = self.0.census();
        PoolStats { idle, busy, starting, queued, restarts }
    }
}

fn placement(held: &Arc<HeldQueue>) -> Placement {
    Placement::overriding(Target::Pipeline(held.clone()))
}

fn order(processes: Vec<(ProcessBuilder, usize)>, spares: usize) -> Order {
    let recipe = |(process, count): (ProcessBuilder, _)| {
        (Recipe::new(process.engine.0.clone(), move || process.start()), count)
    };
    Order { processes: processes.into_iter().map(recipe).collect(), spares }
}

/// What [`Pool::stats`] returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The processes that have no call, spare ones apart.
    pub idle: usize,
    /// Those that have one.
    pub busy: usize,
    /// Those that the pool is trying to start, spare ones included.
    pub starting: usize,
    /// The calls that wait for a process.
    pub queued: usize,
    /// How often a process has had to be replaced, as it died or had reached `max_calls`.
    pub restarts: u64,
}

impl Sealed for Pool {
    fn target(&self) -> Destination {
        Destination(Target::Pool(self.0.clone()))
    }
}

impl Place for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("processes", &self.0.size()).finish_non_exhaustive()
    }
}

/// The settings of a [`Pool`].
///
/// ```
/// use offload::{Engine, Pool, Process};
///
/// let frugal = Process::builder(&Engine::local()).memory_limit(256 << 20);
/// let pool = Pool::builder().add(frugal, 2).max_calls(1000).build()?;
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` or `lazy`"]
pub struct PoolBuilder {
    processes: Vec<(ProcessBuilder, usize)>,
    spares: usize,
    defaults: Defaults,
    max_calls: usize,
    max_queued: usize,
    prepare: Option<Prepare>,
}

// It never runs `prepare` itself, and a pool catches that function's panics.
impl UnwindSafe for PoolBuilder {}
impl RefUnwindSafe for PoolBuilder {}

impl PoolBuilder {
    /// Adds `count` processes with these settings.
    pub fn add(mut self, process: ProcessBuilder, count: usize) -> Self {
        self.processes.push((process, count));
        self
    }

    /// Replaces each process after so many calls, for code that leaks. One that has
    /// [`Resident`](crate::Resident)s serves on until they are gone.
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.max_calls = calls;
        self
    }

    /// Sets the [time limit](crate::Call::kill_after) of the calls that set none.
    pub fn kill_after(mut self, limit: Duration) -> Self {
        self.defaults.kill_after = Some(limit);
        self
    }

    /// Gives every call [`kill_on_drop`](crate::Call::kill_on_drop), but for those of
    /// [`enqueue`](crate::Call::enqueue). A request whose client has hung up then stops.
    pub fn kill_on_drop(mut self) -> Self {
        self.defaults.kill_on_drop = true;
        self
    }

    /// Has a call fail at once with [`Limit`](crate::ErrorKind::Limit) if so many wait for a process already.
    /// The calls of [`Pool::map`], which has a bound of its own, are never refused.
    pub fn max_queued(mut self, calls: usize) -> Self {
        self.max_queued = calls;
        self
    }

    /// Starts so many more processes, which stand by to replace one at once.
    pub fn spares(mut self, count: usize) -> Self {
        self.spares = count;
        self
    }

    /// Runs `f` in the source for each new process, before that takes other calls. The calls that `f` makes
    /// go to that process, as with [`on`](crate::Call::on). An error or a panic is a failed start.
    pub fn prepare(mut self, f: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        self.prepare = Some(Arc::new(move |held| placement(held).enter(&f)));
        self
    }

    /// Starts the processes side by side, and returns when each has started or failed once. If one has
    /// started, it waits for the others no longer than `OFFLOAD_START_TIMEOUT`.
    ///
    /// # Errors
    /// That of a process, if none starts. [`Misuse`](crate::ErrorKind::Misuse) for no processes, or a
    /// `max_calls` of zero. [`Limit`](crate::ErrorKind::Limit) for more than 65,536 processes.
    pub fn build(self) -> Result<Pool> {
        let (pool, order) = self.into_empty_pool();
        pool.0.add(order).map(|()| pool)
    }

    /// A pool that starts its processes at its first call. What `build` would fail with goes to the calls.
    pub fn lazy(self) -> Pool {
        let (pool, order) = self.into_empty_pool();
        pool.0.add_lazily(order);
        pool
    }

    fn into_empty_pool(self) -> (Pool, Order) {
        let Self { processes, spares, defaults, max_calls, max_queued, prepare } = self;
        let settings = Settings { defaults, max_calls: max_calls as u64, max_queued, prepare };
        (Pool(Arc::new(pool::Pool::new(settings))), order(processes, spares))
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder").field("processes", &self.processes).finish_non_exhaustive()
    }
}
