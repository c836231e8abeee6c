//! `async fn`, under more than one executor.

use std::future::poll_fn;
use std::sync::mpsc;
use std::task::Poll;
use std::time::Duration;
use std::{fs, io, process, thread};

use offload::{ErrorKind, Pod, UserEvent, is_sink, offload};
use offload_tests::{alone, tests};
use pollster::block_on;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};

#[offload]
async fn double(n: u64) -> u64 {
    assert!(is_sink());
    2 * n
}

#[derive(Serialize, Deserialize)]
struct Log(Vec<String>);

trait Length {
    async fn length(&self) -> (usize, bool);
}

impl Log {
    #[offload]
    async fn add(&mut self, line: &str, (times,): (usize,)) -> bool {
        self.0.push(line.repeat(times));
        is_sink()
    }
}

#[offload]
impl Length for Log {
    async fn length(&self) -> (usize, bool) {
        (self.0.len(), is_sink())
    }
}

tests! {
    fn functions_methods_and_generics_may_be_async() {
        #[offload]
        async fn swap<T: Serialize + DeserializeOwned>(new: T, place: &mut T) -> (T, bool) {
            (std::mem::replace(place, new), is_sink())
        }

        let (mut log, mut letter) = (Log(vec![]), 'a');
        block_on(async {
            assert_eq!(double(4).await, 8);
            assert!(log.add("ab", (2,)).await);
            assert_eq!(log.length().await, (1, true));
            assert_eq!(swap('b', &mut letter).await, ('a', true));
        });
        assert_eq!((log.0, letter), (vec!["abab".to_owned()], 'b'));
    }

    fn a_sibling_can_be_run_or_awaited() {
        assert_eq!(double_call(1).run().unwrap(), 2);
        assert_eq!(block_on(async { double_call(2).await }).unwrap(), 4);
    }

    fn large_slices_are_written_back() {
        #[offload]
        async fn copy(from: &[u32], to: &mut [u32]) {
            to.copy_from_slice(from);
        }

        let (from, mut to) = (vec![7; 100_000], vec![0; 100_000]);
        block_on(copy(&from, &mut to));
        assert!(to == from);
    }

    fn a_stub_can_be_spawned_with_its_borrows() {
        #[offload]
        async fn append<T: Pod>(from: &[T], to: &mut Vec<T>, note: Option<&str>, log: &mut Log) {
            to.extend(from);
            log.0.extend(note.map(str::to_owned));
        }

        let runtime = Builder::new_current_thread().build().unwrap();
        let task = runtime.spawn(async {
            let (mut to, mut log) = (vec![1u8], Log(vec![]));
            append(&[2], &mut to, Some("note"), &mut log).await;
            log.add("line", (1,)).await;
            (to, log.0.concat())
        });
        assert_eq!(runtime.block_on(task).unwrap(), (vec![1, 2], "noteline".to_owned()));
    }

    fn a_body_may_await_and_be_woken_from_another_thread() {
        #[offload]
        async fn patient(n: u64) -> u64 {
            let mut polls = 0;
            poll_fn(|context| {
                polls += 1;
                if polls == 3 {
                    return Poll::Ready(());
                }
                // Blocking here after the wake must not lose it.
                let (waker, (done, wait)) = (context.waker().clone(), mpsc::channel());
                thread::spawn(move || {
                    waker.wake();
                    thread::sleep(Duration::from_millis(5));
                    done.send(())
                });
                wait.recv().unwrap();
                Poll::Pending
            })
            .await;
            double(n).await + polls
        }

        assert_eq!(block_on(patient(10)), 23);
    }

    fn awaiting_does_not_block_the_executor() {
        #[offload]
        async fn signal_then_wait(started: UserEvent) -> bool {
            started.signal();
            loop {
                if released() {
                    return true;
                }
                thread::sleep(Duration::from_millis(2));
            }
        }

        static RELEASED: std::sync::OnceLock<()> = std::sync::OnceLock::new();

        #[offload(source)]
        fn released() -> bool {
            RELEASED.get().is_some()
        }

        // One thread runs both tasks, and the call ends only after the other task has run.
        Builder::new_current_thread().build().unwrap().block_on(async {
            let started = UserEvent::new();
            let event = started.event();
            let call = tokio::spawn(signal_then_wait(started));
            event.await.unwrap();
            yield_now().await;
            assert!(!call.is_finished());
            RELEASED.set(()).unwrap();
            assert!(call.await.unwrap());
        });
    }

    fn ten_thousand_awaits_use_few_threads() {
        #[offload]
        async fn sink_threads() -> usize {
            threads()
        }

        fn threads() -> usize {
            fs::read_dir("/proc/self/task").unwrap().count()
        }

        alone(|| {
            let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
            runtime.block_on(async {
                let mut calls: JoinSet<_> =
                    (0..10_000).map(|n| async move { (n, double(n).await) }).collect();
                let (mut ended, mut most) = (0, 0);
                while let Some((n, doubled)) = calls.join_next().await.transpose().unwrap() {
                    assert_eq!(doubled, 2 * n);
                    if ended % 500 == 0 {
                        most = most.max(threads());
                    }
                    ended += 1;
                }
                let bound = 16 + 2 * thread::available_parallelism().unwrap().get();
                let in_sink = sink_threads().await;
                // In the source, COI takes two threads for each of the eight shared pipelines, and six
                // for the process and the runtime's own pipelines.
                let on_coi = offload::Engine::all().unwrap()[0].to_string().starts_with("coi");
                let most = most.saturating_sub(if on_coi { 2 * 8 + 6 } else { 0 });
                assert!(ended == 10_000 && most <= bound && in_sink <= bound, "{most}, {in_sink}");
            });
        });
    }

    fn failures_reach_the_awaiting_task() {
        #[offload]
        async fn bad() {
            panic!("bad")
        }

        #[offload]
        async fn quit() -> io::Result<()> {
            process::exit(1)
        }

        alone(|| {
            let panic = std::panic::catch_unwind(|| block_on(bad())).unwrap_err();
            assert_eq!(panic.downcast_ref::<String>().unwrap(), "bad");
            let error: offload::Error = block_on(quit()).unwrap_err().downcast().unwrap();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
            assert_eq!(block_on(double(3)), 6);
        });
    }
}
