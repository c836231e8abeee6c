//! Buffers in many pieces, and calls with many buffers.

use std::time::{Duration, Instant};

use offload::{Buffer, Place, offload};
use offload_tests::tests;

use crate::support::process;

#[offload]
fn count_up(numbers: &mut Buffer<u32>) {
    numbers.map_mut().iter_mut().zip(0..).for_each(|(number, index)| *number = index);
}

#[offload]
fn contents(numbers: &Buffer<u32>) -> Vec<u32> {
    numbers.map().to_vec()
}

#[offload]
fn sum_of_firsts(buffers: &[&Buffer<u32>]) -> u32 {
    buffers.iter().map(|buffer| buffer.map()[0]).sum()
}

tests! {
    fn scattered_ranges_of_every_size_move_both_ways() {
        const LEN: usize = 1 << 20;
        let (here, there) = (process(), process());
        let mut buffer = Buffer::zeroed(LEN).unwrap();
        here.install(|| count_up(&mut buffer));
        let (mut expected, mut at) = (Vec::from_iter(0..LEN as u32), 0);
        let sizes = [(1, 1); 10_000].into_iter().chain([(70_000, 3), (5, 70_000), (9000, 20_000)].repeat(3));
        for (len, gap) in sizes {
            buffer.write(at, &vec![7; len]).wait().unwrap();
            expected[at..at + len].fill(7);
            at += len + gap;
        }
        // The first uploads what was written, and the second downloads what lies between.
        assert!(here.install(|| contents(&buffer)) == expected);
        assert!(there.install(|| contents(&buffer)) == expected);
        assert!(buffer.map() == expected);
    }

    fn a_call_with_seventy_thousand_buffers_takes_linear_time() {
        let (process, buffers) = (process(), [1, 2].map(|n| Buffer::from_slice(&[n]).unwrap()));
        let time = |count: usize| {
            let list: Vec<_> = buffers.iter().cycle().take(count).collect();
            let start = Instant::now();
            assert_eq!(sum_of_firsts_call(&list).on(&process).run().unwrap(), count as u32 / 2 * 3);
            start.elapsed()
        };
        // Other work on the machine only ever adds time, so one fair round settles it.
        let is_linear = |_| time(70_000) < 30 * time(7000) + Duration::from_millis(20);
        assert!((0..3).any(is_linear));
    }
}
