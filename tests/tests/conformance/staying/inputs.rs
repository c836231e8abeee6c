//! Iterators as parameters.

use std::cell::Cell;
use std::sync::{Arc, mpsc};

use offload::{ErrorKind, Place, UserEvent, offload};
use offload_tests::tests;

use super::*;
use crate::support::*;

#[offload]
fn first(count: usize, numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    numbers.into_iter().take(count).collect()
}

tests! {
    fn items_arrive_in_order_at_any_size() {
        #[offload]
        fn lengths(rows: impl Iterator<Item = (String, Vec<u16>)>) -> Vec<(String, usize)> {
            rows.inspect(|(_, row)| assert!(row.iter().all(|&it| it == 9))).map(|(name, row)| (name, row.len())).collect()
        }
        assert_eq!((sum(0..0), sum(0..3000)), (0, 4_498_500));
        let sizes = [0, 5, 700_000, 1, 20_000, 20_000, 20_000, 2];
        let rows = || sizes.into_iter().map(|len| (len.to_string(), vec![9; len]));
        let expected = sizes.map(|len| (len.to_string(), len));
        assert_eq!(lengths(rows()), expected);
        assert_eq!(lengths_call(rows()).run().unwrap(), expected);
        assert_eq!(first(5, vec![3, 1]), [3, 1]);
    }

    fn an_endless_one_is_read_only_a_little_ahead() {
        let read = Cell::new(0);
        assert_eq!(first(3, (0..).inspect(|_| read.set(read.get() + 1))), [0, 1, 2]);
        assert!(read.get() < 20, "{read:?}");
        assert_eq!(first_call(2, 7..).run().unwrap(), [7, 8]);
    }

    fn a_slow_function_is_sent_a_bounded_number_of_items_and_bytes() {
        #[offload]
        fn stall(rows: impl Iterator<Item = Vec<u8>>, count: usize, gate: Gate) -> usize {
            let mut rows = rows.map(|row| row.len());
            let taken = rows.by_ref().take(count).sum();
            gate.pass();
            taken
        }
        // Reading stops at five times what the function had when it last asked, so that must not be all it takes.
        for (bytes, count, most) in [(1, 501, 20_000), (1 << 20, 12, 12 + 32)] {
            let (read, gate) = (Arc::new(AtomicU64::new(0)), Gate::new());
            let counted = read.clone();
            let rows = std::iter::repeat_with(move || vec![counted.fetch_add(1, SeqCst) as u8; bytes]);
            let call = stall_call(rows, count, gate).spawn();
            gate.expect(1);
            let read = settled(|| read.load(SeqCst));
            gate.open();
            assert!(read > count as u64 && read <= most, "{read}");
            assert_eq!(call.wait().unwrap(), count * bytes);
        }
    }

    fn one_behind_mut_loses_no_item() {
        #[offload]
        fn pair(numbers: &mut impl Iterator<Item = u64>) -> [Option<u64>; 2] {
            [numbers.next(), numbers.next()]
        }
        let mut numbers = 0..5;
        assert_eq!(pair(&mut numbers), [Some(0), Some(1)]);
        assert_eq!(numbers.next(), Some(2));
        assert_eq!([pair(&mut numbers), pair(&mut numbers)], [[Some(3), Some(4)], [None, None]]);
    }

    fn an_item_goes_before_the_next_is_waited_for() {
        #[offload]
        fn acknowledge(mut numbers: impl Iterator<Item = u64>, seen: [UserEvent; 3]) {
            seen.iter().for_each(|seen| numbers.next().map_or((), |_| seen.signal()));
        }
        let ((send, numbers), seen) = (mpsc::channel(), [(); 3].map(|()| UserEvent::new()));
        let call = acknowledge_call(numbers.into_iter(), seen.clone()).spawn();
        for seen in seen {
            send.send(1).unwrap();
            seen.event().wait().unwrap();
        }
        call.wait().unwrap();
    }

    fn one_that_waits_holds_up_no_other_part_of_a_sibling() {
        #[offload]
        fn count_up(numbers: impl Iterator<Item = u64>, answer: impl Fn(u64)) {
            numbers.take(5).for_each(|number| answer(number + 1));
        }
        let (send, numbers) = mpsc::channel();
        send.send(0).unwrap();
        let (answers, (log, logged)) = (send.clone(), mpsc::channel());
        count_up_call(numbers.into_iter(), move |number| _ = (answers.send(number), log.send(number))).run().unwrap();
        assert_eq!(Vec::from_iter(logged), [1, 2, 3, 4, 5]);
    }

    fn two_are_read_side_by_side_with_a_callback() {
        #[offload]
        fn merge(a: impl Iterator<Item = u64>, b: impl Iterator<Item = u64>, mut both: impl FnMut(u64, u64)) {
            a.zip(b).for_each(|(a, b)| both(a, b));
        }
        let mut pairs = Vec::new();
        merge(0..300, 1000.., |a, b| pairs.push((a, b)));
        assert_eq!(pairs, Vec::from_iter((0..300).zip(1000..)));
    }

    fn a_panic_in_one_resumes_in_the_caller_and_a_death_ends_the_reading() {
        #[offload]
        fn crash_at(mut numbers: impl Iterator<Item = u64>, at: usize) -> offload::Result<()> {
            numbers.nth(at);
            offload_tests::die_of(libc::SIGSEGV)
        }
        let faulty = || (0..).inspect(|&n| assert!(n < 100, "too far"));
        assert_eq!(panic_of(|| sum(faulty())), "too far");
        fails(sum_call(faulty()).run(), ErrorKind::Panicked, &["sum", "too far"]);
        fails(process().install(|| crash_at(0.., 50)), ErrorKind::ProcessDied, &["crash_at"]);
    }

    fn calls_work_inside_one() {
        assert_eq!(sum((0..50).map(|n| add(n, 1))), 1275);
    }

    fn a_panic_at_an_item_that_the_function_never_takes_does_not_count() {
        #[offload]
        fn take_twelve(numbers: impl Iterator<Item = u64>, read: impl Fn() -> u64) -> usize {
            let taken = numbers.take(12).count();
            while read() < 12 {
                thread::sleep(A_WHILE / 10);
            }
            taken
        }
        let read = Cell::new(0);
        let faulty = (0..).inspect(|&n| read.set(n)).inspect(|&n| assert!(n < 12, "too far"));
        assert_eq!(take_twelve(faulty, || read.get()), 12);
    }
}
