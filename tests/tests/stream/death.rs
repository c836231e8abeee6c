//! However one side ends, the other learns how, and nothing is left.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, hint, thread};

use offload::{ErrorKind, Pipeline, Process, offload};
use offload_tests::{alone, children, eventually, is_gone, send_signal, source, succeed, tests};

use crate::rig::*;

#[offload]
fn announce_and_spin(sleeper: u32) {
    println!("pids {} {} {sleeper}", std::process::id(), parent_id());
    loop {
        hint::spin_loop();
    }
}

#[offload]
fn abort() {
    std::process::abort()
}

/// Writes to the stream, which the supervisor still has as its standard output.
#[offload]
fn scribble(bytes: &[u8]) {
    let stream = fs::OpenOptions::new().write(true).open(format!("/proc/{}/fd/1", parent_id()));
    stream.unwrap().write_all(bytes).unwrap();
}

#[offload]
fn print_for_ever() {
    loop {
        println!("{:1000}", "");
    }
}

#[offload]
fn shell(script: &str) -> String {
    String::from_utf8(Command::new("sh").args(["-c", script]).output().unwrap().stdout).unwrap()
}

fn shell_here(script: &str) -> String {
    succeed(Command::new("sh").args(["-c", script])).0
}

const SHOW_SIGNALS: &str = "exec grep -E 'Sig(Blk|Ign)' /proc/self/status";

#[offload]
fn hoard() {
    let mut hoard = Vec::new();
    for _ in 0..1024 {
        hoard.push(hint::black_box(vec![1u8; 1 << 20]));
    }
}

fn a_killed_source_leaves_nothing(transport: &str) {
    let mut source = source(|| {
        let sink = sink();
        let sleeper = start_sleeper_call().on(&sink).run().unwrap();
        announce_and_spin_call(sleeper).on(&sink).run().unwrap();
    });
    let mut source = through(transport, &mut source).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(source.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("pids")).unwrap();
    let pids: Vec<u32> = line.split(' ').skip(1).map(|pid| pid.parse().unwrap()).collect();
    assert!(!pids.iter().copied().any(is_gone));
    source.kill().unwrap();
    source.wait().unwrap();
    expect_gone(&pids);
}

fn held() -> (usize, usize, Vec<u32>) {
    let count = |folder| fs::read_dir(folder).unwrap().count();
    (count("/proc/self/fd"), count("/proc/self/task"), children())
}

