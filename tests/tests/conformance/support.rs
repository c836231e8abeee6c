//! Places and functions that several modules use.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use offload::{Engine, Error, ErrorKind, Pipeline, Pool, PoolBuilder, Process, offload};
use serde::{Deserialize, Serialize};

/// Long enough for what should happen at once, on a busy machine under an emulator.
pub const SOON: Duration = Duration::from_secs(30);

/// Long enough for what must not happen to show itself.
pub const A_WHILE: Duration = Duration::from_millis(100);

pub fn engine() -> Engine {
    Engine::all().unwrap().remove(0)
}

pub fn process() -> Process {
    Process::new(&engine()).unwrap()
}

/// The settings of a pool of so many processes.
pub fn pool_of(processes: usize) -> PoolBuilder {
    Pool::builder().add(Process::builder(&engine()), processes)
}

pub fn pool(processes: usize) -> Pool {
    pool_of(processes).build().unwrap()
}

pub fn pipelines<const N: usize>(process: &Process) -> [Pipeline; N] {
    std::array::from_fn(|_| Pipeline::new(process).unwrap())
}

/// Asserts that `result` is an error of this kind, whose text has all of `words`.
#[track_caller]
pub fn fails<T: Debug>(result: offload::Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    error
}

#[offload]
pub fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
pub fn pid() -> u32 {
    std::process::id()
}

/// The process and the thread.
#[offload]
pub fn whereabouts() -> (u32, String) {
    (std::process::id(), format!("{:?}", std::thread::current().id()))
}

#[offload]
pub fn boom() {
    panic!("boom");
}

#[offload]
pub fn crash() {
    offload_tests::die_of(libc::SIGSEGV);
}

#[offload]
pub fn hang() {
    loop {
        std::thread::park();
    }
}

/// Holds calls in the middle of their run, in any process, until the test opens it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gate(usize);

/// For each gate, how many calls have reached it and whether it is open.
static GATES: Mutex<BTreeMap<usize, (usize, bool)>> = Mutex::new(BTreeMap::new());
static CHANGED: Condvar = Condvar::new();

impl Gate {
    pub fn new() -> Self {
        let mut gates = GATES.lock().unwrap();
        let id = gates.len();
        gates.insert(id, (0, false));
        Self(id)
    }

    pub fn open(self) {
        GATES.lock().unwrap().get_mut(&self.0).unwrap().1 = true;
        CHANGED.notify_all();
    }

    pub fn arrivals(self) -> usize {
        GATES.lock().unwrap()[&self.0].0
    }

    /// Waits until so many calls have reached the gate.
    pub fn expect(self, calls: usize) {
        drop(CHANGED.wait_while(GATES.lock().unwrap(), |gates| gates[&self.0].0 < calls));
    }

    /// In a sink: waits until the gate is open.
    #[offload(source)]
    pub fn pass(self) {
        let mut gates = GATES.lock().unwrap();
        gates.get_mut(&self.0).unwrap().0 += 1;
        CHANGED.notify_all();
        drop(CHANGED.wait_while(gates, |gates| !gates[&self.0].1));
    }
}

#[offload]
pub fn wait_at(gate: Gate) -> u32 {
    gate.pass();
    std::process::id()
}

/// Counts, in the source, how often a function has run for each number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Runs(usize);

static RUNS: Mutex<Vec<BTreeMap<u64, u32>>> = Mutex::new(Vec::new());

impl Runs {
    pub fn new() -> Self {
        let mut all = RUNS.lock().unwrap();
        all.push(BTreeMap::new());
        Self(all.len() - 1)
    }

    /// In a sink: notes a run, and returns which it is, from one.
    #[offload(source)]
    pub fn note(self, number: u64) -> u32 {
        let mut all = RUNS.lock().unwrap();
        let runs = all[self.0].entry(number).or_default();
        *runs += 1;
        *runs
    }

    /// Each number that has had a run, with their count.
    pub fn all(self) -> Vec<(u64, u32)> {
        RUNS.lock().unwrap()[self.0].clone().into_iter().collect()
    }
}

/// Crashes in its first so many runs for `number`, and then returns that.
#[offload]
pub fn flaky(runs: Runs, number: u64, crashes: u32) -> u64 {
    if runs.note(number) <= crashes {
        crash();
    }
    number
}
