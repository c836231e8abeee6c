//! Work for a pool that has every setting. Each function's runs are counted.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{process, thread};

use offload::ErrorKind::{Cancelled, Limit};
use offload::{Engine, Pool, Process, Resident, Result, offload};
use offload_tests::{TIME_LIMIT, eventually};

use crate::worker::Worker;

const PROCESSES_EACH: usize = 2;

/// Until when `prepare` fails.
static OUTAGE: Mutex<Option<Instant>> = Mutex::new(None);

/// In a sink.
static IS_PREPARED: AtomicBool = AtomicBool::new(false);

pub fn begin_outage(length: Duration) {
    *OUTAGE.lock().unwrap() = Some(Instant::now() + length);
}

#[offload]
fn get_ready(is_down: bool) {
    if is_down {
        process::exit(1);
    }
    IS_PREPARED.store(true, SeqCst);
}

pub fn service(engines: &[Engine]) -> Pool {
    let is_down = || OUTAGE.lock().unwrap().is_some_and(|end| Instant::now() < end);
    let add =
        |pool: offload::PoolBuilder, engine| pool.add(Process::builder(engine), PROCESSES_EACH);
    let pool = engines.iter().fold(Pool::builder(), add).spares(1).max_calls(400).max_queued(64);
    pool.kill_after(TIME_LIMIT)
        .kill_on_drop()
        .prepare(move || get_ready_call(is_down()).run())
        .lazy()
}

/// Waits until the pool has all its processes again, and no call.
pub fn await_health(pool: &Pool, patience: Duration) {
    eventually(patience, "the pool is whole again", || {
        let stats = pool.stats();
        (stats.idle, stats.busy, stats.starting, stats.queued) == (2 * PROCESSES_EACH, 0, 0, 0)
    });
    let pids: Vec<_> = pool.broadcast(|| member_call(0)).into_iter().flatten().collect();
    assert!(!pids.is_empty(), "it works");
}

/// The runs of one piece of work, by the number of the call.
pub struct Runs(u64);

/// A run for a piece of work that is over is not counted.
static RUNS: Mutex<BTreeMap<u64, BTreeMap<u64, u32>>> = Mutex::new(BTreeMap::new());
static COUNTED: AtomicU64 = AtomicU64::new(0);
static REPEATED: AtomicU64 = AtomicU64::new(0);

#[offload(source)]
fn count_run(work: u64, number: u64) -> u32 {
    let mut all = RUNS.lock().unwrap();
    let Some(runs) = all.get_mut(&work) else { return u32::MAX };
    let runs = runs.entry(number).or_default();
    COUNTED.fetch_add(1, SeqCst);
    REPEATED.fetch_add((*runs > 0).into(), SeqCst);
    *runs += 1;
    *runs
}

impl Runs {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let work = NEXT.fetch_add(1, SeqCst);
        RUNS.lock().unwrap().insert(work, BTreeMap::new());
        Self(work)
    }

    fn of(&self, number: u64) -> u32 {
        RUNS.lock().unwrap()[&self.0].get(&number).copied().unwrap_or(0)
    }

    /// Counts the call with this number, which had so many retries.
    #[track_caller]
    fn check(&self, worker: &mut Worker, (number, retries): (u64, u32), result: Result<u64>) {
        let (result, runs) = (worker.note(result, &[Limit]), self.of(number));
        assert!(runs <= 1 + retries, "with {retries} retries, a function ran {runs} times");
        assert!(result.is_none_or(|result| result == number && runs > 0));
    }

    pub fn totals() -> String {
        format!(
            "{} runs counted, of which {} were retries",
            COUNTED.load(SeqCst),
            REPEATED.load(SeqCst)
        )
    }
}

impl Drop for Runs {
    fn drop(&mut self) {
        RUNS.lock().unwrap().remove(&self.0);
    }
}

/// By `luck`, it is slow, or crashes in its first run.
#[offload]
fn counted(work: u64, number: u64, luck: u16) -> u64 {
    assert!(IS_PREPARED.load(SeqCst));
    match (count_run(work, number), luck % 256) {
        (1, 0) => process::exit(1),
        (_, 1..4) => thread::sleep(Duration::from_millis(5)),
        _ => {}
    }
    number
}

#[offload]
fn member(work: u64) -> u64 {
    count_run(work, process::id().into());
    process::id().into()
}

#[offload]
fn settle() -> Resident<u32> {
    Resident::new(process::id())
}

#[offload]
fn visit(home: &Resident<u32>, work: u64, number: u64) -> u64 {
    assert_eq!(*home.get(), process::id());
    counted(work, number, u16::MAX)
}

#[offload]
fn linger(work: u64) {
    count_run(work, 0);
    thread::sleep(Duration::MAX);
}

pub fn one_call(worker: &mut Worker) {
    let (runs, retries, luck) = (Runs::new(), worker.random.u32(..3), worker.random.u16(..32));
    let result = counted_call(runs.0, 0, luck).on(&worker.stage.service).retries(retries).run();
    runs.check(worker, (0, retries), result);
}

/// In either order, and now and then dropped halfway.
pub fn map(worker: &mut Worker) {
    let (runs, retries, calls) = (Runs::new(), worker.random.u32(..2), worker.random.u64(..150));
    let (mut random, wanted) = (worker.random.fork(), worker.random.usize(..400));
    let results = worker
        .stage
        .service
        .map(0..calls, |n| counted_call(runs.0, n, random.u16(..)).retries(retries));
    let results: BTreeMap<_, _> = match worker.random.bool() {
        true => results.enumerate().take(wanted).collect(),
        false => results.unordered().take(wanted).collect(),
    };
    assert_eq!(results.len(), wanted.min(calls as usize));
    results.into_iter().for_each(|(n, result)| runs.check(worker, (n as u64, retries), result));
    assert!((0..calls).all(|n| runs.of(n) <= 1 + retries));
}

pub fn broadcast(worker: &mut Worker) {
    let runs = Runs::new();
    let results = worker.stage.service.broadcast(|| member_call(runs.0));
    assert!((1..=2 * PROCESSES_EACH).contains(&results.len()), "{results:?}");
    for result in results {
        assert!(worker.note(result, &[]).is_none_or(|pid| runs.of(pid) == 1));
    }
}

pub fn resident(worker: &mut Worker) {
    let (runs, made) = (Runs::new(), settle_call().on(&worker.stage.service).run());
    let Some(home) = worker.note(made, &[Limit]) else { return };
    let calls = [0, 1, 2].map(|n| (n, visit_call(&home, runs.0, n).retries(1).spawn()));
    drop(home);
    calls.into_iter().for_each(|(n, call)| runs.check(worker, (n, 0), call.wait()));
}

/// A call that never ends by itself would leave its process busy for good.
pub fn kill(worker: &mut Worker) {
    let runs = Runs::new();
    let call = linger_call(runs.0).on(&worker.stage.service).spawn();
    thread::sleep(Duration::from_micros(worker.random.u64(..500)));
    if worker.random.bool() {
        call.kill();
        assert_eq!(worker.note(call.wait(), &[Cancelled, Limit]), None);
    }
    assert!(runs.of(0) <= 1);
}