tests! {
    fn a_sink_that_runs_out_of_its_memory_limit_says_so_on_either_link() {
        #[offload]
        fn hoard(piece: usize) {
            loop {
                std::hint::black_box(vec![1u8; piece].leak());
            }
        }
        #[offload]
        fn try_to_reserve() -> bool {
            std::hint::black_box(Vec::<u8>::new()).try_reserve(1 << 30).is_ok()
        }
        #[offload]
        fn abort() {
            std::process::abort();
        }
        for engine in [offload::Engine::local(), engine()] {
            let builder = Process::builder(&engine).memory_limit(64 << 20);
            for (piece, backtrace) in [(100, "0"), (100, "1"), (1 << 30, "0"), (1 << 30, "1")] {
                let process = builder.clone().env("RUST_BACKTRACE", backtrace).build().unwrap();
                let error = hoard_call(piece).on(&process).run().unwrap_err();
                assert!(error.kind() == ErrorKind::ProcessDied && error.to_string().contains("raise `memory_limit`"), "{error}");
            }
            let process = builder.build().unwrap();
            assert!(!try_to_reserve_call().on(&process).run().unwrap());
            let error = abort_call().on(&process).run().unwrap_err();
            assert!(!error.to_string().contains("`memory_limit`"), "{error}");
        }
    }

    fn a_spinning_sink_and_its_children_end_with_the_source() {
        a_killed_source_leaves_nothing(r#"exec "$@""#);
    }

    fn they_also_end_behind_a_relay() {
        a_killed_source_leaves_nothing(RELAY);
    }

    fn a_crash_keeps_its_signal_behind_a_relay_and_takes_the_children() {
        let mut source = source(|| {
            let sink = sink();
            let sleeper = start_sleeper_call().on(&sink).run().unwrap();
            let error = abort_call().on(&sink).run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
            assert_eq!(error.exit_status().unwrap().signal(), Some(libc::SIGABRT), "{error}");
            expect_gone(&[sleeper]);
        });
        succeed(through(RELAY, &mut source));
    }

    fn a_crash_is_seen_though_another_process_keeps_the_stream_open() {
        let mut source = source(|| {
            let sink = sink();
            let start = Instant::now();
            let error = abort_call().on(&sink).run().unwrap_err();
            assert_eq!(error.exit_status().unwrap().signal(), Some(libc::SIGABRT), "{error}");
            assert!(start.elapsed() < Duration::from_secs(5));
            send_signal(fs::read_to_string("pid").unwrap().trim().parse().unwrap(), libc::SIGKILL);
        });
        succeed(through(r#"sleep 100 & echo $! >pid; exec "$@""#, &mut source));
    }

    fn a_stopped_sink_with_unread_requests_can_be_killed() {
        let mut source = source(|| {
            let sink = sink();
            let pids = [sink.id(), supervisor_of(&sink), start_sleeper_call().on(&sink).run().unwrap()];
            send_signal(sink.id(), libc::SIGSTOP);
            let queued = sum_call(&vec![1; 8 << 20]).on(&sink).spawn();
            let error = thread::scope(|scope| {
                let blocked = scope.spawn(|| sum_call(&vec![1; 8 << 20]).on(&sink).run());
                thread::sleep(Duration::from_millis(100));
                sink.kill();
                blocked.join().unwrap().unwrap_err()
            });
            assert_eq!(error.exit_status().unwrap().signal(), Some(libc::SIGKILL), "{error}");
            assert_eq!(queued.wait().unwrap_err().kind(), ErrorKind::ProcessDied);
            expect_gone(&pids);
        });
        succeed(through(RELAY, &mut source));
    }

    fn a_time_limit_holds_though_the_transport_is_frozen() {
        let mut source = source(|| {
            let sink = sink();
            freeze_transport(&sink);
            let start = Instant::now();
            let call = nap_call(100_000).on(&sink).kill_after(Duration::from_millis(50));
            assert_eq!(call.run().unwrap_err().kind(), ErrorKind::TimedOut);
            assert!(start.elapsed() < Duration::from_secs(5));
            expect_gone(&[sink.id()]);
        });
        succeed(through(RELAY, &mut source));
    }

    fn a_time_limit_holds_though_nobody_reads_the_output() {
        let mut source = source(|| {
            let call = print_for_ever_call().on(&sink()).kill_after(Duration::from_millis(300));
            assert_eq!(call.run().unwrap_err().kind(), ErrorKind::TimedOut);
        });
        let (_unread, output) = std::io::pipe().unwrap();
        assert!(source.stdout(output).status().unwrap().success());
    }

    fn the_sink_ends_with_its_supervisor() {
        let sink = sink();
        let call = nap_call(100_000).on(&sink).spawn();
        send_signal(supervisor_of(&sink), libc::SIGKILL);
        let error = call.wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ProcessDied);
        assert!(error.to_string().contains("disconnected"), "{error}");
        expect_gone(&[sink.id()]);
    }

    fn garbage_from_the_sink_kills_it() {
        let noise: Vec<u8> = (0..5000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        for garbage in [&b"x"[..], b"a line from a background job\n", &[0; 48], &[0xff; 4096], &noise] {
            let sink = sink();
            let error = scribble_call(garbage).on(&sink).run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
            assert!(error.to_string().contains("garbage"), "{error}");
            expect_gone(&[sink.id()]);
        }
    }

    #[ignore = "needs the cross rig"]
    fn the_memory_limit_holds_under_qemu_which_ignores_it() {
        let mut source = source(|| {
            let sink = Process::builder(&engine()).memory_limit(128 << 20).build().unwrap();
            assert_eq!(sum_call(&vec![1; 16 << 20]).on(&sink).run().unwrap(), 4096);
            let error = hoard_call().on(&sink).run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
            assert!(error.to_string().contains("memory limit"), "{error}");
        });
        succeed(source.env(runner_variable(), format!("qemu-{}", std::env::consts::ARCH)));
    }

    fn a_broken_stream_raises_no_sigpipe() {
        alone(|| {
            // SAFETY: this sets no handler.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
            let sink = sink();
            let supervisor = supervisor_of(&sink);
            send_signal(sink.id(), libc::SIGSTOP);
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(200));
                send_signal(supervisor, libc::SIGKILL);
            });
            let error = sum_call(&vec![1; 8 << 20]).on(&sink).run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ProcessDied);
        });
    }

    fn children_inherit_no_descriptor_and_no_signal_setting() {
        alone(|| {
            let sink = sink();
            assert_eq!(shell_call("ls /proc/$$/fd").on(&sink).run().unwrap(), "0\n1\n2\n");
            assert_eq!(shell_call(SHOW_SIGNALS).on(&sink).run().unwrap(), shell_here(SHOW_SIGNALS));
        });
    }

    fn a_signal_that_the_source_ignores_stays_ignored() {
        alone(|| {
            // SAFETY: this sets no handler.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
            let sink = sink();
            send_signal(sink.id(), libc::SIGHUP);
            assert_eq!(shell_call(SHOW_SIGNALS).on(&sink).run().unwrap(), shell_here(SHOW_SIGNALS));
        });
    }

    fn dead_links_free_their_threads_and_descriptors_while_they_are_still_held() {
        alone(|| {
            let crash = |round: u32| {
                let sink = sink();
                let pipeline = Pipeline::new(&sink).unwrap();
                assert_eq!(add_call(1, 2).on(&pipeline).run().unwrap(), 3);
                if round.is_multiple_of(2) { sink.kill() }
                assert!(abort_call().on(&pipeline).run().is_err());
                (sink, pipeline)
            };
            let before = held();
            let _dead: Vec<_> = (0..20).map(crash).collect();
            eventually(Duration::from_secs(20), "all is given back", || {
                let now = held();
                // The runtime's own timer and helper threads may stay.
                (now.0, &now.2) == (before.0, &before.2) && now.1 <= before.1 + 2
            });
        });
    }
}
