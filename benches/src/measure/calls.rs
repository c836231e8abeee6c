//! Workloads made of `add(u64, u64)`.

use std::collections::VecDeque;
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{mean_time, median, percentile, repeat_until, samples, time, warm_up};
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

pub const IN_FLIGHT: usize = 1024;
const THREADS: usize = 8;
const SILENCE: Duration = Duration::from_millis(1);
pub const ADDEND: u64 = 7;

pub trait Add: FnMut(u64, u64) -> Result<u64> {}
impl<F: FnMut(u64, u64) -> Result<u64>> Add for F {}

/// Every workload of blocking calls. Each calling thread runs `connect` once.
pub fn blocking<A: Add>(trial: &Trial, connect: impl Fn() -> Result<A> + Sync) -> Result<Figures> {
    let round = trial.round();
    if trial.workload == Workload::Threads {
        return Ok(vec![from_many_threads(round, connect)?]);
    }
    let mut call = checked(connect()?);
    match trial.workload {
        Workload::Call => {
            let mean = mean_time(round, &mut call)?;
            Ok(vec![mean, percentile(samples(round / 2, || time(&mut call))?, 0.99)])
        }
        Workload::Silence => {
            call()?;
            let after_silence = || {
                let start = Instant::now();
                while start.elapsed() < SILENCE {}
                time(&mut call)
            };
            Ok(vec![median(samples(round, after_silence)?)])
        }
        _ => Ok(vec![mean_time(round, call)?]),
    }
}

/// The arguments change with each call, so that a stale reply is a wrong one.
fn checked(mut add: impl Add) -> impl FnMut() -> Result<()> {
    let mut a = 0;
    move || {
        a += 1;
        check_sum(a, add(a, ADDEND)?)
    }
}

#[inline]
pub fn check_sum(a: u64, sum: u64) -> Result<()> {
    ensure!(sum == a + ADDEND, "wrong result: {a} + {ADDEND} gave {sum}");
    Ok(())
}

/// The mean time that a thread waits for a call.
fn from_many_threads<A: Add>(
    round: Duration,
    connect: impl Fn() -> Result<A> + Sync,
) -> Result<f64> {
    let (barrier, start) = (Barrier::new(THREADS), OnceLock::new());
    let caller = || {
        let call = connect().map(checked).and_then(|mut call| {
            warm_up(round, &mut call)?;
            Ok(call)
        });
        barrier.wait();
        let start = *start.get_or_init(Instant::now);
        let mut call = call?;
        let count = repeat_until(start + round, &mut call)?;
        anyhow::Ok((start.elapsed(), count))
    };
    thread::scope(|scope| {
        let (mut waited, mut calls) = (Duration::ZERO, 0);
        for thread in [(); THREADS].map(|()| scope.spawn(caller)) {
            let (elapsed, count) = thread.join().expect("a calling thread panicked")?;
            waited += elapsed;
            calls += count;
        }
        Ok(waited.as_secs_f64() / calls as f64)
    })
}

/// Calls a second, where each step collects the oldest call and submits a new one.
pub fn queue<Handle>(
    trial: &Trial,
    mut submit: impl FnMut(u64, u64) -> Result<Handle>,
    mut collect: impl FnMut(Handle) -> Result<u64>,
) -> Result<Figures> {
    const DEPTH: u64 = IN_FLIGHT as u64;
    let mut handles = (0..DEPTH).map(|a| submit(a, ADDEND)).collect::<Result<VecDeque<_>>>()?;
    let mut oldest = 0;
    // A step turns the whole queue over, so a round cannot merely collect what was done before it.
    let seconds = mean_time(trial.round(), || {
        for _ in 0..IN_FLIGHT {
            let handle = handles.pop_front().expect("the queue stays full");
            check_sum(oldest, collect(handle)?)?;
            handles.push_back(submit(oldest + DEPTH, ADDEND)?);
            oldest += 1;
        }
        Ok(())
    })?;
    (oldest..).zip(handles).try_for_each(|(a, handle)| check_sum(a, collect(handle)?))?;
    Ok(vec![IN_FLIGHT as f64 / seconds])
}

/// From nothing to the first result. `launch` gets that; `stop` is not timed.
pub fn start<Sink>(
    trial: &Trial,
    mut launch: impl FnMut() -> Result<Sink>,
    mut stop: impl FnMut(Sink) -> Result<()>,
) -> Result<Figures> {
    let mut sample = || {
        let start = Instant::now();
        let sink = launch()?;
        let seconds = start.elapsed().as_secs_f64();
        stop(sink)?;
        Ok(seconds)
    };
    sample()?;
    Ok(vec![median(samples(trial.round(), sample)?)])
}

/// One checked call.
pub fn once(add: impl Add) -> Result<()> {
    checked(add)()
}
