//! `Pool::map`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use offload::{Buffer, ErrorKind, Place, Process, Resident, Shared, offload};
use offload_tests::{eventually, source, succeed, tests};

use crate::support::*;

/// After so many quick results, a map sends calls ahead.
const WARM: u64 = 200;

/// Counts its run, and holds `slow` at the gate.
#[offload]
fn step(runs: Runs, number: u64, (slow, gate): (u64, Gate)) -> u64 {
    runs.note(number);
    if number == slow {
        gate.pass();
    }
    number
}

fn once_each(numbers: impl Iterator<Item = u64>) -> Vec<(u64, u32)> {
    numbers.map(|number| (number, 1)).collect()
}

tests! {
    fn results_come_in_order_and_their_number_is_known() {
        let pool = pool(3);
        let mut sums = pool.map(0..5000u32, |n| add_call(n.into(), 7));
        for n in 0..5000 {
            assert_eq!((sums.len(), sums.next().unwrap().unwrap()), (5000 - n, n as u64 + 7));
        }
        assert!(sums.next().is_none() && sums.next().is_none());
        assert_eq!(pool.map([0; 0], |n| add_call(n, n)).count(), 0);

        let mut sums = pool.map(0..5000u32, |n| add_call(n.into(), 7));
        assert_eq!(sums.nth(9).unwrap().unwrap(), 16);
        let rest = sums.unordered();
        assert_eq!(rest.len(), 4990);
        let indices: BTreeSet<_> = rest.inspect(|(n, sum)| assert_eq!(sum.as_ref().ok(), Some(&(*n as u64 + 7)))).map(|(n, _)| n).collect();
        assert!(indices.into_iter().eq(10..5000));
    }

    fn a_closure_may_borrow_spawn_and_make_calls_of_its_own() {
        #[offload]
        fn length(word: &str) -> usize {
            word.len()
        }
        #[offload]
        fn double(numbers: &mut [u32]) {
            numbers.iter_mut().for_each(|number| *number *= 2);
        }
        let (pool, elsewhere) = (pool(2), process());
        let lengths = pool.map((0..500).map(|n| "x".repeat(n * 100)), |word| length_call(&word).spawn());
        assert!(lengths.map(Result::unwrap).eq((0..500).map(|n| n * 100)));

        for len in [3, 5000] {
            let mut numbers = vec![21; 300 * len];
            pool.map(numbers.chunks_mut(len), double_call).for_each(Result::unwrap);
            assert!(numbers.iter().all(|&number| number == 42));
        }

        let members: Vec<u64> = pool.broadcast(pid_call).into_iter().map(|pid| pid.unwrap().into()).collect();
        elsewhere.install(|| {
            let pids = pool.map((0..300).inspect(|_| assert_eq!(pid(), elsewhere.id())), |_| add_call(pid().into(), 0));
            pids.for_each(|inner| assert!(members.contains(&inner.unwrap()) && pid() == elsewhere.id()));
        });
        assert!(pool.map(0..9, |_| pid_call().on(&elsewhere)).all(|pid| pid.unwrap() == elsewhere.id()));
    }

    fn its_calls_may_take_shared_values_and_buffers() {
        #[offload]
        fn look_up(table: &Shared<Vec<u64>>, offsets: Option<&Buffer<u64>>, index: usize) -> u64 {
            table[index] + offsets.map_or(0, |offsets| offsets.map()[0])
        }
        let (pool, offsets) = (pool(2), Buffer::from_slice(&[0]).unwrap());
        let tables = [0, 1, 2].map(|n| Shared::new(vec![n; 300]).unwrap());
        let call = |n: usize| look_up_call(&tables[n / 300], n.is_multiple_of(50).then_some(&offsets), n % 300);
        assert!(pool.map(0..900, call).map(Result::unwrap).eq((0..900).map(|n| n / 300)));
    }

    fn its_calls_may_take_callbacks_and_return_iterators() {
        #[offload]
        fn apply(n: u64, f: impl Fn(u64) -> u64) -> u64 {
            f(n)
        }
        #[offload]
        fn upto(n: u64) -> impl Iterator<Item = u64> {
            0..n
        }
        let pool = pool(2);
        assert!(pool.map(0..100, |n| apply_call(n, |n| n + 1)).map(Result::unwrap).eq(1..101));
        let counts = pool.map(0..100, upto_call).map(|items| items.unwrap().map(Result::unwrap).count());
        assert!(counts.eq(0..100));
    }

    fn inputs_are_taken_lazily_and_memory_is_bounded() {
        #[offload]
        fn resize(_: Vec<u8>, len: usize) -> Vec<u8> {
            vec![1; len]
        }
        let pool = pool(2);
        for (sent, returned) in [(4 << 20, 0), (0, 4 << 20)] {
            let taken = Cell::new(0);
            let inputs = (0..).inspect(|_| taken.set(taken.get() + 1));
            let mut results = pool.map(inputs, |_: u32| resize_call(vec![1; sent], returned));
            assert_eq!(taken.get(), 0);
            for given in 1..=30 {
                assert_eq!(results.next().unwrap().unwrap().len(), returned);
                assert!(taken.get() - given <= 2 + 32 / 4, "{} inputs for {given} results", taken.get());
            }
        }
    }

    fn the_bound_holds_for_calls_that_go_to_a_resident() {
        #[offload]
        fn make() -> Resident<()> {
            Resident::new(())
        }
        #[offload]
        fn store(_: &Resident<()>, _: &[u8]) {}
        let (pool, taken, bytes) = (pool(1), Cell::new(0), vec![1; 16 << 20]);
        let home = pool.install(make);
        let inputs = (0..6).inspect(|_| taken.set(taken.get() + 1));
        for (given, result) in (1..).zip(pool.map(inputs, |_| store_call(&home, &bytes))) {
            assert!(result.is_ok() && taken.get() - given <= 1, "{} inputs for {given} results", taken.get());
        }
    }

    fn no_quick_call_stays_behind_a_slow_one() {
        let (pool, gate, runs) = (pool(2), Gate::new(), Runs::new());
        let mut results = pool.map(0..3 * WARM, |n| step_call(runs, n, (WARM, gate))).unordered();
        let quick: BTreeSet<_> = results.by_ref().take(3 * WARM as usize - 1).map(|(_, n)| n.unwrap()).collect();
        assert!(!quick.contains(&WARM));
        gate.open();
        assert!(results.map(|(index, n)| (index as u64, n.unwrap())).eq([(WARM, WARM)]));
        assert_eq!(runs.all(), once_each(0..3 * WARM));
    }

    fn nor_does_one_whose_result_must_wait_for_its_turn() {
        let (pool, gate, runs) = (pool(2), Gate::new(), Runs::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                eventually(SOON, "all have run", || runs.all().len() == 3 * WARM as usize);
                gate.open();
            });
            assert!(pool.map(0..3 * WARM, |n| step_call(runs, n, (WARM, gate))).map(Result::unwrap).eq(0..3 * WARM));
        });
        assert_eq!(runs.all(), once_each(0..3 * WARM));
    }

    fn a_process_that_is_added_takes_the_calls_that_were_sent_ahead() {
        let (pool, gate, runs) = (pool(1), Gate::new(), Runs::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                gate.expect(1);
                pool.add(Process::builder(&engine()), 1).unwrap();
                eventually(SOON, "all have run", || runs.all().len() == 2 * WARM as usize);
                gate.open();
            });
            assert!(pool.map(0..2 * WARM, |n| step_call(runs, n, (WARM, gate))).map(Result::unwrap).eq(0..2 * WARM));
        });
        assert_eq!(runs.all(), once_each(0..2 * WARM));
    }

    fn a_crash_or_a_hang_costs_one_call_and_nothing_runs_twice() {
        #[offload]
        fn risky(runs: Runs, n: u64) -> u64 {
            runs.note(n);
            match n {
                100 | 101 | 500 => crash(),
                300 => hang(),
                400 => std::panic::resume_unwind(Box::new(())),
                _ => {}
            }
            n
        }
        let expected = |n| match n {
            100 | 101 | 500 => Err(ErrorKind::ProcessDied),
            300 => Err(ErrorKind::TimedOut),
            400 => Err(ErrorKind::Panicked),
            _ => Ok(n),
        };
        for processes in [1, 2] {
            let (pool, runs) = (pool_of(processes).kill_after(SOON).build().unwrap(), Runs::new());
            let call = |n| if n == 300 { risky_call(runs, n).kill_after(Duration::from_secs(1)) } else { risky_call(runs, n) };
            for (n, result) in (0..).zip(pool.map(0..600, call)) {
                assert_eq!(result.as_ref().copied().map_err(|error| error.kind()), expected(n), "{result:?}");
            }
            assert_eq!((runs.all(), pool.stats().restarts), (once_each(0..600), 4));
        }
    }

    fn a_time_limit_counts_from_the_start_of_a_call_that_was_sent_ahead() {
        let (pool, gate, runs) = (pool(1), Gate::new(), Runs::new());
        let limit = |n| if n <= WARM { SOON } else { Duration::from_secs(1) };
        thread::scope(|scope| {
            scope.spawn(|| {
                gate.expect(1);
                thread::sleep(Duration::from_millis(1200));
                gate.open();
            });
            let results = pool.map(0..WARM + 3, |n| step_call(runs, n, (WARM, gate)).kill_after(limit(n)));
            assert!(results.map(Result::unwrap).eq(0..WARM + 3));
        });
    }

    fn dropping_it_cancels_the_rest_in_silence() {
        let (_, stderr) = succeed(&mut source(|| {
            let (pool, gate, runs) = (pool(1), Gate::new(), Runs::new());
            let mut results = pool.map(0.., |n| step_call(runs, n, (WARM, gate)));
            assert_eq!(results.nth(WARM as usize - 1).unwrap().unwrap(), WARM - 1);
            gate.expect(1);
            drop(results);
            gate.open();
            assert_eq!(pool.install(|| add(1, 1)), 2);
            assert_eq!((runs.all(), pool.stats().restarts), (once_each(0..=WARM), 0));
        }));
        assert!(!stderr.contains("offload:"), "{stderr}");
    }

    fn with_kill_on_drop_it_also_kills_the_call_that_runs() {
        let (pool, gate, runs) = (pool_of(1).kill_on_drop().build().unwrap(), Gate::new(), Runs::new());
        let mut results = pool.map(0.., |n| step_call(runs, n, (WARM, gate)));
        results.nth(WARM as usize - 1).unwrap().unwrap();
        gate.expect(1);
        drop(results);
        assert_eq!(pool.install(|| add(1, 1)), 2);
        assert_eq!((runs.all(), pool.stats().restarts), (once_each(0..=WARM), 1));
        gate.open();
    }

    fn it_keeps_max_calls_and_is_not_refused_by_max_queued() {
        let pool = pool_of(1).max_calls(100).max_queued(0).build().unwrap();
        let pids: Vec<_> = pool.map(0..350, |_| pid_call()).map(Result::unwrap).collect();
        assert_eq!(pids.chunk_by(u32::eq).map(<[_]>::len).collect::<Vec<_>>(), [100, 100, 100, 50]);
    }

    fn maps_and_other_calls_share_a_pool() {
        let pool = pool(2);
        thread::scope(|scope| {
            scope.spawn(|| (0..200).for_each(|n| assert_eq!(pool.install(|| add(n, 1)), n + 1)));
            let [first, second] = [1, 2].map(|addend| pool.map(0..3000, move |n| add_call(n, addend)));
            assert!(first.zip(second).map(|(a, b)| a.unwrap() + b.unwrap()).eq((0..3000).map(|n| 2 * n + 3)));
        });
    }

    fn one_that_is_dropped_kills_no_call_of_another() {
        #[offload]
        fn nap(micros: u64) -> u64 {
            thread::sleep(Duration::from_micros(micros));
            micros
        }
        let pool = pool_of(1).kill_on_drop().build().unwrap();
        thread::scope(|scope| {
            let dropper = scope.spawn(|| (5..15).for_each(|count| {
                assert!(pool.map(0.., |n| nap_call(n % 300)).take(count).all(|result| result.is_ok()));
            }));
            let inputs = (0..).take_while(|_| !dropper.is_finished());
            for (n, result) in (0..).zip(pool.map(inputs, |n| nap_call(n % 300))) {
                assert_eq!(result.unwrap(), n % 300);
            }
        });
    }

    fn the_bound_holds_for_objects_that_are_made_for_its_calls() {
        #[offload]
        fn len(shared: &Shared<Vec<u8>>, _: Option<&Buffer<u8>>) -> usize {
            shared.len()
        }
        let (pool, small) = (pool(1), Buffer::zeroed(1).unwrap());
        // Calls that cannot be sent ahead are hardly made ahead, as they may hold files.
        for (size, buffer) in [(16 << 20, None), (1, Some(&small))] {
            let taken = Cell::new(0);
            let inputs = (0..8).inspect(|_| taken.set(taken.get() + 1));
            let results = pool.map(inputs, |_| len_call(&Shared::new(vec![1; size]).unwrap(), buffer).spawn());
            for (given, result) in (1..).zip(results) {
                assert!(result.unwrap() == size && taken.get() - given <= 2, "{} for {given}", taken.get());
            }
        }
    }
}
