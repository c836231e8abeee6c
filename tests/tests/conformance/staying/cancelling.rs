//! `is_cancelled`.

use std::iter;
use std::time::Duration;

use offload::{Buffer, Pool, UserEvent, is_cancelled, offload};
use offload_tests::tests;

use super::*;
use crate::support::*;

fn wait_until_cancelled(started: &UserEvent) {
    started.signal();
    while !is_cancelled() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Returns whether another thread was told too.
#[offload]
fn work(started: UserEvent, _ordered: Option<&Buffer<u8>>) -> bool {
    wait_until_cancelled(&started);
    thread::spawn(is_cancelled).join().unwrap()
}

#[offload]
fn is_told() -> bool {
    is_cancelled()
}

tests! {
    fn a_running_function_is_told_however_it_was_called_and_no_other_is() {
        let (process, pool) = (process(), Pool::new(&[engine()], 1).unwrap());
        let buffer = Buffer::zeroed(1).unwrap();
        for way in 0..5 {
            let (started, gate) = (UserEvent::new(), UserEvent::new());
            let call = work_call(started.clone(), (way == 1).then_some(&buffer));
            let (call, next) = match way {
                2 => (call.kill_after(SOON).on(&process), is_told_call().on(&process)),
                3 => (call.on(&pool), is_told_call().on(&pool)),
                4 => (call.after(&gate.event()).on(&pool), is_told_call().on(&pool)),
                _ => (call.on(&process), is_told_call().on(&process)),
            };
            let call = call.spawn();
            gate.signal();
            started.event().wait().unwrap();
            let next = next.spawn();
            assert!(!call.cancel());
            assert!(!call.wait().unwrap() && !next.wait().unwrap());
        }
        assert!(!is_cancelled());
    }

    fn an_iterator_is_told_when_it_is_dropped_and_not_when_it_makes_way() {
        #[offload]
        fn watch(started: UserEvent) -> impl Iterator<Item = bool> {
            let last = iter::once_with(move || {
                wait_until_cancelled(&started);
                true
            });
            let slow = iter::repeat_with(|| thread::sleep(Duration::from_millis(5))).map(|()| is_cancelled());
            slow.take(20).chain(last)
        }
        let started = UserEvent::new();
        let mut items = watch(started.clone());
        assert!(!items.next().unwrap() && !is_told());
        assert!(items.by_ref().take(19).all(|is_told| !is_told));
        drop(items);
        assert!(!is_told());

        let started = UserEvent::new();
        let call = watch_call(started.clone()).spawn();
        started.event().wait().unwrap();
        assert!(!call.cancel());
        assert!(call.wait().unwrap().last().unwrap().unwrap());

        let started = UserEvent::new();
        let items = watch(started.clone());
        started.event().wait().unwrap();
        drop(items);
        assert_eq!(add(1, 1), 2);
    }

    fn an_iterator_is_not_told_what_is_meant_for_the_call_that_it_runs_inside() {
        #[offload]
        fn polite() -> impl Iterator<Item = Vec<u8>> {
            iter::repeat_n(vec![0; 1 << 20], 40).take_while(|_| !is_cancelled())
        }
        #[offload]
        fn count_when_cancelled(started: UserEvent, items: impl Iterator<Item = Vec<u8>>) -> (usize, bool) {
            wait_until_cancelled(&started);
            (items.count(), is_cancelled())
        }
        let ([pipeline], started) = (pipelines(&process()), UserEvent::new());
        let items = polite_call().on(&pipeline).run().unwrap().map(Result::unwrap);
        let call = count_when_cancelled_call(started.clone(), items).on(&pipeline).spawn();
        started.event().wait().unwrap();
        call.cancel();
        assert_eq!(call.wait().unwrap(), (40, true));
    }
}
