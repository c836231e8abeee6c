//! Ten times the usual size. Each test runs at a tenth of its size and then in full, and checks its
//! results and that the source's memory grows in proportion. To see the times:
//!
//! ```sh
//! cargo test --release --test scale -- --ignored --nocapture --test-threads=1
//! ```

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use offload::{Buffer, CallHandle, Engine, ErrorKind, Event, Pipeline, Pool, Process, UserEvent};
use offload::{as_completed, offload};
use offload_tests::{Census, Heap, descendants, eventually, proc_field, source, succeed, tests};

#[global_allocator]
static HEAP: Heap = Heap::new();

/// The threads that serve no one sink: workers and the timer.
const SHARED_THREADS: usize = 10;
const THREADS_PER_SINK: usize = 4;

#[offload]
fn triple(x: usize) -> usize {
    3 * x
}

#[offload]
fn fail() -> usize {
    panic::resume_unwind(Box::new("the head fails"))
}

#[offload]
fn add_one(numbers: &mut Buffer<u64>) {
    numbers.map_mut().iter_mut().for_each(|number| *number += 1);
}

#[offload]
fn whereabouts() -> (u32, String) {
    (process::id(), format!("{:?}", thread::current().id()))
}

fn shared_memory() -> usize {
    proc_field("/proc/self/status", "RssShmem") as usize * 1024
}

fn new_process() -> Process {
    Process::new(&Engine::all().unwrap()[0]).unwrap()
}

/// In a source of its own, `work` may take so many bytes of heap for each item.
fn at_scale(full: usize, bytes_each: usize, work: impl Fn(usize)) {
    let (figures, _) = succeed(&mut source(|| {
        let measure = |size: usize| {
            let start = Instant::now();
            let peak = HEAP.peak_of(|| work(size));
            println!("  {size:>7}: {:>8.1?}, {} bytes each", start.elapsed(), peak / size);
            peak
        };
        let (tenth, whole) = (measure(full / 10), measure(full));
        // A vector that doubles may be half empty at one size, and full at the other.
        assert!(whole <= 20 * tenth, "memory grows faster than the size");
        assert!(whole <= full * bytes_each, "each takes more than {bytes_each} bytes");
    }));
    figures.lines().filter(|line| line.ends_with("bytes each")).for_each(|line| print!("\n{line}"));
    println!();
}

/// Calls that are all queued at once, since the first is held until the last is in line.
fn queue_calls(count: usize) -> Vec<CallHandle<'static, usize>> {
    let (process, gate) = (new_process(), UserEvent::new());
    let head = triple_call(0).on(&process).after(&gate.event()).spawn();
    let rest = (1..count).map(|x| triple_call(x).on(&process).spawn());
    let calls = [head].into_iter().chain(rest).collect();
    gate.signal();
    calls
}

/// Runs `work`, which returns the handles of so many sinks while they are still alive.
fn with_few_threads<T>(sinks: usize, work: impl FnOnce() -> T) -> T {
    let before = Census::take().threads;
    let alive = work();
    let most = before + SHARED_THREADS + THREADS_PER_SINK * sinks;
    // Threads that only start a sink or move data end by themselves.
    let what = format!("{} threads fall to {most}", Census::take().threads);
    eventually(Duration::from_secs(10), &what, || Census::take().threads <= most);
    alive
}

