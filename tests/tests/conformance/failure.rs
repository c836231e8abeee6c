//! Panics, crashes and time limits.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{panic, thread};

use offload::{Buffer, ErrorKind, Place, Process, UserEvent, offload};
use offload_tests::{alone, die_of, eventually, is_gone, source, succeed, tests};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Fate {
    Abort,
    Segfault,
    Overflow,
    ExitZero,
    Killed,
}

#[offload]
fn meet(fate: Fate, gate: Gate, values: &mut [u32], text: &mut String, buffer: &mut Buffer<u32>) {
    fn descend(depth: u64) -> u64 {
        if std::hint::black_box(depth) == u64::MAX {
            0
        } else {
            descend(depth + 1) ^ std::hint::black_box(depth)
        }
    }
    values.fill(0);
    text.clear();
    buffer.map_mut().fill(0);
    gate.pass();
    match fate {
        Fate::Abort => std::process::abort(),
        Fate::Segfault => die_of(libc::SIGSEGV),
        Fate::Overflow => drop(std::hint::black_box(descend(0).to_string())),
        Fate::ExitZero => std::process::exit(0),
        Fate::Killed => die_of(libc::SIGKILL),
    }
}

/// Starts a child that would outlive the sink, and returns its id.
#[offload]
fn start_sleeper() -> u32 {
    Command::new("sleep").arg("1000").spawn().unwrap().id()
}

fn dies(fate: Fate, signal: Option<i32>, words: &str) {
    let (process, other, gate) = (process(), process(), Gate::new());
    let [main, side] = pipelines(&process);
    let (mut values, mut text) = (vec![7; 100_000], "kept".to_owned());
    let mut buffer = Buffer::from_slice(&[7; 100]).unwrap();
    let never = UserEvent::new();
    let dying = meet_call(fate, gate, &mut values, &mut text, &mut buffer).on(&main).spawn();
    let behind = add_call(1, 1).on(&main).spawn();
    let blocked = add_call(1, 1).on(&main).after(&never.event()).spawn();
    let beside = hang_call().on(&side).spawn();
    let dependent = add_call(1, 1).on(&other).after(&dying.event()).spawn();
    gate.expect(1);
    gate.open();

    let error = fails(dying.wait(), ErrorKind::ProcessDied, &["meet", words]);
    let noticed = Instant::now();
    let status = error.exit_status().unwrap();
    assert_eq!((status.signal(), status.code()), (signal, signal.is_none().then_some(0)));
    fails(behind.wait(), ErrorKind::ProcessDied, &["add", "meet", words]);
    fails(blocked.wait(), ErrorKind::ProcessDied, &["add", "meet", words]);
    fails(beside.wait(), ErrorKind::ProcessDied, &["hang", words]);
    fails(dependent.wait(), ErrorKind::Cancelled, &["meet", words]);
    fails(buffer.try_map(..), ErrorKind::Cancelled, &["meet", words]);
    assert!(noticed.elapsed() < Duration::from_secs(1));
    assert!(values == [7; 100_000] && text == "kept");
    fails(add_call(1, 1).on(&process).run(), ErrorKind::ProcessDied, &[words]);
    assert_eq!(other.install(|| add(1, 1)), 2);
}

