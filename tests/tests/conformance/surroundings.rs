//! Sources in real places: daemons, terminals, shell pipelines and full disks.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{panic, ptr, thread};

use offload::{Buffer, ErrorKind, Place, Pool, Process, offload};
use offload_tests::{allowed_cpus, alone, source, succeed, tests};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::support::*;

#[offload]
fn increment_noisily(buffer: &mut Buffer<u8>) {
    println!("out");
    eprintln!("err");
    buffer.map_mut().iter_mut().for_each(|byte| *byte += 1);
}

#[offload]
fn print_line(text: &str) {
    println!("{text}");
}

#[offload]
fn print_for_ever() {
    loop {
        println!("y");
    }
}

/// Whether a line could be written to standard output, and to standard error.
#[offload]
fn try_to_print() -> [bool; 2] {
    [io::stdout().write_all(b"out\n").is_ok(), io::stderr().write_all(b"err\n").is_ok()]
}

fn close_as_a_daemon(numbers: &[i32]) {
    // SAFETY: nothing in the scenario owns these descriptors.
    numbers.iter().for_each(|&number| _ = unsafe { libc::close(number) });
}

fn a_daemon_keeps_its_data(closed: &[i32]) {
    close_as_a_daemon(closed);
    let mut buffer = Buffer::from_slice(&[7u8; 4096]).unwrap();
    for round in 1..=2 {
        close_as_a_daemon(closed);
        let process = process();
        println!("from the source");
        eprintln!("from the source");
        process.install(|| increment_noisily(&mut buffer));
        assert!(buffer.map().iter().all(|&byte| byte == 7 + round));
        for number in closed {
            let file = fs::read_link(format!("/proc/self/fd/{number}"));
            assert!(file.ok().is_none_or(|file| file == *"/dev/null"));
        }
    }
}

/// Runs `scenario` as `app | head -1`, and expects it to end well.
fn into_head(scenario: impl FnOnce()) {
    let mut child = source(scenario).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "y"));
    drop(lines);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn full_device() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

/// A pseudo-terminal that stops a background job when it prints, as after `stty tostop`.
fn terminal() -> (File, OwnedFd) {
    // SAFETY: each pointer is null or to a local, and the descriptors are new.
    unsafe {
        let (mut user, mut program, mut settings) = (0, 0, std::mem::zeroed());
        assert_eq!(
            libc::openpty(&mut user, &mut program, ptr::null_mut(), ptr::null(), ptr::null()),
            0
        );
        assert_eq!(libc::tcgetattr(program, &mut settings), 0);
        settings.c_lflag |= libc::TOSTOP;
        assert_eq!(libc::tcsetattr(program, libc::TCSANOW, &settings), 0);
        let ends = [user, program].map(|end| OwnedFd::from_raw_fd(end));
        ends.iter().for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC).unwrap());
        let [user, program] = ends;
        (user.into(), program)
    }
}

/// Runs `scenario` in the foreground of a terminal, and returns what the user sees.
fn in_a_terminal(scenario: impl FnOnce()) -> String {
    let mut command = source(scenario);
    let (mut user, program) = terminal();
    command.stdout(program.try_clone().unwrap()).stderr(program);
    let take_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdout())?)
    };
    // SAFETY: it makes only system calls.
    let mut child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();
    drop(command);
    let mut seen = Vec::new();
    // A terminal that everybody has left gives an error, and no end of file.
    let _ = user.read_to_end(&mut seen);
    let seen = String::from_utf8_lossy(&seen).into_owned();
    assert!(child.wait().unwrap().success(), "{seen}");
    seen
}

