//! `CallHandle::kill` and `kill_on_drop`.

use std::thread;

use offload::{ErrorKind, Place};
use offload_tests::{eventually, is_gone, source, succeed, tests};

use crate::support::*;

tests! {
    fn kill_cancels_a_call_that_waits_and_kills_the_process_of_one_that_runs() {
        let (pool, gate, runs) = (pool(1), Gate::new(), Runs::new());
        let first = pool.install(pid);
        let running = wait_at_call(gate).on(&pool).spawn();
        let [waiting, kept] = [0, 1].map(|n| flaky_call(runs, n, 0).on(&pool).spawn());
        gate.expect(1);
        waiting.kill();
        fails(waiting.wait(), ErrorKind::Cancelled, &["flaky"]);
        assert!(!is_gone(first) && pool.stats().restarts == 0);
        running.kill();
        fails(running.wait(), ErrorKind::Cancelled, &["wait_at"]);
        assert_eq!((kept.wait().unwrap(), runs.all()), (1, vec![(1, 1)]));
        eventually(SOON, "it is gone", || is_gone(first));
        gate.open();
    }

    fn outside_a_pool_it_takes_the_other_calls_with_it_unless_it_has_not_started() {
        let (process, gate) = (process(), Gate::new());
        let ended = add_call(1, 1).on(&process).spawn();
        let running = wait_at_call(gate).on(&process).spawn();
        let [sent, last] = [1, 2].map(|n| add_call(n, n).on(&process).spawn());
        gate.expect(1);
        ended.event().wait().unwrap();
        ended.kill();
        sent.kill();
        assert_eq!(thread::scope(|scope| scope.spawn(|| process.install(pid)).join().unwrap()), process.id());
        running.kill();
        assert_eq!(ended.wait().unwrap(), 2);
        fails(sent.wait(), ErrorKind::Cancelled, &[]);
        fails(running.wait(), ErrorKind::Cancelled, &[]);
        fails(last.wait(), ErrorKind::ProcessDied, &["did not run", "wait_at", "a call was killed"]);
        gate.open();
    }

    fn a_kill_that_races_the_end_of_its_call_never_hits_the_next() {
        let pool = pool_of(1).spares(1).build().unwrap();
        for n in 0..60 {
            let [killed, next] = [0, n].map(|n| add_call(n, 1).on(&pool).spawn());
            (0..n * n).for_each(|_| std::hint::spin_loop());
            killed.kill();
            assert!(killed.wait().map_or_else(|error| error.kind() == ErrorKind::Cancelled, |sum| sum == 1));
            assert_eq!(next.wait().unwrap(), n + 1);
        }
    }

    fn kill_on_drop_kills_in_silence_and_spares_a_call_that_has_ended() {
        let (_, stderr) = succeed(&mut source(|| {
            let (gate, first) = (Gate::new(), pid());
            let ended = add_call(1, 1).kill_on_drop().spawn();
            ended.event().wait().unwrap();
            drop(ended);
            assert_eq!(pid(), first);
            let running = wait_at_call(gate).kill_on_drop().spawn();
            gate.expect(1);
            drop(running);
            assert_ne!(pid(), first);
        }));
        assert!(!stderr.contains("offload:"), "{stderr}");
    }

    fn a_pools_kill_on_drop_holds_for_all_but_enqueue() {
        let (pool, stuck, gate, runs) = (pool_of(1).kill_on_drop().build().unwrap(), Gate::new(), Gate::new(), Runs::new());
        let calls = [(); 6].map(|()| wait_at_call(stuck).on(&pool).spawn());
        stuck.expect(1);
        calls.into_iter().rev().for_each(drop);
        drop(wait_at_call(gate).on(&pool).enqueue());
        drop(flaky_call(runs, 0, 0).on(&pool).enqueue());
        gate.expect(1);
        gate.open();
        assert_eq!(pool.install(|| add(1, 1)), 2);
        assert_eq!((stuck.arrivals(), runs.all(), pool.stats().restarts), (1, vec![(0, 1)], 1));
        stuck.open();
    }
}
