//! Pools.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use offload::{
    Buffer, ErrorKind, Place, Pool, PoolStats, Process, UserEvent, as_completed, offload,
    set_default,
};
use offload_tests::{alone, eventually, is_gone, source, succeed, tests};

use crate::support::*;

/// Read by sinks whose `REFUSE` is `later`.
static REFUSING: AtomicBool = AtomicBool::new(false);

#[offload(source)]
fn refusing() -> bool {
    REFUSING.load(SeqCst)
}

#[offload::on_start]
fn refuse_if_told() -> Result<(), &'static str> {
    let told = std::env::var("REFUSE").is_ok_and(|when| when == "always" || refusing());
    if told { Err("told to refuse") } else { Ok(()) }
}

tests! {
    fn each_process_takes_one_call_at_a_time() {
        let (pool, stuck, gate) = (pool(2), Gate::new(), Gate::new());
        let slow = wait_at_call(stuck).on(&pool).spawn();
        let others: Vec<_> = (0..5).map(|_| wait_at_call(gate).on(&pool).spawn()).collect();
        stuck.expect(1);
        gate.expect(1);
        thread::sleep(A_WHILE);
        assert_eq!(gate.arrivals(), 1);
        gate.open();
        let pids: BTreeSet<_> = others.into_iter().map(|call| call.wait().unwrap()).collect();
        stuck.open();
        assert!(pids.len() == 1 && !pids.contains(&slow.wait().unwrap()));
    }

    fn a_call_that_cannot_run_holds_up_no_other() {
        let (pool, start) = (pool(1), UserEvent::new());
        let blocked = add_call(1, 1).on(&pool).after(&start.event()).spawn();
        assert_eq!(pool.install(|| add(2, 2)), 4);
        start.signal();
        assert_eq!(blocked.wait().unwrap(), 2);
    }

    fn a_crash_or_a_hang_costs_one_call() {
        #[offload]
        fn risky(n: u64) -> u64 {
            match n {
                3 | 11 => crash(),
                7 => hang(),
                _ => {}
            }
            n * n
        }
        let pool = pool(2);
        let limit = |n| if n == 7 { A_WHILE } else { SOON };
        let calls = (0..20).map(|n| risky_call(n).on(&pool).kill_after(limit(n)).spawn());
        let mut results: Vec<_> = as_completed(calls).map(|(n, result)| (n as u64, result.map_err(|e| e.kind()))).collect();
        results.sort_by_key(|(n, _)| *n);
        let expected = |n| match n {
            3 | 11 => Err(ErrorKind::ProcessDied),
            7 => Err(ErrorKind::TimedOut),
            _ => Ok(n * n),
        };
        assert_eq!(results, Vec::from_iter((0..20).map(|n| (n, expected(n)))));
    }

    fn a_process_that_died_while_idle_costs_no_call() {
        let pool = pool(1);
        let first = pool.install(pid);
        offload_tests::send_signal(first, libc::SIGKILL);
        eventually(SOON, "it is gone", || is_gone(first));
        thread::sleep(Duration::from_secs(1));
        assert_ne!(pool.install(pid), first);
    }

    fn max_calls_replaces_processes_and_their_buffers_survive() {
        #[offload]
        fn count(buffer: &mut Buffer<u32>) -> u32 {
            buffer.map_mut()[0] += 1;
            std::process::id()
        }
        let pool = Pool::builder().add(Process::builder(&engine()), 1).max_calls(2).build().unwrap();
        let mut buffer = Buffer::zeroed(1).unwrap();
        let calls = [(); 5].map(|()| count_call(&mut buffer).on(&pool).enqueue());
        let pids = calls.map(|call| call.wait().unwrap());
        assert_eq!(pids.chunk_by(u32::eq).map(<[_]>::len).collect::<Vec<_>>(), [2, 2, 1]);
        drop(pool);
        eventually(SOON, "all end", || pids.into_iter().all(is_gone));
        assert_eq!(buffer.map(), [5]);
    }

    fn a_waiting_call_can_be_cancelled_and_keeps_its_pool_alive() {
        let (pool, gate) = (pool(1), Gate::new());
        let running = wait_at_call(gate).on(&pool).spawn();
        let [cancelled, kept] = [1, 2].map(|n| add_call(n, n).on(&pool).spawn());
        drop(pool);
        gate.expect(1);
        assert!(cancelled.cancel() && !running.cancel());
        gate.open();
        assert_eq!(kept.wait().unwrap(), 4);
        fails(cancelled.wait(), ErrorKind::Cancelled, &["add"]);
    }

    fn plain_calls_of_many_threads_reach_a_default_pool() {
        alone(|| {
            set_default(pool(3)).unwrap();
            let gate = Gate::new();
            let threads: Vec<_> = (0..6).map(|_| thread::spawn(move || wait_at(gate))).collect();
            gate.expect(3);
            gate.open();
            let pids: BTreeSet<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
            assert_eq!(pids.len(), 3);
        });
    }

    fn an_engine_that_keeps_failing_is_set_aside_and_with_none_left_calls_fail() {
        let (_, stderr) = succeed(&mut source(|| {
            let [bad, good] = ["always", "later"].map(|when| Process::builder(&engine()).env("REFUSE", when));
            fails(Pool::builder().add(bad.clone(), 1).build(), ErrorKind::Launch, &["told to refuse"]);
            let pool = Pool::builder().add(bad, 2).add(good, 1).build().unwrap();
            assert_eq!(pool.install(|| add(1, 1)), 2);
            REFUSING.store(true, SeqCst);
            fails(crash_call().on(&pool).run(), ErrorKind::ProcessDied, &[]);
            let waiting = add_call(1, 1).on(&pool).spawn();
            fails(waiting.wait(), ErrorKind::Launch, &["no process left", "told to refuse"]);
            fails(add_call(1, 1).on(&pool).run(), ErrorKind::Launch, &["no process left"]);
        }));
        assert_eq!(stderr.matches("aside").count(), 2, "{stderr}");
    }

    fn a_pool_uses_an_engine_again_once_its_outage_is_over() {
        let (_, stderr) = succeed(&mut source(|| {
            let pool = Pool::builder().add(Process::builder(&engine()).env("REFUSE", "later"), 2).build().unwrap();
            for outage in 1..=2 {
                REFUSING.store(true, SeqCst);
                assert!(pool.broadcast(crash_call).iter().all(Result::is_err));
                fails(add_call(1, 1).on(&pool).run(), ErrorKind::Launch, &["no process left", "told to refuse"]);
                let [error] = &pool.broadcast(pid_call)[..] else { panic!("there is one error") };
                fails(error.clone(), ErrorKind::Launch, &["no process left"]);
                assert_eq!((pool.stats().starting, pool.stats().restarts), (2, 2 * outage));
                REFUSING.store(false, SeqCst);
                eventually(SOON, "both are back", || pool.stats().idle == 2);
                assert_eq!(pool.install(|| add(1, 1)), 2);
            }
        }));
        assert_eq!(stderr.matches("aside until it works again").count(), 2, "{stderr}");
    }

    fn broadcast_runs_once_in_each_process_busy_ones_included() {
        let (pool, gate) = (pool(3), Gate::new());
        let busy = wait_at_call(gate).on(&pool).spawn();
        gate.expect(1);
        let all = thread::scope(|scope| {
            let all = scope.spawn(|| pool.broadcast(|| wait_at_call(gate)));
            gate.expect(3);
            gate.open();
            all.join().unwrap()
        });
        let pids: BTreeSet<_> = all.into_iter().map(Result::unwrap).collect();
        assert!(pids.len() == 3 && pids.contains(&busy.wait().unwrap()) && gate.arrivals() == 4);
        // A plain call in the closure goes to the same process.
        assert!(pool.broadcast(|| add_call(pid().into(), 0).spawn()).into_iter().all(|sum| pids.contains(&(sum.unwrap() as u32))));
    }

    fn added_processes_take_the_calls_that_wait() {
        let (pool, gate) = (pool(1), Gate::new());
        let calls = [(); 3].map(|()| wait_at_call(gate).on(&pool).spawn());
        let refusing = Process::builder(&engine()).env("REFUSE", "always");
        fails(pool.add(refusing, 2), ErrorKind::Launch, &["told to refuse"]);
        fails(pool.add(Process::builder(&engine()), 0), ErrorKind::Misuse, &["at least one"]);
        assert_eq!((pool.stats().starting, pool.stats().queued), (0, 2));
        pool.add(Process::builder(&engine()), 2).unwrap();
        gate.expect(3);
        gate.open();
        assert_eq!(BTreeSet::from(calls.map(|call| call.wait().unwrap())).len(), 3);
    }

    fn prepare_runs_for_each_new_process_before_its_calls() {
        static SETTING: AtomicU32 = AtomicU32::new(0);
        #[offload]
        fn set(value: u32) {
            thread::sleep(Duration::from_millis(20));
            SETTING.store(value, SeqCst);
        }
        #[offload]
        fn setting() -> u32 {
            SETTING.load(SeqCst)
        }
        let next = AtomicU32::new(1);
        let prepare = move || {
            drop(set_call(next.fetch_add(1, SeqCst)).spawn());
            Ok(())
        };
        // The calls of `prepare` do not count.
        let pool = pool_of(2).prepare(prepare).max_calls(1).build().unwrap();
        let settings: BTreeSet<_> = (0..6).map(|_| pool.install(setting)).collect();
        assert!(settings.len() == 6 && !settings.contains(&0), "{settings:?}");
    }

    fn an_error_or_a_panic_in_prepare_is_a_failed_start() {
        fails(pool_of(2).prepare(|| crash_call().run()).build(), ErrorKind::Launch, &["`prepare` failed", "crash"]);
        let panics = || std::panic::resume_unwind(Box::new("no model"));
        fails(pool_of(1).prepare(panics).build(), ErrorKind::Launch, &["`prepare` panicked: no model"]);
    }

    fn a_spare_replaces_a_process_although_no_other_can_start() {
        let (gate, started) = (Gate::new(), AtomicU32::new(0));
        let prepare = move || if started.fetch_add(1, SeqCst) < 2 { Ok(()) } else { wait_at_call(gate).run().map(drop) };
        let pool = pool_of(1).spares(1).prepare(prepare).build().unwrap();
        let first = pool.install(pid);
        assert_eq!((pool.stats().idle, pool.broadcast(pid_call).len()), (1, 1));
        fails(crash_call().on(&pool).run(), ErrorKind::ProcessDied, &[]);
        let second = pool.install(pid);
        gate.expect(1);
        assert_eq!((pool.stats().idle, pool.stats().starting), (1, 1));
        gate.open();
        eventually(SOON, "there is a new spare", || pool.stats().starting == 0);
        assert!(second != first && pool.install(pid) == second && pool.stats().idle == 1);
    }

    fn a_lazy_pool_starts_at_its_first_call_which_gets_its_failure() {
        let runs = Runs::new();
        let pool = pool_of(2).max_queued(0).prepare(move || flaky_call(runs, 0, 0).run().map(drop)).lazy();
        thread::sleep(A_WHILE);
        assert_eq!((runs.all(), pool.stats()), (vec![], PoolStats::default()));
        assert_eq!(pool.install(|| add(1, 2)), 3);
        eventually(SOON, "both start", || pool.stats().idle == 2);
        assert_eq!(pool_of(2).lazy().broadcast(pid_call).len(), 2);

        fails(add_call(1, 2).on(&Pool::builder().lazy()).run(), ErrorKind::Misuse, &["at least one"]);
        let refusing = Pool::builder().add(Process::builder(&engine()).env("REFUSE", "always"), 2).lazy();
        fails(add_call(1, 2).on(&refusing).run(), ErrorKind::Launch, &["told to refuse"]);
        assert!(refusing.map(0..3, |n| add_call(n, n)).all(|sum| sum.unwrap_err().kind() == ErrorKind::Launch));
    }

    fn a_pool_that_could_run_nothing_is_refused() {
        fails(Pool::new(&[], 2), ErrorKind::Misuse, &["at least one"]);
        fails(Pool::new(&[engine()], 0), ErrorKind::Misuse, &["at least one"]);
        fails(Pool::new(&[engine()], usize::MAX), ErrorKind::Limit, &["65536"]);
        fails(Pool::builder().add(Process::builder(&engine()), 1).max_calls(0).build(), ErrorKind::Misuse, &["max_calls"]);
    }

    fn dropping_a_pool_ends_a_process_whose_prepare_hangs() {
        let (tell, outcomes) = mpsc::channel();
        let prepare = move || {
            tell.send(Ok(())).unwrap();
            tell.send(hang_call().run()).unwrap();
            Ok(())
        };
        let pool = pool_of(1).prepare(prepare).lazy();
        let call = add_call(1, 1).on(&pool).spawn();
        outcomes.recv().unwrap().unwrap();
        assert!(call.cancel());
        drop((call, pool));
        fails(outcomes.recv().unwrap(), ErrorKind::ProcessDied, &["hang"]);
    }
}
