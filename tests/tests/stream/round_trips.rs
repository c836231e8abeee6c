//! What must not take a round trip for each item.

use std::process;

use offload::{Buffer, Place, offload};
use offload_tests::{alone, proc_field, tests};

use crate::rig::sink;

#[offload]
fn add_one(bytes: &mut Buffer<u8>) {
    bytes.map_mut().iter_mut().for_each(|byte| *byte += 1);
}

#[offload]
fn total(bytes: &Buffer<u8>) -> usize {
    bytes.map().iter().map(|&byte| usize::from(byte)).sum()
}

/// Each round trip takes at least one write.
fn writes_during(work: impl FnOnce()) -> u64 {
    let count = || proc_field(&format!("/proc/{}/io", process::id()), "syscw");
    let before = count();
    work();
    count() - before
}

tests! {
    fn seventy_thousand_stale_ranges_take_few_round_trips() {
        const RANGES: usize = 70_000;
        alone(|| sink().install(|| {
            let mut buffer = Buffer::zeroed(2 * RANGES).unwrap();
            add_one(&mut buffer);
            (0..RANGES).for_each(|index| buffer.write(2 * index, &[5]).wait().unwrap());
            let up = writes_during(|| assert_eq!(total(&buffer), 6 * RANGES));
            let down = writes_during(|| assert!(buffer.map() == [5, 1].repeat(RANGES)));
            assert!(up < 2000 && down < 2000, "{up} and {down} writes");
        }));
    }
}