tests! {
    fn a_daemon_without_stderr_keeps_its_data() { alone(|| a_daemon_keeps_its_data(&[2])) }
    fn a_daemon_without_stdout_keeps_its_data() { alone(|| a_daemon_keeps_its_data(&[1])) }
    fn a_daemon_without_any_standard_stream_keeps_its_data() { alone(|| a_daemon_keeps_its_data(&[0, 1, 2])) }

    fn a_sink_does_not_hold_a_pipe_of_the_source_open() {
        alone(|| {
            let (mut reader, writer) = io::pipe().unwrap();
            let far_up = rustix::io::fcntl_dupfd_cloexec(&writer, 200).unwrap();
            fcntl_setfd(&writer, FdFlags::empty()).unwrap();
            fcntl_setfd(&far_up, FdFlags::empty()).unwrap();
            let process = process();
            drop((writer, far_up));
            rustix::io::ioctl_fionbio(&reader, true).unwrap();
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            assert_eq!(process.install(|| add(1, 1)), 2);
        });
    }

    fn a_sink_and_its_children_print_to_a_terminal_that_stops_background_jobs() {
        #[offload]
        fn print_twice() {
            println!("from the sink");
            assert!(Command::new("sh").args(["-c", "echo from its child"]).status().unwrap().success());
        }
        let seen = in_a_terminal(|| print_twice_call().kill_after(SOON).run().unwrap());
        assert!(seen.contains("from the sink") && seen.contains("from its child"), "{seen}");
    }

    fn a_prompt_on_the_terminal_is_an_error() {
        #[offload]
        fn prompt() -> io::Result<usize> {
            File::open("/dev/tty")?.read(&mut [0])
        }
        in_a_terminal(|| assert!(prompt_call().kill_after(SOON).run().unwrap().is_err()));
    }

    fn a_call_that_prints_for_ever_ends_when_the_reader_leaves() {
        into_head(|| {
            fails(print_for_ever_call().kill_after(SOON).run(), ErrorKind::Panicked, &["Broken pipe"]);
            assert_eq!(try_to_print(), [false, true]);
        });
    }

    fn calls_that_print_a_line_each_fail_when_the_reader_leaves() {
        into_head(|| {
            let failed = (0..100_000).map(|_| print_line_call("y").run()).find(Result::is_err);
            fails(failed.unwrap(), ErrorKind::Panicked, &["Broken pipe"]);
        });
    }

    fn a_child_that_prints_for_ever_ends_when_the_reader_leaves() {
        #[offload]
        fn run_yes() -> bool {
            Command::new("yes").status().unwrap().success()
        }
        into_head(|| assert!(!run_yes_call().kill_after(SOON).run().unwrap()));
    }

    fn printing_to_a_full_device_fails_in_the_function() {
        alone(|| {
            rustix::stdio::dup2_stdout(full_device()).unwrap();
            assert_eq!(try_to_print(), [false, true]);
            fails(print_line_call("lost").run(), ErrorKind::Panicked, &["No space left"]);
            rustix::stdio::dup2_stderr(full_device()).unwrap();
            assert_eq!(process().install(try_to_print), [false, false]);
        });
    }

    fn lines_of_several_sinks_stay_whole_in_one_pipe() {
        const LINES: usize = 3000;
        #[offload]
        fn print_many(letter: char, gate: Gate) {
            let line = letter.to_string().repeat(100);
            gate.pass();
            (0..LINES).for_each(|_| println!("{line}"));
        }
        let (out, _) = succeed(&mut source(|| {
            let gate = Gate::new();
            let calls = ['A', 'B', 'C', 'D'].map(|letter| print_many_call(letter, gate).on(&process()).spawn());
            gate.expect(4);
            gate.open();
            calls.into_iter().for_each(|call| call.wait().unwrap());
        }));
        for letter in ["A", "B", "C", "D"] {
            let whole = letter.repeat(100);
            assert_eq!(out.lines().filter(|line| *line == whole).count(), LINES);
        }
    }

    fn a_sink_gets_no_cpus_or_blocked_signals_from_the_thread_that_starts_it() {
        #[offload]
        fn settings() -> (usize, bool) {
            // SAFETY: all zeros is a valid set, and the other pointer may be null.
            let is_blocked = unsafe {
                let mut blocked = std::mem::zeroed();
                libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
                libc::sigismember(&blocked, libc::SIGUSR1) == 1
            };
            (allowed_cpus().len(), is_blocked)
        }
        let (usual, mut one) = (process().install(settings), rustix::thread::CpuSet::new());
        one.set(allowed_cpus()[0]);
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        assert_eq!(process().install(settings), usual);
        // COI's library, and not offload, starts the sinks of its emulator.
        if !engine().to_string().starts_with("coi") {
            // SAFETY: as above.
            unsafe {
                let mut blocked = std::mem::zeroed();
                libc::sigaddset(&mut blocked, libc::SIGUSR1);
                libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, ptr::null_mut());
            }
            assert_eq!(process().install(settings), usual);
        }
    }

    fn settings_that_cannot_hold_are_refused() {
        let builder = Process::builder(&engine());
        let no_memory = builder.clone().memory_limit(0);
        fails(no_memory.clone().build(), ErrorKind::Launch, &["memory_limit"]);
        fails(Pool::builder().add(no_memory, 2).build(), ErrorKind::Launch, &["memory_limit"]);
        fails(builder.clone().arg("a\0b").build(), ErrorKind::Launch, &["NUL"]);
        fails(builder.env("A=B", "C").build(), ErrorKind::Launch, &["cannot name a variable"]);
    }

    fn a_panic_that_is_resumed_from_another_thread_keeps_its_place() {
        const FIRST_LINE: u32 = line!();
        #[offload]
        fn panic_elsewhere(kind: u32) {
            let _ = panic::catch_unwind(|| panic!("an earlier one"));
            let work = move || match kind {
                0 => panic!("plain"),
                1 => panic!("number {kind}"),
                _ => panic::panic_any(kind),
            };
            let payload = thread::spawn(work).join().unwrap_err();
            let _ = thread::spawn(|| panic!("a later one")).join();
            // This is what rayon does.
            panic::resume_unwind(payload);
        }
        for kind in 0..3 {
            let place = format!("{}:{}:", file!(), FIRST_LINE + 5 + kind);
            fails(panic_elsewhere_call(kind).run(), ErrorKind::Panicked, &[&place]);
        }
    }
}
