//! Parts of a buffer: order, staleness and poison by range.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{hint, mem};

use offload::{Buffer, ErrorKind, UserEvent, offload};
use offload_tests::{in_sandbox, on_local, tests};

use crate::support::{A_WHILE, Gate, fails, pipelines, process};

#[offload]
fn fill(part: &mut Buffer<u32>, value: u32) {
    part.map_mut().fill(value);
}

#[offload]
fn contents(part: &Buffer<u32>) -> Vec<u32> {
    part.map().to_vec()
}

#[offload]
fn fill_at(part: &mut Buffer<u32>, value: u32, gate: Gate) {
    part.map_mut().fill(value);
    gate.pass();
}

fn counting(len: u32) -> Buffer<u32> {
    Buffer::from_slice(&Vec::from_iter(0..len)).unwrap()
}

tests! {
    fn a_part_is_a_buffer_that_starts_at_zero() {
        #[offload]
        fn copy_ends(part: &mut Buffer<u32>, from: &Buffer<u32>) -> usize {
            part.slice_mut(1..).slice_mut(..2).copy_from(0, &from.slice(1..), 0..2).wait().unwrap();
            part.len()
        }
        let mut buffer = counting(10);
        assert_eq!(contents(&buffer.slice(3..8).slice(1..=2)), [4, 5]);
        assert!(contents(&buffer.slice(10..)).is_empty());
        assert_eq!(copy_ends(&mut buffer.slice_mut(5..), &counting(4).slice(1..)), 5);
        buffer.slice_mut(1..3).write(1, &[9]);
        assert_eq!(buffer.slice(2..).try_map(..6).unwrap(), [9, 3, 4, 5, 2, 3]);
        fails(buffer.slice(..2).try_map(..3), ErrorKind::Misuse, &["0..3", "2 elements"]);
    }

    fn a_range_outside_the_buffer_panics() {
        let mut buffer = counting(4);
        let text = catch_unwind(|| buffer.slice(2..5).len()).unwrap_err();
        assert!(text.downcast_ref::<String>().unwrap().contains("2..5"));
        assert!(catch_unwind(AssertUnwindSafe(|| buffer.slice_mut(hint::black_box(3)..2).len())).is_err());
        assert_eq!(buffer.map(), [0, 1, 2, 3]);
    }

    fn two_processes_write_the_halves_at_the_same_time() {
        let (a, b, gate, mut buffer) = (process(), process(), Gate::new(), counting(3000));
        fill_at_call(buffer.slice_mut(..1001).discard(), 1, gate).on(&a).enqueue();
        fill_at_call(buffer.slice_mut(1001..2999).discard(), 2, gate).on(&b).enqueue();
        gate.expect(2);
        assert_eq!(buffer.try_map(2999..).unwrap(), [2999]);
        gate.open();
        assert!(buffer.map() == [vec![1; 1001], vec![2; 1998], vec![2999]].concat());
    }

    fn only_parts_that_overlap_wait_for_each_other() {
        let (process, go, mut buffer) = (process(), UserEvent::new(), counting(6));
        let [held, free, behind] = pipelines(&process);
        fill_call(&mut buffer.slice_mut(..3), 7).on(&held).after(&go.event()).enqueue();
        let overlapping = contents_call(&buffer.slice(2..4)).on(&behind).spawn();
        fill_call(&mut buffer.slice_mut(4..), 8).on(&free).run().unwrap();
        assert_eq!(contents_call(&buffer.slice(3..)).on(&free).run().unwrap(), [3, 8, 8]);
        assert!(!overlapping.event().wait_timeout(A_WHILE).unwrap());
        go.signal();
        assert_eq!(overlapping.wait().unwrap(), [7, 3]);
    }

    fn a_failed_writer_poisons_only_its_part() {
        #[offload]
        fn spoil(_part: &mut Buffer<u32>) {
            panic!("spoiled");
        }
        let mut buffer = counting(9);
        for part in [1..3, 6..7] {
            fails(spoil_call(&mut buffer.slice_mut(part)).run(), ErrorKind::Panicked, &[]);
        }
        assert_eq!(contents(&buffer.slice(3..6)), [3, 4, 5]);
        fails(contents_call(&buffer.slice(2..4)).run(), ErrorKind::Cancelled, &["poisoned", "spoiled"]);
        fails(buffer.slice_mut(..2).discard().try_map(..), ErrorKind::Cancelled, &["poisoned"]);
        buffer.slice_mut(..5).clear_poison();
        assert_eq!(buffer.try_map(3..6).unwrap(), [3, 4, 5]);
        assert!(buffer.try_map(..6).is_ok() && buffer.try_map(..7).is_err());
    }

    fn a_failed_write_poisons_all_that_it_was_to_write() {
        let (go, mut buffer) = (UserEvent::new(), counting(4));
        assert!(fill_call(&mut buffer.slice_mut(..1), 1).after(&go.event()).enqueue().cancel());
        fails(buffer.write(0, &[7; 2]).wait(), ErrorKind::Cancelled, &["poisoned"]);
        assert!(buffer.try_map(1..2).is_err() && buffer.try_map(2..).is_ok());
    }

    fn a_death_costs_only_the_range_that_the_sink_had_and_that_still_matters() {
        let (process, mut buffer) = (process(), counting(9));
        fill_call(&mut buffer.slice_mut(2..6), 1).on(&process).run().unwrap();
        buffer.slice_mut(4..6).discard();
        process.kill();
        assert_eq!((buffer.try_map(..2).unwrap(), buffer.try_map(6..).unwrap()), (&[0, 1][..], &[6, 7, 8][..]));
        assert!(buffer.try_map(4..6).is_ok());
        assert_eq!(buffer.try_map(2..4).is_ok(), on_local() && !in_sandbox());
    }

    fn discarded_contents_are_its_own_and_the_same_for_all_who_look() {
        let (a, b, mut buffer) = (process(), process(), Buffer::from_slice(&[1; 2000]).unwrap());
        fill_call(&mut buffer, 2).on(&a).enqueue();
        let earlier = contents_call(&buffer).on(&a).spawn();
        let seen = contents_call(buffer.discard()).on(&b).run().unwrap();
        assert!(earlier.wait().unwrap() == [2; 2000] && seen.iter().all(|&value| value <= 2));
        assert!(contents_call(&buffer).on(&a).run().unwrap() == seen && buffer.map() == seen);
    }

    fn a_part_that_is_swapped_out_keeps_its_parent_from_use() {
        let mut buffer = counting(4);
        let mut part = mem::replace(&mut *buffer.slice_mut(..2), counting(9));
        let inner = mem::replace(&mut *part.slice_mut(1..), counting(9));
        drop(part);
        fails(buffer.try_map(3..), ErrorKind::Misuse, &["`slice_mut`", "drop"]);
        fails(fill_call(&mut buffer, 1).run(), ErrorKind::Misuse, &["`slice_mut`"]);
        fails(contents_call(&buffer.slice(..)).run(), ErrorKind::Misuse, &["`slice_mut`"]);
        fails(buffer.slice_mut(..1).write(0, &[1]).wait(), ErrorKind::Misuse, &["`slice_mut`"]);
        fill(&mut { inner }, 7);
        assert_eq!(buffer.map(), [0, 7, 2, 3]);

        let mut part = mem::replace(&mut *buffer.slice_mut(2..), counting(9));
        drop(buffer);
        fill(&mut part.slice_mut(1..), 8);
        assert_eq!(part.map(), [2, 8]);
    }

    fn in_a_sink_a_part_may_be_swapped_but_not_outlive_its_call() {
        static KEPT: Mutex<Option<Buffer<u32>>> = Mutex::new(None);
        #[offload]
        fn swap_and_back(a: &mut Buffer<u32>, b: &mut Buffer<u32>) {
            let mut part = a.slice_mut(1..);
            mem::swap(&mut *part, b);
            b.map_mut().fill(7);
            mem::swap(&mut *part, b);
        }
        #[offload]
        fn keep(a: &mut Buffer<u32>, mut spares: Vec<Buffer<u32>>) {
            *KEPT.lock().unwrap() = Some(mem::replace(&mut *a.slice_mut(1..), spares.remove(0)));
        }
        #[offload]
        fn forget(a: &mut Buffer<u32>) {
            mem::forget(a.slice_mut(1..));
        }
        let mut a = counting(3);
        swap_and_back(&mut a, &mut counting(1));
        assert_eq!(a.map(), [0, 7, 7]);
        fails(keep_call(&mut a, vec![counting(1)]).on(&process()).run(), ErrorKind::ProcessDied, &[]);
        fails(forget_call(&mut counting(3)).on(&process()).run(), ErrorKind::ProcessDied, &[]);
    }
}
