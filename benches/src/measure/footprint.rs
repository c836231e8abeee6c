//! What a sink costs besides time: `idle` and `memory`, read from `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result};

use super::calls::{self, Add};
use super::data::Payload;
use crate::trial::{Figures, Trial};

/// offload trims its arena after one to two quiet seconds.
const QUIET: Duration = Duration::from_secs(3);

/// The share of a core and the private memory that the process `sink` uses between two calls.
pub fn idle(trial: &Trial, sink: u32, mut add: impl Add) -> Result<Figures> {
    calls::once(&mut add)?;
    thread::sleep(Duration::from_millis(50));
    let (start, before) = (Instant::now(), run_times(sink)?);
    thread::sleep(Duration::from_millis(trial.scaled(2500, 100)));
    let since = |(thread, now): (OsString, u64)| now - before.get(&thread).unwrap_or(&0);
    let nanoseconds: u64 = run_times(sink)?.into_iter().map(since).sum();
    let share = nanoseconds as f64 / start.elapsed().as_nanos() as f64;
    let private = sum_of_fields(sink, "smaps_rollup", &["Private_Clean:", "Private_Dirty:"])?;
    calls::once(add)?;
    Ok(vec![share, private as f64])
}

/// The memory that a call on a large slice adds, at its peak and once idle, as shares of the slice.
pub fn memory(
    trial: &Trial,
    sink: u32,
    increment: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Figures> {
    let len: usize = trial.scaled(1 << 30, 64 << 20);
    let mut payload = Payload::new(len);
    let before = held(sink)?;
    let peak = peak_held(sink, Duration::from_millis(2), || payload.send(increment))?;
    thread::sleep(QUIET);
    let kept = held(sink)?;
    payload.check()?;
    Ok([peak, kept].map(|bytes| bytes.saturating_sub(before) as f64 / len as f64).into())
}

/// The memory of this process and of `sink`.
pub fn held(sink: u32) -> Result<u64> {
    memory_held(&[process::id(), sink])
}

/// The most that is [`held`] during `work`, of readings that lie `pause` apart.
pub fn peak_held(sink: u32, pause: Duration, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    // This thread works and lives on, so that its pipeline is idle afterwards and not closed.
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let watcher = scope.spawn(move || {
            let mut peak = 0;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(held(sink)?);
            }
            anyhow::Ok(peak.max(held(sink)?))
        });
        work()?;
        drop(working);
        watcher.join().expect("the watching thread panicked")
    })
}

/// The nanoseconds that each thread has spent on a CPU.
fn run_times(pid: u32) -> Result<HashMap<OsString, u64>> {
    let mut times = HashMap::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?;
        let text = fs::read_to_string(thread.path().join("schedstat"))?;
        let first = text.split_whitespace().next().context("schedstat is empty")?;
        times.insert(thread.file_name(), first.parse()?);
    }
    Ok(times)
}

/// Anonymous memory, page tables, and each `memfd` once.
///
/// PSS would miss the pages of a `memfd` that were unmapped but never freed.
fn memory_held(pids: &[u32]) -> Result<u64> {
    let (mut private, mut files) = (0, HashMap::new());
    for &pid in pids {
        private += sum_of_fields(pid, "status", &["RssAnon:", "VmPTE:"])?;
        for descriptor in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let path = descriptor?.path();
            if fs::read_link(&path).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"))
                && let Ok(file) = fs::metadata(&path)
            {
                files.insert(file.ino(), file.blocks() * 512);
            }
        }
    }
    Ok(private + files.values().sum::<u64>())
}

/// In bytes, from lines such as `RssAnon:  12 kB`.
fn sum_of_fields(pid: u32, file: &str, fields: &[&str]) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let bytes = |field: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        let value = value.with_context(|| format!("/proc/{pid}/{file} lacks {field}"))?;
        Ok(value.trim().parse::<u64>()? << 10)
    };
    fields.iter().map(bytes).sum()
}
