//! The settings of a pool that bound what it takes on, and its figures.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use offload::{ErrorKind, Place, Pool, UserEvent, offload};
use offload_tests::{eventually, tests};

use crate::support::*;

/// The processes that are idle and busy, and the calls that wait.
fn load(pool: &Pool) -> [usize; 3] {
    let stats = pool.stats();
    [stats.idle, stats.busy, stats.queued]
}

tests! {
    fn stats_follow_the_calls_and_the_processes() {
        let (pool, gate) = (pool(2), Gate::new());
        assert_eq!(load(&pool), [2, 0, 0]);
        let calls = [(); 5].map(|()| wait_at_call(gate).on(&pool).spawn());
        assert_eq!(load(&pool), [0, 2, 3]);
        assert!(calls[3].cancel());
        assert_eq!(load(&pool), [0, 2, 2]);
        gate.open();
        assert_eq!(calls.map(|call| call.wait().is_ok()), [true, true, true, false, true]);
        assert_eq!((load(&pool), pool.stats().restarts), ([2, 0, 0], 0));
        fails(crash_call().on(&pool).run(), ErrorKind::ProcessDied, &[]);
        assert_eq!(pool.stats().restarts, 1);
        eventually(SOON, "it is replaced", || load(&pool) == [2, 0, 0] && pool.stats().starting == 0);
    }

    fn beyond_max_queued_a_call_fails_at_once() {
        let (pool, gate, later) = (pool_of(1).max_queued(2).build().unwrap(), Gate::new(), UserEvent::new());
        let blocked = add_call(1, 1).on(&pool).after(&later.event()).spawn();
        let calls = [(); 3].map(|()| wait_at_call(gate).on(&pool).spawn());
        fails(add_call(1, 1).on(&pool).run(), ErrorKind::Limit, &["add", "max_queued"]);
        assert!(calls[2].cancel());
        let accepted = add_call(2, 2).on(&pool).spawn();
        fails(add_call(1, 1).on(&pool).run(), ErrorKind::Limit, &[]);
        // A call that has been accepted is not refused later.
        later.signal();
        gate.open();
        assert_eq!([accepted, blocked].map(|call| call.wait().unwrap()), [4, 2]);
    }

    fn a_caller_who_has_its_result_finds_the_process_free() {
        let pool = pool_of(1).max_queued(0).build().unwrap();
        for n in 0..300 {
            let call = add_call(n, 1).on(&pool).spawn();
            assert_eq!(offload::as_completed([call]).next().unwrap().1.unwrap(), n + 1);
        }
        fails(crash_call().on(&pool).spawn().event().wait(), ErrorKind::ProcessDied, &[]);
        assert_eq!(pool.install(|| add(1, 1)), 2);
    }

    fn a_call_inside_a_callback_needs_another_process() {
        #[offload]
        fn apply(f: impl FnOnce() -> bool) -> bool {
            f()
        }
        let (one, two) = (pool(1), pool(2));
        assert!(two.install(|| apply(|| two.map(0..9, |n| add_call(n, n)).all(|sum| sum.is_ok()))));
        let is_refused = |sum| fails(sum, ErrorKind::Misuse, &["no other process"]).exit_status().is_none();
        assert!(one.install(|| apply(|| is_refused(add_call(1, 1).run()) && one.map(0..9, |n| add_call(n, n)).all(is_refused))));

        // Each thread's callback has one of the two processes, and would wait for the other's.
        let both = Barrier::new(2);
        let nest = || two.install(|| apply(|| {
            both.wait();
            let sum = add_call(1, 1).run();
            sum.as_ref().ok() != Some(&2) && is_refused(sum)
        }));
        assert!(thread::scope(|scope| [scope.spawn(nest), scope.spawn(nest)].map(|it| it.join().unwrap())).contains(&true));
    }

    fn a_pools_time_limit_counts_for_each_item_of_an_iterator() {
        #[offload]
        fn slowly() -> impl Iterator<Item = u32> {
            (0..).inspect(|&n| if n < 15 { thread::sleep(A_WHILE) } else { hang() })
        }
        let pool = pool_of(1).kill_after(10 * A_WHILE).build().unwrap();
        let mut items = slowly_call().on(&pool).run().unwrap();
        assert!(items.by_ref().take(15).map(Result::unwrap).eq(0..15));
        fails(items.next().unwrap(), ErrorKind::TimedOut, &[]);
    }

    fn a_pools_time_limit_is_for_the_calls_that_set_none() {
        #[offload]
        fn nap(time: Duration) {
            thread::sleep(time);
        }
        let pool = pool_of(1).kill_after(A_WHILE).prepare(|| nap_call(2 * A_WHILE).run()).build().unwrap();
        nap_call(2 * A_WHILE).on(&pool).kill_after(SOON).run().unwrap();
        fails(hang_call().on(&pool).run(), ErrorKind::TimedOut, &["100ms"]);
        fails(hang_call().on(&pool).spawn().wait(), ErrorKind::TimedOut, &["100ms"]);
        fails(pool.broadcast(hang_call).remove(0), ErrorKind::TimedOut, &["100ms"]);
    }
}
