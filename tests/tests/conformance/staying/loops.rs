//! Calls inside a loop over results, and iterators that feed each other.

use std::mem;
use std::sync::mpsc;
use std::time::Duration;

use offload::{Buffer, ErrorKind, Place, offload};
use offload_tests::{on_local, tests};

use super::*;
use crate::support::*;

/// More items than a window holds, where they are quick.
fn many() -> u64 {
    if on_local() { 100_000 } else { 1000 }
}

#[offload]
fn blocks(buffer: &mut Buffer<u8>) -> impl Iterator<Item = Vec<u8>> {
    std::iter::repeat_with(|| buffer.map().repeat(1 << 20))
}

#[offload]
fn first(buffer: &Buffer<u8>) -> u8 {
    buffer.map()[0]
}

#[offload]
fn first_told(buffer: &Buffer<u8>, tell: impl Fn(u8)) -> offload::Result<()> {
    tell(buffer.map()[0]);
    Ok(())
}

tests! {
    fn the_loop_may_use_the_same_resident() {
        let table = Table::new(many());
        for (value, row) in table.rows().zip(0..).step_by(97) {
            assert_eq!(table.get(row), value);
        }
        for (value, row) in table.look_up(0..100).zip(0..) {
            assert_eq!(table.get(row), value);
        }
    }

    fn its_calls_do_not_wait_for_a_window_of_slow_items() {
        #[offload]
        fn slowly() -> impl Iterator<Item = u64> {
            (0..).inspect(|_| thread::sleep(Duration::from_millis(20)))
        }
        for n in slowly().take(4) {
            assert_eq!(add(n, 1), n + 1);
            assert_eq!(add_call(n, 2).kill_after(SOON).run().unwrap(), n + 2);
        }
    }

    fn two_may_be_zipped() {
        let table = Table::new(many());
        assert!(numbers(u64::MAX).zip(table.rows()).all(|(row, value)| row * row == value));
        assert!(endless(1 << 20).zip(endless(1 << 19)).take(30).all(|(a, b)| a.len() == 2 * b.len()));
    }

    fn one_may_be_passed_to_another_function() {
        let count = many();
        assert_eq!(sum(numbers(count)), count * (count - 1) / 2);
        assert_eq!(sum(doubled(doubled(numbers(count)))), 2 * count * (count - 1));
        assert!(doubled(numbers(u64::MAX)).take(50).eq((0..100).step_by(2)));
        let items = numbers_call(count).run().unwrap().map(Result::unwrap);
        assert_eq!(sum_call(items).run().unwrap(), count * (count - 1) / 2);
    }

    fn also_where_both_need_one_pipeline() {
        let table = Table::new(many());
        assert_eq!(table.count_among(table.rows()), many() as usize);
        assert!(table.look_up(table.look_up(0..20)).eq((0..20_u64).map(|n| n.pow(4))));
        let mut rows = table.rows();
        table.visit(|value| assert!(value > 40_000 || rows.next() == Some(value)));
    }

    fn unless_the_function_reads_it_on_another_thread() {
        #[offload]
        fn count_elsewhere(rows: impl Iterator<Item = Vec<u8>> + Send) -> usize {
            thread::scope(|scope| scope.spawn(|| rows.take(100).count()).join().unwrap())
        }
        let [pipeline] = pipelines(&process());
        let text = panic_of(|| pipeline.install(|| count_elsewhere(endless(1 << 20))));
        assert!(text.contains("endless") && text.contains("for ever"), "{text}");
        assert_eq!(pipeline.install(|| count_elsewhere((0..9).map(|_| vec![]))), 9);
    }

    fn a_failure_of_the_input_reaches_the_reader_after_the_items_before_it() {
        let mut seen = Vec::new();
        let faulty = (0..).inspect(|&n| assert!(n < 30, "too far"));
        assert_eq!(panic_of(|| doubled(faulty).for_each(|n| seen.push(n))), "too far");
        assert_eq!(seen, Vec::from_iter((0..60).step_by(2)));
    }

    fn calls_that_wait_for_it_do_not_hold_it_up() {
        let mut buffer = Buffer::from_slice(&[5_u8]).unwrap();
        let call = blocks_call(&mut buffer).enqueue();
        let (after, reader) = (add_call(1, 2).after(&call.event()).spawn(), first_call(&buffer).spawn());
        assert_eq!(call.wait().unwrap().take(40).filter(Result::is_ok).count(), 40);
        assert_eq!((after.wait().unwrap(), reader.wait().unwrap()), (3, 5));
    }

    fn its_reader_is_refused_what_only_its_end_would_free() {
        type Attempt = fn(&mut Buffer<u8>, offload::Event) -> offload::Result<()>;
        let attempts: [Attempt; 5] = [
            |buffer, _| buffer.try_map(..).map(drop),
            |buffer, _| first_call(buffer).run().map(drop),
            |buffer, _| first_told(buffer, |_| ()),
            |_, event| event.wait(),
            |_, event| (add_call(1, 1).after(&event).spawn(), add_call(1, 1).run()).1.map(drop),
        ];
        let threads = attempts.map(|attempt| thread::spawn(move || {
            let mut buffer = Buffer::from_slice(&[5_u8]).unwrap();
            let call = blocks_call(&mut buffer).enqueue();
            let (event, mut items) = (call.event(), call.wait().unwrap());
            items.next();
            fails(attempt(&mut buffer, event), ErrorKind::Misuse, &["drop that iterator"]);
            drop(items);
            assert_eq!(first(&buffer), 5);
        }));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }

    fn one_that_is_forgotten_holds_up_only_what_needs_its_handles() {
        let mut buffer = Buffer::from_slice(&[5_u8]).unwrap();
        let process = process();
        process.install(|| {
            let mut fed = doubled(0..);
            assert_eq!(fed.nth(1), Some(2));
            mem::forget((fed, blocks(&mut buffer)));
            assert_eq!((add(1, 1), sum(numbers(4))), (2, 6));
            fails(buffer.try_map(..), ErrorKind::Misuse, &["drop that iterator"]);
        });
        process.kill();
    }

    fn a_siblings_iterator_that_waits_for_its_input_holds_up_no_call() {
        let (send, input) = mpsc::channel();
        let mut items = doubled_call(input.into_iter()).run().unwrap();
        let mut number = 1;
        for _ in 0..3 {
            send.send(add(number, 1)).unwrap();
            number = items.next().unwrap().unwrap();
        }
        drop(items);
        assert_eq!(add(number, 0), 22);
    }

    fn one_with_a_pipeline_of_its_own_starts_in_its_turn() {
        #[offload]
        fn next_turn(pause: Duration) -> u64 {
            thread::sleep(pause);
            Tracker.count()
        }
        #[offload]
        fn turn_and(rest: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
            [next_turn(A_WHILE)].into_iter().chain(rest)
        }
        process().install(|| {
            let first = next_turn_call(2 * A_WHILE).spawn();
            let (second, third) = (turn_and_call(0..0).spawn(), next_turn_call(Duration::ZERO).spawn());
            let fourth = (next_turn_call(2 * A_WHILE).spawn(), turn_and(0..0).next());
            let second = second.wait().unwrap().next().unwrap();
            assert_eq!([first.wait(), second, third.wait(), fourth.0.wait()].map(Result::unwrap), [0, 1, 2, 3]);
            assert_eq!(fourth.1, Some(4));
        });
    }

    fn its_items_may_reach_a_call_on_its_pipeline_by_way_of_another_thread() {
        #[offload]
        fn count(items: impl Iterator<Item = Vec<u8>>) -> usize {
            items.count()
        }
        let (items, (send, relayed)) = (endless(1 << 20).take(40), mpsc::sync_channel(2));
        let relay = thread::spawn(move || items.into_iter().for_each(|item| send.send(item).unwrap()));
        assert_eq!(count(relayed.into_iter()), 40);
        relay.join().unwrap();
    }

    fn its_caller_is_refused_its_event_before_the_first_item_too() {
        let call = endless_call(1 << 20).spawn();
        fails(call.event().wait(), ErrorKind::Misuse, &["drop that iterator"]);
    }
}
