//! Telling a link that has frozen from one that is only quiet.

use std::io::{self, BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use offload::{Buffer, ErrorKind, offload};
use offload_tests::{eventually, is_gone, send_signal, source, stat, succeed, tests};

use crate::rig::*;

const TIMEOUT: (&str, &str) = ("OFFLOAD_LINK_TIMEOUT", "1.5");

/// Twice that.
const TOO_LONG: Duration = Duration::from_secs(3);

#[offload]
fn print_spaces(kilobytes: usize) {
    (0..kilobytes).for_each(|_| println!("{:1023}", ""));
}

#[offload]
fn fill(buffer: &mut Buffer<u8>) {
    buffer.map_mut().fill(7);
}

/// How often the threads of these processes have left a CPU.
fn switches(pids: &[u32]) -> u64 {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    let status = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
    let status: String = status.map(Result::unwrap).collect();
    let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
}

tests! {
    fn an_idle_sink_sleeps() {
        let sink = sink();
        assert_eq!(add_call(1, 2).on(&sink).run().unwrap(), 3);
        let pids = [sink.id(), supervisor_of(&sink)];
        eventually(10 * TOO_LONG, "half a second passes with no wake-up", || {
            let before = switches(&pids);
            thread::sleep(Duration::from_millis(500));
            switches(&pids) == before
        });
    }

    fn a_frozen_link_fails_its_calls_and_transfers() {
        let mut source = source(|| {
            let sink = sink();
            let mut buffer = Buffer::<u8>::zeroed(1 << 20).unwrap();
            fill_call(&mut buffer).on(&sink).run().unwrap();
            freeze_transport(&sink);
            let start = Instant::now();
            let queued = add_call(1, 2).on(&sink).spawn();
            assert!(buffer.try_map(..).is_err());
            let error = queued.wait().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
            assert!(error.to_string().contains(TIMEOUT.0), "{error}");
            assert!(start.elapsed() < 3 * TOO_LONG);
            expect_gone(&[sink.id()]);
        });
        succeed(through(RELAY, &mut source).envs([TIMEOUT]));
    }

    fn a_link_that_freezes_under_a_blocking_call_fails_it() {
        let mut source = source(|| {
            let sink = sink();
            send_signal(sink.id(), libc::SIGSTOP);
            let error = add_call(1, 2).on(&sink).run().unwrap_err();
            assert!(error.to_string().contains(TIMEOUT.0), "{error}");
        });
        succeed(source.envs([TIMEOUT]));
    }

    fn a_long_silent_call_completes_and_an_idle_sink_stays() {
        let mut source = source(|| {
            let (busy, idle) = (sink(), sink());
            nap_call(TOO_LONG.as_millis() as u64).on(&busy).run().unwrap();
            assert_eq!(add_call(1, 2).on(&idle).run().unwrap(), 3);
        });
        succeed(source.envs([TIMEOUT]));
    }

    fn a_source_that_was_suspended_goes_on() {
        let mut source = source(|| {
            let sink = sink();
            let call = nap_call(500).on(&sink).spawn();
            send_signal(std::process::id(), libc::SIGSTOP);
            assert_eq!(call.wait().unwrap(), 500);
            assert_eq!(nap_call(500).on(&sink).run().unwrap(), 500);
        });
        let mut child = source.envs([TIMEOUT]).stdout(Stdio::null()).spawn().unwrap();
        eventually(10 * TOO_LONG, "it stops", || stat(child.id(), 0).unwrap() == "T");
        thread::sleep(TOO_LONG);
        send_signal(child.id(), libc::SIGCONT);
        assert!(child.wait().unwrap().success());
    }

    fn output_that_is_read_late_is_no_frozen_link() {
        let mut source = source(|| print_spaces_call(1000).on(&sink()).run().unwrap());
        let mut child = source.envs([TIMEOUT]).stdout(Stdio::piped()).spawn().unwrap();
        thread::sleep(TOO_LONG);
        let output = io::read_to_string(child.stdout.take().unwrap()).unwrap();
        assert!(child.wait().unwrap().success());
        assert_eq!(output.lines().filter(|line| line.len() == 1023).count(), 1000);
    }

    #[ignore = "takes half a minute"]
    fn a_sink_gives_up_on_a_source_that_stays_silent() {
        let mut source = source(|| {
            let sink = sink();
            println!("sink {}", sink.id());
            thread::sleep(Duration::MAX);
        });
        let mut child = source.env(TIMEOUT.0, "0.5").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let sink = lines.find_map(|line| line.strip_prefix("sink ")?.parse().ok()).unwrap();
        send_signal(child.id(), libc::SIGSTOP);
        thread::sleep(Duration::from_secs(20));
        let was_patient = !is_gone(sink);
        thread::sleep(Duration::from_secs(15));
        let gave_up = is_gone(sink);
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!((was_patient, gave_up), (true, true));
    }
}