tests! {
    #[ignore = "slow"]
    fn a_million_queued_calls() {
        at_scale(1_000_000, 1024, |count| {
            for (x, call) in queue_calls(count).into_iter().enumerate() {
                assert_eq!(call.wait().unwrap(), 3 * x);
            }
        });
    }

    #[ignore = "slow"]
    fn a_million_calls_through_as_completed() {
        at_scale(1_000_000, 1024, |count| {
            let mut seen = vec![false; count];
            for (x, result) in as_completed(queue_calls(count)) {
                assert_eq!((result.unwrap(), seen[x]), (3 * x, false));
                seen[x] = true;
            }
            assert!(!seen.contains(&false));
        });
    }

    #[ignore = "slow"]
    fn a_chain_of_a_million_calls_fails_at_its_head() {
        at_scale(1_000_000, 1024, |count| {
            let (process, gate) = (new_process(), UserEvent::new());
            let pipelines = [(); 2].map(|()| Pipeline::new(&process).unwrap());
            let mut calls = vec![fail_call().on(&process).after(&gate.event()).spawn()];
            for x in 1..count {
                calls.push(triple_call(x).on(&pipelines[x % 2]).after(&calls[x - 1].event()).spawn());
            }
            gate.signal();
            let mut errors = calls.into_iter().map(|call| call.wait().unwrap_err());
            assert_eq!(errors.next().unwrap().kind(), ErrorKind::Panicked);
            for error in errors {
                let text = error.to_string();
                assert_eq!(error.kind(), ErrorKind::Cancelled);
                assert!(text.ends_with("the head fails") && text.len() < 300, "{text}");
            }
            assert_eq!(triple_call(1).on(&pipelines[0]).run().unwrap(), 3);
        });
    }

    #[ignore = "slow"]
    fn ten_thousand_calls_on_parts_and_on_the_whole_in_turn() {
        at_scale(10_000, 2048, |count| {
            let (go, mut buffer) = (UserEvent::new(), Buffer::zeroed(count / 2).unwrap());
            add_one_call(&mut buffer).after(&go.event()).enqueue();
            for at in 0..count / 2 {
                add_one_call(&mut buffer.slice_mut(at..=at)).enqueue();
                add_one_call(&mut buffer).enqueue();
            }
            go.signal();
            assert!(buffer.map().iter().all(|&value| value == count as u64 / 2 + 2));
        });
    }

    #[ignore = "slow"]
    fn ten_thousand_buffers() {
        at_scale(10_000, 4096, |count| {
            let process = new_process();
            let new = |index| Buffer::from_slice(&[index; 100]).unwrap();
            let (descriptors, shared) = (Census::take().descriptors, shared_memory());
            let mut buffers: Vec<_> = (0..count as u64).map(new).collect();
            for buffer in &mut buffers {
                add_one_call(buffer).on(&process).enqueue();
            }
            for (buffer, index) in buffers.iter().zip(0..) {
                assert_eq!(buffer.map(), [index + 1; 100]);
            }
            assert!(Census::take().descriptors < descriptors + 10, "buffers hold descriptors");
            let page = rustix::param::page_size();
            assert!(shared_memory() <= shared + count * page + (1 << 20));
        });
    }

    #[ignore = "slow"]
    fn two_hundred_and_fifty_six_pipelines() {
        at_scale(256, 32 << 10, |count| {
            let _pipelines = with_few_threads(1, || {
                let (process, gate) = (new_process(), UserEvent::new());
                let pipelines: Vec<_> = (0..count).map(|_| Pipeline::new(&process).unwrap()).collect();
                let queue = |pipeline| whereabouts_call().on(pipeline).after(&gate.event()).spawn();
                let calls: Vec<_> = pipelines.iter().map(queue).collect();
                gate.signal();
                Event::wait_all(&calls.iter().map(CallHandle::event).collect::<Vec<_>>()).unwrap();
                let threads: HashSet<_> = calls.into_iter().map(|call| call.wait().unwrap()).collect();
                assert_eq!(threads.len(), count);
                pipelines
            });
        });
    }

    #[ignore = "slow"]
    fn a_hundred_processes() {
        at_scale(100, 2 << 20, |count| {
            let processes = with_few_threads(count, || {
                let processes: Vec<_> = (0..count).map(|_| new_process()).collect();
                let calls = processes.iter().map(|process| whereabouts_call().on(process).spawn());
                for (index, result) in as_completed(calls) {
                    assert_eq!(result.unwrap().0, processes[index].id());
                }
                processes
            });
            for process in processes {
                assert!(process.shutdown(Duration::MAX).unwrap().success());
            }
            assert_eq!(descendants(process::id()), []);
        });
    }

    #[ignore = "slow"]
    fn a_pool_of_a_hundred() {
        at_scale(100, 2 << 20, |count| {
            let _pool = with_few_threads(count, || {
                let pool = Pool::new(&Engine::all().unwrap()[..1], count).unwrap();
                for (x, result) in as_completed((0..100 * count).map(|x| triple_call(x).on(&pool).spawn())) {
                    assert_eq!(result.unwrap(), 3 * x);
                }
                pool
            });
        });
    }
}
