//! Pools: many processes behind one place.

use std::fmt;
use std::iter::repeat_n;
use std::sync::Arc;

use super::place::{Destination, Place, Sealed};
use super::process::{Process, ProcessBuilder};
use crate::schedule::place::Target;
use crate::schedule::pool::{self, Recipe};
use crate::{Engine, Error, ErrorKind, Result};

/// More than any machine's process ids allow.
const MOST_PROCESSES: usize = 1 << 16;

/// Processes that each take one call at a time, so that a crash or a hang costs one call. Clones refer
/// to the same pool.
///
/// A process that dies is replaced. One that fails to start three times in a row is given up, which is
/// reported on stderr, and the others carry on. With none left, calls fail.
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
        PoolBuilder { processes: Vec::new(), max_calls: usize::MAX }
    }
}

impl Sealed for Pool {
    fn target(&self) -> Destination {
        Destination(Target::Pool(self.0.clone()))
    }
}

impl Place for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("processes", &self.0.processes()).finish_non_exhaustive()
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
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct PoolBuilder {
    processes: Vec<(ProcessBuilder, usize)>,
    max_calls: usize,
}

impl PoolBuilder {
    /// Adds `count` processes with these settings.
    pub fn add(mut self, process: ProcessBuilder, count: usize) -> Self {
        self.processes.push((process, count));
        self
    }

    /// Replaces each process after so many calls, for code that leaks.
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.max_calls = calls;
        self
    }

    /// Starts the processes side by side, and returns when each has started or failed once.
    ///
    /// # Errors
    /// That of a process, if none starts. [`Misuse`](ErrorKind::Misuse) for no processes, or a
    /// `max_calls` of zero. [`Limit`](ErrorKind::Limit) for more than 65,536 processes.
    pub fn build(self) -> Result<Pool> {
        if self.max_calls == 0 {
            return Err(Error::misuse(
                "with a `max_calls` of zero, no call could run; give it at least 1",
            ));
        }
        let total =
            self.processes.iter().fold(0, |sum: usize, (_, count)| sum.saturating_add(*count));
        if total > MOST_PROCESSES {
            let text =
                format!("a pool cannot have {total} processes; the limit is {MOST_PROCESSES}");
            return Err(Error::new(ErrorKind::Limit, text));
        }
        let recipes = |(process, count): (ProcessBuilder, _)| {
            repeat_n(Recipe::new(process.engine.to_string(), move || process.start()), count)
        };
        let recipes = self.processes.into_iter().flat_map(recipes).collect();
        pool::Pool::start(recipes, self.max_calls as u64).map(Pool)
    }
}
