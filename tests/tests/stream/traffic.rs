//! Many frames, large frames, and frames for which the sink has no room.

use std::{fs, thread};

use offload::{Buffer, ErrorKind, Pipeline, Process, offload};
use offload_tests::{send_signal, source, stat, succeed, tests};

use crate::rig::*;

#[offload]
fn echo(bytes: &[u8]) -> Vec<u8> {
    bytes.to_vec()
}

#[offload]
fn reverse_ends(buffer: &mut Buffer<u8>) -> usize {
    let bytes = buffer.map_mut();
    if let [first, .., last] = bytes {
        std::mem::swap(first, last);
    }
    bytes.as_ptr().addr() % 4096
}

#[offload]
fn beyond(bytes: &[u8], at: usize, next_part: &[u8]) -> (Vec<u8>, usize) {
    (bytes[at..].to_vec(), sum(next_part))
}

#[offload]
fn cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..251).map(|n| (n + seed) as u8).collect();
    let mut bytes = cycle.repeat(len / cycle.len() + 1);
    bytes.truncate(len);
    bytes
}

fn peak_memory(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

tests! {
    fn a_slow_upload_does_not_count_towards_a_time_limit() {
        let mut scenario = source(|| {
            let call = sum_call(&vec![1; 4 << 20]).kill_after(std::time::Duration::from_secs(2)).spawn();
            assert_eq!(call.wait().unwrap(), 1024);
        });
        scenario.env("OFFLOAD_ENGINES", engine().to_string());
        succeed(through(r#"{ dd bs=4096 count=200 2>/dev/null; sleep 4; cat; } | "$@""#, &mut scenario));
    }

    fn calls_of_every_size_from_many_threads_get_their_own_replies() {
        let sink = sink();
        thread::scope(|scope| {
            for seed in 0..4 {
                let sink = &sink;
                scope.spawn(move || {
                    for round in 0..300 {
                        let bytes = pattern((1 << ((round * 7 + seed) % 20)) + round % 3 - 1, round + seed);
                        let queued = (round % 4 == seed).then(|| echo_call(&bytes).on(sink).spawn());
                        assert!(echo_call(&bytes).on(sink).run().unwrap() == bytes);
                        assert!(queued.is_none_or(|call| call.wait().unwrap() == bytes));
                    }
                });
            }
        });
    }

    fn buffers_move_in_pieces_between_calls_on_other_lanes() {
        const PIECE: usize = 256 << 10;
        let sink = sink();
        thread::scope(|scope| {
            let transfers = [0, 1].map(|seed| {
                let sink = &sink;
                scope.spawn(move || {
                    for len in [2, PIECE - 1, PIECE, PIECE + 1, 40 * PIECE + 5] {
                        let mut bytes = pattern(len, seed);
                        let mut buffer = Buffer::from_slice(&bytes).unwrap();
                        assert_eq!(reverse_ends_call(&mut buffer).on(sink).run().unwrap(), 0);
                        bytes.swap(0, len - 1);
                        assert!(buffer.map() == bytes);
                    }
                })
            });
            for round in (0..).take_while(|_| !transfers.iter().all(|thread| thread.is_finished())) {
                assert_eq!(add_call(round, 1).on(&sink).run().unwrap(), round + 1);
            }
        });
    }

    fn queueing_does_not_wait_for_a_sink_that_reads_nothing() {
        let (sink, bytes) = (sink(), pattern(2 << 20, 0));
        send_signal(sink.id(), libc::SIGSTOP);
        let calls: Vec<_> = (0..24).map(|_| echo_call(&bytes).on(&sink).spawn()).collect();
        send_signal(sink.id(), libc::SIGCONT);
        assert!(calls.into_iter().rev().all(|call| call.wait().unwrap() == bytes));
    }

    fn a_long_queue_of_large_calls_does_not_pile_up_in_the_sink() {
        let (sink, bytes) = (sink(), vec![1; 8 << 20]);
        let first = nap_call(500).on(&sink).spawn();
        let calls: Vec<_> = (0..20).map(|_| sum_call(&bytes).on(&sink).spawn()).collect();
        first.wait().unwrap();
        assert!(calls.into_iter().all(|call| call.wait().unwrap() == 2048));
        assert!(peak_memory(sink.id()) < 80 << 20);
    }

    fn what_the_sink_has_no_memory_for_is_refused_and_the_link_goes_on() {
        let sink = Process::builder(&engine()).memory_limit(48 << 20).build().unwrap();
        // The first is over the limit alone, and the second with what the sink already uses.
        for len in [64 << 20, 47 << 20] {
            let bytes = vec![1; len];
            let mut buffer = Buffer::from_slice(&bytes).unwrap();
            let errors = [
                sum_call(&bytes).on(&sink).run().unwrap_err(),
                reverse_ends_call(&mut buffer).on(&sink).run().unwrap_err(),
                reverse_ends_call(&mut Buffer::zeroed(len).unwrap()).on(&sink).run().unwrap_err(),
            ];
            for error in errors {
                assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
            }
            assert_eq!(sum_call(&bytes[..4 << 20]).on(&sink).run().unwrap(), 1024);
        }
    }

    fn a_new_pipeline_does_not_take_the_cpus_of_the_one_that_was_reading() {
        let sink = sink();
        let all = cpus_call().on(&sink).run().unwrap();
        let cpu = stat(sink.id(), 36).unwrap().parse::<usize>().unwrap();
        let pinned = Pipeline::builder(&sink).cpus([cpu]).build().unwrap();
        for _ in 0..10 {
            (0..5).for_each(|_| assert_eq!(cpus_call().on(&pinned).run().unwrap(), 1));
            assert_eq!(cpus_call().on(&Pipeline::new(&sink).unwrap()).run().unwrap(), all);
        }
    }

    #[ignore = "slow, and needs 5 GiB of memory"]
    #[cfg(target_pointer_width = "64")]
    fn a_part_may_exceed_four_gibibytes() {
        let mut bytes = vec![0; (4 << 30) + 3];
        bytes[4 << 30..].copy_from_slice(&[1, 2, 3]);
        let call = beyond_call(&bytes, 4 << 30, &[1; 1 << 20]);
        assert_eq!(call.on(&sink()).run().unwrap(), (vec![1, 2, 3], 256));
    }
}
