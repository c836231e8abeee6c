//! CPU affinity, which a child inherits from the thread that starts it.

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The first `count` of the CPUs that this thread may use.
pub fn first(count: usize) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<_> =
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(count).collect();
    ensure!(cpus.len() == count, "this workload needs {count} CPUs, and may use {}", cpus.len());
    Ok(cpus)
}

/// Runs `work` with this thread confined to `cpus`.
pub fn confined<T>(cpus: &[usize], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (before, mut set) = (sched_getaffinity(None)?, CpuSet::new());
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set)?;
    let result = work();
    sched_setaffinity(None, &before)?;
    result
}
