//! `Call::retries`.

use offload::{Buffer, ErrorKind, Place, Resident, Shared, UserEvent, offload};
use offload_tests::{alone, tests};

use crate::support::*;

tests! {
    fn a_call_is_made_again_only_so_often() {
        let (pool, runs) = (pool(1), Runs::new());
        assert_eq!(flaky_call(runs, 0, 2).on(&pool).retries(2).run().unwrap(), 0);
        fails(flaky_call(runs, 1, 9).on(&pool).retries(2).run(), ErrorKind::ProcessDied, &["flaky"]);
        fails(flaky_call(runs, 2, 1).on(&pool).run(), ErrorKind::ProcessDied, &["flaky"]);
        // Nothing replaces this one.
        fails(flaky_call(runs, 3, 1).on(&process()).retries(2).run(), ErrorKind::ProcessDied, &["flaky"]);
        assert_eq!(runs.all(), [(0, 3), (1, 3), (2, 1), (3, 1)]);
    }

    fn nothing_but_a_death_is_retried() {
        #[offload]
        fn fail(runs: Runs, how: u64, gate: Gate) -> Result<(), String> {
            runs.note(how);
            match how {
                0 => return Err("no".into()),
                1 => std::panic::resume_unwind(Box::new(())),
                _ => gate.pass(),
            }
            Ok(())
        }
        let (pool, runs, gate) = (pool(1), Runs::new(), Gate::new());
        let call = |how| fail_call(runs, how, gate).on(&pool).retries(3);
        assert_eq!(call(0).run().unwrap(), Err("no".into()));
        fails(call(1).run(), ErrorKind::Panicked, &[]);
        let killed = call(2).spawn();
        gate.expect(1);
        killed.kill();
        fails(killed.wait(), ErrorKind::Cancelled, &[]);
        assert_eq!(runs.all(), [(0, 1), (1, 1), (2, 1)]);
        fails(hang_call().on(&pool).retries(u32::MAX).kill_after(A_WHILE).run(), ErrorKind::TimedOut, &[]);
        assert_eq!(pool.stats().restarts, 2);
        gate.open();
    }

    fn a_retry_gets_all_that_the_first_try_did() {
        #[offload]
        fn total(runs: Runs, large: &[u64], (shared, word): (Shared<u64>, &str), read: &Buffer<u64>, sums: &mut [u64]) {
            let total = large.iter().sum::<u64>() + *shared + word.len() as u64 + read.map()[0];
            sums.iter_mut().for_each(|sum| *sum += total);
            flaky(runs, 0, 2);
        }
        let (pool, runs, mut sums) = (pool(2), Runs::new(), vec![1; 50_000]);
        let (shared, buffer) = (Shared::new(20).unwrap(), Buffer::from_slice(&[300]).unwrap());
        total_call(runs, &vec![1; 100_000], (shared, "four"), &buffer, &mut sums).on(&pool).retries(2).run().unwrap();
        assert!(sums.iter().all(|&sum| sum == 100_325) && runs.all() == [(0, 3)]);
    }

    fn a_call_that_writes_a_buffer_or_takes_a_resident_is_never_retried() {
        #[offload]
        fn write(runs: Runs, _: &mut Buffer<u8>) {
            flaky(runs, 0, 1);
        }
        #[offload]
        fn make() -> Resident<u8> {
            Resident::new(0)
        }
        #[offload]
        fn read(runs: Runs, _: &Resident<u8>) {
            flaky(runs, 1, 1);
        }
        let (pool, runs, mut buffer) = (pool(1), Runs::new(), Buffer::zeroed(1).unwrap());
        fails(write_call(runs, &mut buffer).on(&pool).retries(3).run(), ErrorKind::ProcessDied, &[]);
        fails(read_call(runs, &pool.install(make)).on(&pool).retries(3).run(), ErrorKind::ProcessDied, &[]);
        assert_eq!(runs.all(), [(0, 1), (1, 1)]);
    }

    fn nor_is_one_that_takes_a_callback_or_returns_an_iterator() {
        #[offload]
        fn call_back(runs: Runs, callback: impl Fn()) {
            callback();
            flaky(runs, 0, 1);
        }
        #[offload]
        fn count(runs: Runs) -> impl Iterator<Item = u64> {
            0..flaky(runs, 1, 1)
        }
        let (pool, runs) = (pool(1), Runs::new());
        fails(call_back_call(runs, || ()).on(&pool).retries(3).run(), ErrorKind::ProcessDied, &[]);
        fails(count_call(runs).on(&pool).retries(3).run(), ErrorKind::ProcessDied, &[]);
        assert_eq!(runs.all(), [(0, 1), (1, 1)]);
    }

    fn in_a_map_only_the_call_that_crashed_runs_again() {
        let (pool, runs, crashes) = (pool(2), Runs::new(), |n| u32::from(n % 150 == 149));
        let results = pool.map(0..600, |n| flaky_call(runs, n, crashes(n)).retries(1));
        assert!(results.map(Result::unwrap).eq(0..600));
        assert_eq!(runs.all(), Vec::from_iter((0..600).map(|n| (n, 1 + crashes(n)))));
    }

    fn the_default_process_retries_too_also_the_calls_that_waited() {
        alone(|| {
            let (runs, start, later) = (Runs::new(), UserEvent::new(), UserEvent::new());
            let first = flaky_call(runs, 0, 1).retries(1).after(&start.event()).spawn();
            let behind = flaky_call(runs, 1, 0).retries(1).spawn();
            let lost = flaky_call(runs, 2, 0).spawn();
            let blocked = flaky_call(runs, 3, 0).retries(1).after(&later.event()).spawn();
            start.signal();
            assert_eq!([first, behind].map(|call| call.wait().unwrap()), [0, 1]);
            fails(lost.wait(), ErrorKind::ProcessDied, &["did not run"]);
            later.signal();
            assert_eq!(blocked.wait().unwrap(), 3);
            assert_eq!(flaky_call(runs, 4, 3).retries(3).run().unwrap(), 4);
            assert_eq!(runs.all(), [(0, 2), (1, 1), (3, 1), (4, 4)]);
        });
    }
}