tests! {
    fn an_abort_fails_every_waiter() { dies(Fate::Abort, Some(libc::SIGABRT), "SIGABRT") }
    fn a_segfault_fails_every_waiter() { dies(Fate::Segfault, Some(libc::SIGSEGV), "SIGSEGV") }
    fn a_stack_overflow_fails_every_waiter() { dies(Fate::Overflow, Some(libc::SIGSEGV), "SIGSEGV") }
    fn an_exit_fails_every_waiter() { dies(Fate::ExitZero, None, "exit status: 0") }
    fn a_sigkill_fails_every_waiter() { dies(Fate::Killed, Some(libc::SIGKILL), "SIGKILL") }

    fn a_stack_overflow_says_so() {
        let (_, stderr) = succeed(&mut source(|| dies(Fate::Overflow, Some(libc::SIGSEGV), "SIGSEGV")));
        assert!(stderr.contains("overflowed its stack"), "{stderr}");
    }

    fn the_call_after_a_crash_gets_a_new_default_process() {
        alone(|| {
            let first = pid();
            let payload = panic::catch_unwind(crash).unwrap_err();
            let text = payload.downcast_ref::<String>().unwrap();
            assert!(text.contains("crash") && text.contains("SIGSEGV"), "{text}");
            let second = thread::spawn(pid).join().unwrap();
            assert!(second != first && pid() == second && is_gone(first));
        });
    }

    fn a_panic_resumes_in_the_caller_and_is_printed_once() {
        #[offload]
        fn complain(n: u32, values: &mut [u8]) {
            values.fill(0);
            panic!("bad {n}");
        }
        let mut scenario = source(|| {
            let (before, mut values) = (pid(), vec![1; 100_000]);
            let payload = panic::catch_unwind(panic::AssertUnwindSafe(|| complain(7, &mut values)));
            assert_eq!(payload.unwrap_err().downcast_ref::<String>().unwrap(), "bad 7");
            assert!(values == [1; 100_000] && pid() == before);
        });
        let (_, stderr) = succeed(scenario.env("RUST_BACKTRACE", "1"));
        for once in ["bad 7", concat!("panicked at ", file!()), "stack backtrace"] {
            assert_eq!(stderr.matches(once).count(), 1, "{once}: {stderr}");
        }
    }

    fn a_panics_error_has_its_place_and_its_message_or_a_fallback() {
        #[offload]
        fn throw() {
            struct Odd;
            panic::panic_any(Odd);
        }
        fails(boom_call().run(), ErrorKind::Panicked, &["boom", "support.rs:"]);
        fails(throw_call().run(), ErrorKind::Panicked, &["throw", "not text", file!()]);
        assert_eq!(add(1, 2), 3);
    }

    fn kill_after_kills_the_process_and_its_children() {
        let process = process();
        let [main, side] = pipelines(&process);
        let sleeper = main.install(start_sleeper);
        let beside = hang_call().on(&side).spawn();
        let late = hang_call().on(&main).kill_after(A_WHILE).spawn();
        let behind = add_call(1, 1).on(&main).spawn();
        fails(late.wait(), ErrorKind::TimedOut, &["hang", "100ms"]);
        fails(behind.wait(), ErrorKind::ProcessDied, &["add", "hang", "time limit"]);
        fails(beside.wait(), ErrorKind::ProcessDied, &["hang", "time limit"]);
        eventually(SOON, "both are gone", || is_gone(process.id()) && is_gone(sleeper));
    }

    fn kill_after_counts_from_the_start_and_ends_with_the_call() {
        let (process, gate, limit) = (process(), Gate::new(), Duration::from_secs(2));
        let [pipeline] = pipelines(&process);
        wait_at_call(gate).on(&pipeline).spawn();
        let limited = add_call(1, 1).on(&pipeline).kill_after(limit).spawn();
        let unread = add_call(2, 2).on(&process).kill_after(limit).spawn();
        thread::sleep(limit + A_WHILE);
        gate.open();
        assert_eq!((limited.wait().unwrap(), unread.wait().unwrap()), (2, 4));
        assert_eq!(add_call(3, 3).on(&pipeline).kill_after(Duration::MAX).run().unwrap(), 6);
    }

    fn a_crash_is_noticed_although_a_child_lives_and_the_child_dies() {
        let process = process();
        let sleeper = process.install(start_sleeper);
        fails(crash_call().on(&process).run(), ErrorKind::ProcessDied, &["SIGSEGV"]);
        eventually(SOON, "the child is gone", || is_gone(sleeper));
    }

    fn children_inherit_no_descriptors_and_no_signal_settings() {
        #[offload]
        fn inspect_child() -> (usize, Vec<Option<i32>>) {
            let listing = Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
            let end_with = |signal| {
                let mut child = Command::new("sleep").arg("1000").stdin(Stdio::null()).spawn().unwrap();
                offload_tests::send_signal(child.id(), signal);
                child.wait().unwrap().signal()
            };
            let signals = [libc::SIGINT, libc::SIGPIPE, libc::SIGTERM];
            (listing.split(u8::is_ascii_whitespace).filter(|name| !name.is_empty()).count(), signals.map(end_with).into())
        }
        alone(|| {
            // Whatever started the tests may ignore SIGINT, and pass descriptors of its own down.
            offload_tests::on_signal(libc::SIGINT, None);
            let inherited = Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
            let (descriptors, signals) = inspect_child();
            assert!((4..=inherited.iter().filter(|byte| **byte == b'\n').count()).contains(&descriptors));
            assert_eq!(signals, [libc::SIGINT, libc::SIGPIPE, libc::SIGTERM].map(Some));
        });
    }

    fn a_write_to_a_closed_pipe_is_an_error_in_the_sink() {
        #[offload]
        fn write_to_nobody() -> std::io::Result<()> {
            let (_, mut writer) = std::io::pipe()?;
            std::io::Write::write_all(&mut writer, b"x")
        }
        // The newer thread is the one whose thread-locals an old qemu-i386 would hand to this one.
        let [older, _newer] = pipelines(&process());
        let before = older.install(whereabouts);
        assert_eq!(older.install(write_to_nobody).unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
        assert_eq!(older.install(whereabouts), before);
    }

    fn a_memory_limit_ends_a_greedy_call() {
        #[offload]
        fn hoard(mebibytes: usize) -> usize {
            let hoard: Vec<Vec<u8>> = (0..mebibytes).map(|_| vec![1; 1 << 20]).collect();
            // An emulated sink is watched from outside, which takes a moment.
            thread::sleep(5 * A_WHILE);
            std::hint::black_box(hoard).len()
        }
        let process = Process::builder(&engine()).memory_limit(300 << 20).build().unwrap();
        assert_eq!(process.install(|| hoard(20)), 20);
        fails(hoard_call(1000).on(&process).run(), ErrorKind::ProcessDied, &["hoard"]);
    }
}
