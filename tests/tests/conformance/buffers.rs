//! Buffers: their order, their coherence and their poison.

use std::{panic, thread};

use offload::{Buffer, ErrorKind, Place, UserEvent, offload};
use offload_tests::{Census, alone, eventually, in_sandbox, is_gone, on_local, tests};

use crate::support::*;

/// Appends a decimal digit to every element, so that the order of writers shows.
#[offload]
fn append(buffer: &mut Buffer<u64>, digit: u64) {
    buffer.map_mut().iter_mut().for_each(|value| *value = *value * 10 + digit);
}

#[offload]
fn read(buffer: &Buffer<u64>) -> Vec<u64> {
    buffer.map().to_vec()
}

#[offload]
fn read_at(gate: Gate, buffer: &Buffer<u64>) -> Vec<u64> {
    gate.pass();
    read(buffer)
}

#[offload]
fn append_at(gate: Gate, buffer: &mut Buffer<u64>, digit: u64) {
    append(buffer, digit);
    gate.pass();
}

#[offload]
fn spoil(buffer: &mut Buffer<u64>, other: &Buffer<u64>) {
    buffer.map_mut()[0] = other.map()[0];
    panic!("spoiled");
}

fn ones() -> Buffer<u64> {
    Buffer::from_slice(&[1; 4]).unwrap()
}

