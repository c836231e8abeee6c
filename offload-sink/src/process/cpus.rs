//! CPU affinity.

use std::io;
use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

static AT_START: OnceLock<Option<CpuSet>> = OnceLock::new();

/// Linux keeps affinity by thread, so the process's own is the one from before `main`.
pub(super) fn remember_those_of_the_process() -> Option<&'static CpuSet> {
    AT_START.get_or_init(|| sched_getaffinity(None).ok()).as_ref()
}

/// The CPUs that this process was started with, however its threads were pinned since.
pub fn of_the_process() -> Vec<usize> {
    let Some(set) = remember_those_of_the_process() else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).take(set.count() as usize).collect()
}

/// Confines the calling thread to `cpus`. An empty list changes nothing.
pub fn confine_thread(cpus: &[usize]) -> io::Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}
