//! The places that all threads share, and the count of what came of their calls.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fmt, process, thread};

use fastrand::Rng;
use offload::{Call, Engine, ErrorKind, Pipeline, Place, Pool, Process, Result, offload};

/// This machine's target, whose `emulate` engine is a stream with no emulator.
pub fn triple() -> String {
    let library = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
    format!("{}-unknown-linux-{library}", env::consts::ARCH)
}

#[offload]
fn ping() {}

#[offload]
fn quit() {
    process::exit(0)
}

pub enum Spot {
    Default,
    Process(Process),
    Pipeline(Pipeline),
    Pool(Pool),
}

impl Spot {
    pub fn take<'a, 'o, R>(&self, call: Call<'a, 'o, R>) -> Call<'a, 'o, R> {
        match self {
            Self::Default => call,
            Self::Process(process) => call.on(process),
            Self::Pipeline(pipeline) => call.on(pipeline),
            Self::Pool(pool) => call.on(pool),
        }
    }

    /// Makes it the place of the plain calls in `calls`.
    pub fn install<R>(&self, calls: impl FnOnce() -> R) -> R {
        match self {
            Self::Default => calls(),
            Self::Process(process) => process.install(calls),
            Self::Pipeline(pipeline) => pipeline.install(calls),
            Self::Pool(pool) => pool.install(calls),
        }
    }
}

pub struct Stage {
    engines: Vec<Engine>,
    /// Each with a pipeline that all threads queue on.
    processes: [Mutex<(Process, Pipeline)>; 4],
    pool: Mutex<Pool>,
    /// A pool with every setting, which must last through all blows.
    pub service: Pool,
    pub tally: Tally,
}

impl Stage {
    pub fn new() -> Self {
        let engines = Engine::parse_list(&format!("local, emulate:{}", triple())).unwrap();
        Self {
            processes: [0, 1, 0, 1].map(|index| Mutex::new(start(&engines[index]).unwrap())),
            pool: Mutex::new(start_pool(&engines).unwrap()),
            service: crate::pools::service(&engines),
            engines,
            tally: Tally::default(),
        }
    }

    pub fn process(&self, random: &mut Rng) -> Process {
        self.processes[random.usize(..self.processes.len())].lock().unwrap().0.clone()
    }

    pub fn spot(&self, random: &mut Rng) -> Spot {
        match random.usize(..10) {
            0 => Spot::Default,
            1..4 => Spot::Pool(self.pool.lock().unwrap().clone()),
            4..7 => Spot::Process(self.process(random)),
            _ => {
                let entry = &self.processes[random.usize(..self.processes.len())];
                Spot::Pipeline(entry.lock().unwrap().1.clone())
            }
        }
    }

    /// Replaces the processes that have died. The default process and the pool see to themselves.
    pub fn mend(&self) {
        for (entry, engine) in self.processes.iter().zip(self.engines.iter().cycle()) {
            let process = entry.lock().unwrap().0.clone();
            if ping_call().on(&process).run().is_err() {
                let mut entry = entry.lock().unwrap();
                if entry.0.id() == process.id()
                    && let Ok(new) = start(engine)
                {
                    *entry = new;
                }
            }
        }
    }

    /// Drops the pool with its calls still running, as the other threads may have some there.
    pub fn replace_pool(&self) {
        if let Ok(pool) = start_pool(&self.engines) {
            *self.pool.lock().unwrap() = pool;
        }
    }

    pub fn end(self) -> Tally {
        let quit = || quit_call().run().unwrap_err().exit_status().is_some_and(|it| it.success());
        // Nothing else ends the default process. The first try may find it dying of a last blow. The
        // default place and a thread keep the rings of their last process until their next call, so the
        // last is always one that has done nothing else, on a thread that ends.
        let ending = thread::spawn(move || {
            while !quit() {}
            assert!(quit());
        });
        ending.join().unwrap();
        self.tally
    }
}

fn start(engine: &Engine) -> Result<(Process, Pipeline)> {
    let process = Process::new(engine)?;
    Pipeline::new(&process).map(|pipeline| (process, pipeline))
}

fn start_pool(engines: &[Engine]) -> Result<Pool> {
    let processes = engines.iter().map(Process::builder);
    processes.fold(Pool::builder(), |pool, process| pool.add(process, 2)).max_calls(500).build()
}

#[derive(Default)]
pub struct Tally {
    ended: AtomicU64,
    errors: Mutex<HashMap<ErrorKind, u64>>,
}

impl Tally {
    pub fn count(&self, error: Option<ErrorKind>) {
        self.ended.fetch_add(1, Relaxed);
        if let Some(kind) = error {
            *self.errors.lock().unwrap().entry(kind).or_default() += 1;
        }
    }

    pub fn ended(&self) -> u64 {
        self.ended.load(Relaxed)
    }

    pub fn right(&self) -> u64 {
        let failed: u64 = self.errors.lock().unwrap().values().sum();
        self.ended() - failed
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (right, errors) = (self.right(), self.errors.lock().unwrap());
        write!(f, "{} calls, {right} right values, errors: {errors:?}", self.ended())
    }
}