tests! {
    fn changes_on_either_side_are_seen_on_the_other() {
        let mut buffer = Buffer::<u64>::zeroed(3).unwrap();
        assert_eq!((read(&buffer), buffer.len(), buffer.is_empty()), (vec![0; 3], 3, false));
        buffer.map_mut()[1] = 0x0102_0304_0506;
        append(&mut buffer, 7);
        assert_eq!(buffer.try_map(1..=1).unwrap(), [0x0102_0304_0506 * 10 + 7]);
        buffer.try_map_mut(2..).unwrap()[0] += 1;
        assert_eq!(read(&buffer), [7, 0x0102_0304_0506 * 10 + 7, 8]);
        assert_eq!(buffer.map(), read(&buffer));
    }

    fn a_buffer_may_be_empty_or_be_passed_twice() {
        #[offload]
        fn lengths(a: &Buffer<u64>, b: &Buffer<u64>, c: &mut Buffer<u8>) -> [usize; 3] {
            [a.map().len(), b.map().len(), c.map_mut().len()]
        }
        let (twice, mut empty) = (ones(), Buffer::from_slice(&[]).unwrap());
        assert_eq!(lengths(&twice, &twice, &mut empty), [4, 4, 0]);
        assert!(empty.map().is_empty());
    }

    fn writers_keep_their_order_across_pipelines_and_processes() {
        let (a, b) = (process(), process());
        let ([p, q], [r]) = (pipelines(&a), pipelines(&b));
        let mut buffer = Buffer::zeroed(10_000).unwrap();
        let reads: Vec<_> = (1..=9).zip([&p, &r, &q].into_iter().cycle()).map(|(digit, pipeline)| {
            append_call(&mut buffer, digit).on(pipeline).enqueue();
            read_call(&buffer).on(if digit % 2 == 0 { &q } else { &r }).spawn()
        }).collect();
        assert_eq!(buffer.map(), [123_456_789; 10_000]);
        for (read, digits) in reads.into_iter().zip((0..9).rev()) {
            assert_eq!(read.wait().unwrap(), [123_456_789 / 10u64.pow(digits); 10_000]);
        }
    }

    fn readers_run_together_and_a_writer_alone() {
        let (a, b, mut buffer) = (process(), process(), ones());
        let ([p, q], [r, s]) = (pipelines(&a), pipelines(&b));
        let (reading, writing) = (Gate::new(), Gate::new());
        let readers = [&p, &r].map(|pipeline| read_at_call(reading, &buffer).on(pipeline).spawn());
        reading.expect(2);
        assert_eq!(buffer.map(), [1; 4]);
        append_at_call(writing, &mut buffer, 2).on(&q).enqueue();
        let last = read_call(&buffer).on(&s).spawn();
        thread::sleep(A_WHILE);
        assert_eq!(writing.arrivals(), 0);
        reading.open();
        writing.expect(1);
        assert!(!last.event().wait_timeout(A_WHILE).unwrap());
        writing.open();
        assert_eq!(readers.map(|reader| reader.wait().unwrap()), [[1; 4]; 2]);
        assert_eq!(last.wait().unwrap(), [12; 4]);
    }

    fn map_mut_waits_for_readers_and_map_for_a_forgotten_writer() {
        let (mut buffer, reading, writing) = (ones(), Gate::new(), Gate::new());
        let opener = thread::spawn(move || [reading, writing].map(|gate| {
            gate.expect(1);
            thread::sleep(A_WHILE);
            gate.open();
        }));
        let reader = read_at_call(reading, &buffer).spawn();
        buffer.map_mut().fill(2);
        assert_eq!(reader.wait().unwrap(), [1; 4]);
        std::mem::forget(append_at_call(writing, &mut buffer, 3).spawn());
        append_call(&mut buffer, 4).enqueue();
        assert_eq!(buffer.map(), [234; 4]);
        opener.join().unwrap();
    }

    fn a_buffer_may_be_dropped_while_its_calls_wait() {
        let (mut buffer, start) = (ones(), UserEvent::new());
        append_call(&mut buffer, 5).after(&start.event()).enqueue();
        let read = read_call(&buffer).enqueue();
        drop(buffer);
        start.signal();
        assert_eq!(read.wait().unwrap(), [15; 4]);
    }

    fn writes_copies_and_prefetches_queue_like_calls() {
        let (process, start) = (process(), UserEvent::new());
        let (mut a, mut b) = (ones(), Buffer::zeroed(4).unwrap());
        append_call(&mut a, 2).after(&start.event()).enqueue();
        let written = a.write(1, &[5, 6]);
        let copied = b.copy_from(1, &a, 0..3);
        append_call(&mut a, 3).enqueue();
        let fetched = b.prefetch(&process);
        let read = read_call(&b).on(&process).spawn();
        for event in [&written, &copied, &fetched] {
            assert!(!event.wait_timeout(A_WHILE / 4).unwrap());
        }
        start.signal();
        assert_eq!(read.wait().unwrap(), [0, 12, 5, 6]);
        assert_eq!(a.map(), [123, 53, 63, 123]);
        offload::Event::wait_all(&[written, copied, fetched]).unwrap();
    }

    fn a_sink_may_write_and_copy_too() {
        #[offload]
        fn shuffle(to: &mut Buffer<u64>, from: &Buffer<u64>) -> bool {
            to.write(0, &[7]);
            to.copy_from(2, from, 1..3);
            to.try_map(3..5).is_err()
        }
        let mut to = Buffer::zeroed(4).unwrap();
        assert!(shuffle(&mut to, &ones()));
        assert_eq!(to.map(), [7, 0, 1, 1]);
    }

    fn a_range_outside_a_buffer_is_refused_and_harms_nothing() {
        let (mut buffer, other) = (ones(), ones());
        fails(buffer.try_map(2..5), ErrorKind::Misuse, &["2..5", "4 elements"]);
        fails(buffer.try_map_mut(..=usize::MAX), ErrorKind::Misuse, &[]);
        #[expect(clippy::reversed_empty_ranges, reason = "it is the bad input")]
        fails(buffer.try_map(3..1), ErrorKind::Misuse, &[]);
        fails(buffer.write(usize::MAX, &[1]).wait(), ErrorKind::Misuse, &["write"]);
        fails(buffer.copy_from(0, &other, 1..5).wait(), ErrorKind::Misuse, &["copy_from"]);
        fails(buffer.copy_from(3, &other, 0..2).wait(), ErrorKind::Misuse, &["3..5"]);
        assert_eq!((buffer.try_map(4..).unwrap(), buffer.map()), (&[][..], &[1; 4][..]));
    }

    fn a_failed_writer_poisons_only_what_it_writes_until_that_is_cleared() {
        let (mut buffer, input, mut copy) = (ones(), ones(), ones());
        let spoiled = spoil_call(&mut buffer, &input).enqueue();
        let copied = copy.copy_from(0, &buffer, 0..1);
        fails(read_call(&buffer).run(), ErrorKind::Cancelled, &["read", "poisoned", "spoiled"]);
        fails(spoiled.wait(), ErrorKind::Panicked, &[]);
        fails(copied.wait(), ErrorKind::Cancelled, &["spoiled"]);
        fails(copy.try_map(..), ErrorKind::Cancelled, &["spoiled"]);
        fails(buffer.try_map_mut(..), ErrorKind::Cancelled, &["clear_poison", "spoiled"]);
        assert!(panic::catch_unwind(panic::AssertUnwindSafe(|| buffer.map().len())).is_err());
        assert_eq!(input.map(), [1; 4]);
        buffer.clear_poison();
        buffer.map_mut().fill(4);
        append(&mut buffer, 2);
        assert_eq!(buffer.map(), [42; 4]);
    }

    fn a_cancelled_writer_poisons_later_users_and_not_earlier_ones() {
        let ([p, q], mut buffer, start) = (pipelines(&process()), ones(), UserEvent::new());
        let earlier = read_call(&buffer).on(&p).after(&start.event()).spawn();
        let writer = append_call(&mut buffer, 2).on(&q).enqueue();
        let later = read_call(&buffer).on(&q).spawn();
        assert!(writer.cancel());
        start.signal();
        assert_eq!(earlier.wait().unwrap(), [1; 4]);
        fails(later.wait(), ErrorKind::Cancelled, &["append"]);
    }

    fn a_writer_that_is_never_sent_poisons_too() {
        #[offload]
        fn both(_: &mut u8, _: &mut Buffer<u64>) {}
        let mut buffer = ones();
        fails(both_call(&mut 0, &mut buffer).enqueue().wait(), ErrorKind::Misuse, &[]);
        fails(buffer.try_map(..), ErrorKind::Cancelled, &["both"]);
    }

    fn a_sink_that_is_killed_while_it_writes_writes_no_more() {
        #[offload]
        fn scribble(started: UserEvent, buffer: &mut Buffer<u64>) {
            started.signal();
            loop {
                std::hint::black_box(buffer.map_mut()).fill(9);
            }
        }
        let (process, started, mut buffer) = (process(), UserEvent::new(), ones());
        let writer = scribble_call(started.clone(), &mut buffer).on(&process).enqueue();
        started.event().wait().unwrap();
        let killer = thread::spawn(move || process.kill());
        buffer.clear_poison();
        buffer.map_mut().fill(3);
        thread::sleep(A_WHILE);
        assert_eq!(read(&buffer), [3; 4]);
        fails(writer.wait(), ErrorKind::ProcessDied, &["scribble"]);
        killer.join().unwrap();
    }

    fn losing_the_only_current_copy_poisons_and_losing_a_spare_does_not() {
        let (process, mut written, mut fetched, only_read) = (process(), ones(), ones(), ones());
        process.install(|| (append(&mut written, 2), append(&mut fetched, 2), read(&only_read)));
        fetched.map();
        written.try_map(..1).unwrap();
        process.kill();
        assert_eq!((read(&fetched), read(&only_read)), (vec![12; 4], vec![1; 4]));
        if on_local() && !in_sandbox() {
            return assert_eq!(written.map(), [12; 4]);
        }
        assert_eq!(written.try_map(..1).unwrap(), [12]);
        fails(written.try_map(..2), ErrorKind::Cancelled, &["only current copy", "SIGKILL"]);
        fails(read_call(&written).run(), ErrorKind::Cancelled, &["only current copy"]);
        written.clear_poison();
        assert_eq!(read(&written), [12, 1, 1, 1]);
    }

    fn an_orderly_end_first_fetches_the_only_current_copy() {
        let (shut_down, dropped, mut a, mut b) = (process(), process(), ones(), ones());
        append_call(&mut a, 2).on(&shut_down).enqueue();
        append_call(&mut b, 3).on(&dropped).enqueue();
        let id = dropped.id();
        drop(dropped);
        shut_down.shutdown(SOON).unwrap();
        eventually(SOON, "the dropped process ends", || is_gone(id));
        assert_eq!((a.map(), b.map()), (&[12; 4][..], &[13; 4][..]));
    }

    fn swapping_two_buffers_in_a_sink_is_refused() {
        #[offload]
        fn swap(a: &mut Buffer<u64>, b: &mut Buffer<u64>) {
            std::mem::swap(a, b);
        }
        let (mut a, mut b) = (ones(), Buffer::zeroed(4).unwrap());
        fails(swap_call(&mut a, &mut b).run(), ErrorKind::Misuse, &["swapped"]);
        fails(a.try_map(..), ErrorKind::Cancelled, &["swapped"]);
    }

    fn a_buffer_larger_than_memory_is_refused() {
        fails(Buffer::<[u8; 1 << 16]>::zeroed(1 << 30), ErrorKind::Limit, &["70368744177664 bytes"]);
        fails(Buffer::<u64>::zeroed(usize::MAX), ErrorKind::Limit, &[]);
    }

    fn buffers_need_no_descriptors_and_give_their_memory_back() {
        #[offload]
        fn mean_and_memory(buffer: &Buffer<u64>) -> (u64, u64) {
            (buffer.map().iter().sum::<u64>() / buffer.len() as u64, Census::resident())
        }
        alone(|| {
            offload_tests::limit_descriptors(256);
            let count = if on_local() { 2000 } else { 300 };
            let probe = ones();
            // A first round brings in the code on both sides, which an emulator also translates.
            assert_eq!(mean_and_memory(&Buffer::from_slice(&[1; 4096]).unwrap()).0, 1);
            let in_sink = mean_and_memory(&probe).1;
            let before = (Census::resident(), in_sink);
            let buffers: Vec<_> = (0..count).map(|n| Buffer::from_slice(&vec![n; 4096]).unwrap()).collect();
            assert!(buffers.iter().zip(0..).all(|(buffer, n)| mean_and_memory(buffer).0 == n));
            assert!(Census::resident() > before.0 + count * (30 << 10));
            drop(buffers);
            eventually(SOON, "memory returns", || {
                Census::resident() < before.0 + (4 << 20) && mean_and_memory(&probe).1 < before.1 + (6 << 20)
            });
        });
    }
}
