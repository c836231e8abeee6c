//! Mixed calls from eight threads, while sinks are killed and stopped, links are cut and engines fail.
//!
//! Every call must end, with the right value or an error, no function may run more often than it was
//! allowed to, and nothing may be left over. For the long form, and another seed:
//!
//! ```sh
//! OFFLOAD_SOAK_CALLS=1000000 OFFLOAD_SOAK_SEED=7 cargo test --release --test soak -- --nocapture
//! ```

mod pools;
mod saboteur;
mod stage;
mod streams;
mod worker;

use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use fastrand::Rng;
use offload_tests::{Census, Heap, descendants, proc_field, source};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use self::saboteur::Saboteur;
use self::stage::{Stage, Tally};
use self::worker::Worker;

#[global_allocator]
static HEAP: Heap = Heap::new();

const THREADS: usize = 8;
const CALLS_BETWEEN_BLOWS: u64 = 150;
const CALLS_BETWEEN_REPORTS: u64 = 100_000;

/// With no call ending for this long, something hangs.
const PATIENCE: Duration = Duration::from_secs(60);

/// What tables and queues may have grown by, however many calls there were.
const HEAP_SLACK: usize = 64 << 10;

fn shared_memory() -> usize {
    proc_field("/proc/self/status", "RssShmem") as usize * 1024
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |value: String| value.trim().replace(['_', ','], "").parse();
    env::var(name).map_or(Ok(default), parse).unwrap_or_else(|_| panic!("{name} is not a number"))
}

#[test]
fn every_call_ends_and_nothing_is_left_over() {
    let mut scenario = source(warm_up_and_soak);
    let runner =
        format!("CARGO_TARGET_{}_RUNNER", stage::triple().to_uppercase().replace('-', "_"));
    scenario.current_dir(env!("CARGO_MANIFEST_DIR")).env(runner, "sh tests/soak/relay.sh");
    scenario.env_remove("OFFLOAD_ENGINES").env_remove("OFFLOAD_IMAGE");

    // Orphans come to this process, where the scenario can still find them.
    set_child_subreaper(Some(getpid())).unwrap();
    let scenario = scenario.spawn().unwrap().id();
    let mut ended = std::iter::from_fn(|| wait(WaitOptions::empty()).unwrap());
    let (_, status) = ended.find(|(pid, _)| pid.as_raw_pid() as u32 == scenario).unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
}

fn warm_up_and_soak() {
    let (calls, seed) = (setting("OFFLOAD_SOAK_CALLS", 10_000), setting("OFFLOAD_SOAK_SEED", 1));
    println!("seed {seed}");
    // A thread of the runtime that panicked might otherwise go unnoticed.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{:?} {panic}", thread::current().name());
        process::exit(1)
    }));
    let mut random = Rng::with_seed(seed);
    let threads = Census::take().threads;

    // What is made once and kept must exist before the count.
    soak(2_000, &mut random);
    await_quiet(threads);
    let before = (Census::take().descriptors, shared_memory(), HEAP.used());

    let start = Instant::now();
    let (tally, saboteur) = soak(calls, &mut random);
    println!("in {:.1?}: {tally}\n{saboteur}", start.elapsed());
    println!("{}", pools::Runs::totals());
    let (ended, right) = (tally.ended(), tally.right());
    assert!(right > ended / 2 && right < ended, "too many or too few calls failed");
    drop((tally, saboteur));

    await_quiet(threads);
    let after = (Census::take().descriptors, shared_memory(), HEAP.used());
    println!("descriptors, shared bytes and heap bytes: {before:?} before, {after:?} after");
    assert_eq!(after.0, before.0, "descriptors are left over");
    assert_eq!(after.1, before.1, "shared memory is left over");
    assert!(after.2 <= before.2 + HEAP_SLACK, "heap memory is left over");
}

fn soak(calls: u64, random: &mut Rng) -> (Tally, Saboteur) {
    let stage = Stage::new();
    let mut saboteur = Saboteur::new(random.u64(..));
    thread::scope(|scope| {
        let start = |index| {
            let worker = Worker::new(index, random.u64(..), &stage);
            scope.spawn(move || worker.work_until(calls))
        };
        let workers: Vec<_> = (0..THREADS).map(start).collect();
        let (mut seen, mut seen_at, mut struck) = (0, Instant::now(), 0);
        while !workers.iter().all(|worker| worker.is_finished()) {
            let ended = stage.tally.ended();
            if ended / CALLS_BETWEEN_REPORTS > seen / CALLS_BETWEEN_REPORTS {
                println!("so far: {}", stage.tally);
            }
            if ended > seen {
                (seen, seen_at) = (ended, Instant::now());
            } else if seen_at.elapsed() > PATIENCE {
                // A panic would wait for the threads.
                eprintln!("it hangs, after {}\n{saboteur}", stage.tally);
                process::exit(1);
            }
            if ended >= struck + CALLS_BETWEEN_BLOWS {
                struck = ended;
                saboteur.strike();
            } else {
                thread::sleep(Duration::from_millis(1));
            }
        }
    });
    pools::await_health(&stage.service, PATIENCE);
    (stage.end(), saboteur)
}

/// Waits until the sinks, their relays and the threads that served them are gone.
fn await_quiet(threads: usize) {
    let start = Instant::now();
    loop {
        let mut left = descendants(parent_id());
        left.retain(|entry| entry.pid != process::id());
        if left.is_empty() && Census::take().threads == threads {
            return;
        }
        let extra = Census::take().threads - threads;
        assert!(start.elapsed() < PATIENCE, "{extra} threads are left over, and {left:#?}");
        thread::sleep(Duration::from_millis(20));
    }
}
