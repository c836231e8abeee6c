//! Pools over a long link, and after a crash. The floor of each is offload without the feature.

use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use offload::{Engine, ErrorKind, Pool, Process, offload};
use rustix::process::{Signal, getpid, kill_process};

use super::add_call;
use super::ways::queued;
use crate::contender::Contender;
use crate::measure::calls::{ADDEND, IN_FLIGHT, check_sum};
use crate::measure::ways::Batch;
use crate::measure::{median, samples, time};
use crate::relay;
use crate::trial::{Figures, Trial};

/// With this signal, no core dump is written.
#[offload]
fn crash() {
    let _ = kill_process(getpid(), Signal::KILL);
    process::abort();
}

/// Calls a second, on two processes behind a relay.
pub fn far_map(trial: &Trial) -> Result<Figures> {
    let cache = tempfile::tempdir()?;
    let engines = Engine::parse_list(&relay::engine(cache.path())?)?;
    if trial.contender == Contender::Floor {
        let both = [Process::new(&engines[0])?, Process::new(&engines[0])?];
        let spawn = |a, _: Option<&_>| add_call(a, ADDEND).on(&both[a as usize % 2]).spawn();
        return rate(trial, queued(2 * IN_FLIGHT, spawn));
    }
    let pool = Pool::new(&engines, 2)?;
    rate(trial, |calls| {
        let sums = pool.map(0..calls, |a| add_call(a, ADDEND));
        (0..).zip(sums).try_for_each(|(a, sum)| check_sum(a, sum?))
    })
}

/// Each batch starts with an empty link, so a map's time includes learning how far ahead to send.
fn rate(trial: &Trial, mut batch: impl Batch) -> Result<Figures> {
    let calls = trial.scaled(10_000, 100);
    batch(calls / 10)?;
    Ok(vec![calls as f64 / median(samples(trial.round(), || time(|| batch(calls)))?)])
}

/// From the making of a call that crashes to the result of the next.
pub fn recovery(trial: &Trial) -> Result<Figures> {
    let spares = usize::from(trial.contender != Contender::Floor);
    let pool = Pool::builder().add(Process::builder(&Engine::local()), 1).spares(spares).build()?;
    let add = |a| check_sum(a, add_call(a, ADDEND).on(&pool).run()?);
    let sample = || {
        while pool.stats().starting > 0 {
            thread::sleep(Duration::from_millis(1));
        }
        add(1)?;
        time(|| {
            let crashed = crash_call().on(&pool).run().map_err(|error| error.kind());
            ensure!(crashed == Err(ErrorKind::ProcessDied), "a crash gave {crashed:?}");
            add(2)
        })
    };
    Ok(vec![median(samples(trial.round(), sample)?)])
}
