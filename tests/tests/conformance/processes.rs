//! Starting a process, what keeps it alive, and how it ends.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, thread};

use offload::{Buffer, ErrorKind, Pipeline, Place, Process, UserEvent, offload};
use offload_tests::{
    Census, all_threads_are, alone, eventually, is_gone, on_local, send_signal, source, tests,
};

use crate::support::*;

#[offload]
fn spin_after_telling() {
    println!("sink {}", std::process::id());
    loop {
        std::hint::spin_loop();
    }
}

/// Starts a source in a process group of its own, and reads the id that its sink prints.
fn start(command: &mut Command) -> (Child, u32) {
    let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let sink = lines.find_map(|line| line.unwrap().split_once("sink ")?.1.parse().ok());
    (child, sink.unwrap())
}

tests! {
    fn threads_sets_the_variable_of_each_library() {
        #[offload]
        fn sizes() -> [String; 4] {
            ["RAYON", "OMP", "OPENBLAS", "MKL"].map(|name| std::env::var(format!("{name}_NUM_THREADS")).unwrap())
        }
        let builder = Process::builder(&engine());
        let process = builder.clone().threads(5).env("MKL_NUM_THREADS", "1").build().unwrap();
        assert_eq!(sizes_call().on(&process).run().unwrap(), ["5", "5", "5", "1"]);
        fails(builder.threads(0).build(), ErrorKind::Launch, &["zero `threads`"]);
    }

    fn a_process_gets_its_arguments_and_variables_as_text() {
        #[offload]
        fn surroundings() -> (Vec<String>, Option<String>) {
            (env::args().skip(1).collect(), env::var("ODD").ok())
        }
        let odd = "two words; $HOME 'quoted' \"twice\" \\ * \n end";
        let process = Process::builder(&engine()).arg(odd).arg("").arg("--list").env("ODD", odd).build().unwrap();
        assert_eq!(process.install(surroundings), (vec![odd.into(), "".into(), "--list".into()], Some(odd.into())));
    }

    fn shutdown_finishes_queued_calls_and_takes_no_new_ones() {
        let (process, gate, start) = (process(), Gate::new(), UserEvent::new());
        let [a, b] = pipelines(&process);
        let calls = [wait_at_call(gate).on(&a).spawn(), pid_call().on(&b).after(&start.event()).spawn()];
        let id = process.id();
        let closing = thread::spawn(move || process.shutdown(Duration::MAX));
        eventually(SOON, "new calls are refused", || pid_call().on(&a).spawn().event().wait_timeout(Duration::ZERO).is_err());
        gate.open();
        thread::sleep(A_WHILE);
        assert!(!closing.is_finished());
        start.signal();
        assert_eq!(closing.join().unwrap().unwrap().code(), Some(0));
        assert_eq!(calls.map(|call| call.wait().unwrap()), [id; 2]);
        fails(pid_call().on(&b).run(), ErrorKind::ProcessDied, &["pid"]);
        assert!(is_gone(id));
    }

    fn shutdown_kills_a_process_that_takes_too_long() {
        let process = process();
        let (id, call) = (process.id(), hang_call().on(&process).spawn());
        fails(process.shutdown(A_WHILE), ErrorKind::TimedOut, &["100ms"]);
        fails(call.wait(), ErrorKind::ProcessDied, &["hang"]);
        eventually(SOON, "it is gone", || is_gone(id));
    }

    fn shutdown_gives_the_status_of_a_process_that_has_died() {
        let process = process();
        crash_call().on(&process).run().unwrap_err();
        assert_eq!(process.shutdown(SOON).unwrap().signal(), Some(libc::SIGSEGV));
    }

    fn a_killed_process_stays_dead() {
        let (process, gate) = (process(), Gate::new());
        let call = wait_at_call(gate).on(&process).spawn();
        gate.expect(1);
        process.kill();
        process.kill();
        gate.open();
        fails(call.wait(), ErrorKind::ProcessDied, &["wait_at", "SIGKILL"]);
        fails(pid_call().on(&process).run(), ErrorKind::ProcessDied, &["pid"]);
        fails(Pipeline::new(&process), ErrorKind::ProcessDied, &[]);
    }

    fn pipelines_and_unfinished_calls_keep_a_process_alive() {
        let (process, gate) = (process(), Gate::new());
        let (id, [pipeline]) = (process.id(), pipelines(&process));
        drop(process);
        thread::sleep(A_WHILE);
        assert_eq!(pipeline.install(pid), id);
        let call = wait_at_call(gate).on(&pipeline).spawn();
        drop(pipeline);
        thread::sleep(A_WHILE);
        gate.open();
        eventually(SOON, "it ends after its last call", || is_gone(id));
        assert_eq!(call.wait().unwrap(), id);
    }

    fn the_default_process_outlives_the_thread_that_started_it() {
        alone(|| {
            let first = thread::spawn(pid).join().unwrap();
            thread::sleep(A_WHILE);
            assert_eq!(pid(), first);
        });
    }

    fn a_busy_sink_ends_with_a_source_that_is_killed() {
        let (mut child, sink) = start(&mut source(spin_after_telling));
        child.kill().unwrap();
        child.wait().unwrap();
        eventually(Duration::from_secs(2), "the sink is gone", || is_gone(sink));
    }

    fn ctrl_c_ends_source_and_sink() {
        let (mut child, sink) = start(&mut source(|| {
            offload_tests::on_signal(libc::SIGINT, None);
            spin_after_telling();
        }));
        offload_tests::signal_group(child.id(), libc::SIGINT);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
        eventually(Duration::from_secs(2), "the sink is gone", || is_gone(sink));
    }

    fn a_source_that_handles_ctrl_c_can_still_read_its_buffer() {
        static INTERRUPTED: AtomicBool = AtomicBool::new(false);
        extern "C" fn note(_: i32) {
            INTERRUPTED.store(true, SeqCst);
        }
        #[offload]
        fn fill(buffer: &mut Buffer<u8>) {
            buffer.map_mut().fill(9);
        }
        let (mut child, _) = start(&mut source(|| {
            offload_tests::on_signal(libc::SIGINT, Some(note));
            let (sink, mut buffer) = (pid(), Buffer::zeroed(100).unwrap());
            fill(&mut buffer);
            println!("sink {sink}");
            eventually(SOON, "Ctrl-C", || INTERRUPTED.load(SeqCst));
            thread::sleep(A_WHILE);
            assert_eq!((buffer.map(), pid()), (&[9; 100][..], sink));
        }));
        offload_tests::signal_group(child.id(), libc::SIGINT);
        assert!(child.wait().unwrap().success());
    }

    fn a_stopped_sink_can_be_killed() {
        let process = process();
        send_signal(process.id(), libc::SIGSTOP);
        eventually(SOON, "it stops", || all_threads_are('T', process.id()));
        fails(pid_call().on(&process).kill_after(A_WHILE).run(), ErrorKind::TimedOut, &["pid"]);
        eventually(SOON, "it is gone", || is_gone(process.id()));
    }

    fn many_sinks_leave_nothing_and_reap_no_stranger() {
        alone(|| {
            let cycle = |n: usize| {
                let process = process();
                assert_eq!(process.install(|| add(1, 1)), 2);
                if n.is_multiple_of(10) {
                    fails(crash_call().on(&process).spawn().event().wait(), ErrorKind::ProcessDied, &[]);
                }
                process.id()
            };
            // The first sink opens what is then kept for all.
            let first = cycle(0);
            eventually(SOON, "the first is gone", || is_gone(first));
            thread::sleep(Duration::from_secs(1));
            let mut stranger = Command::new("false").spawn().unwrap();
            let before = Census::take();
            (0..if on_local() { 2000 } else { 12 }).for_each(|n| _ = cycle(n));
            before.must_return(SOON);
            assert_eq!(stranger.wait().unwrap().code(), Some(1));
        });
    }

    fn many_short_threads_leave_nothing() {
        #[offload]
        fn census() -> Census {
            Census::take()
        }
        alone(|| {
            let burst = |threads: u64| {
                for batch in 0..threads / 50 {
                    let calls: Vec<_> = (0..50).map(|n| thread::spawn(move || add(batch, n) - n)).collect();
                    assert!(calls.into_iter().all(|call| call.join().unwrap() == batch));
                }
            };
            burst(200);
            // On some links each pipeline holds descriptors, so take this thread's and fill the spares.
            census();
            let together = std::sync::Barrier::new(50);
            thread::scope(|scope| {
                let threads: Vec<_> = (0..50).map(|_| scope.spawn(|| (add(1, 1), together.wait()))).collect();
                threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
            });
            let (here, there) = (Census::take(), census());
            burst(if on_local() { 10_000 } else { 500 });
            here.must_return(SOON);
            // Up to 16 pipelines are kept for later threads.
            eventually(SOON, "the sink's threads end", || census().threads <= there.threads + 16);
            // qemu itself keeps memory for each thread that has ended.
            if env::var("OFFLOAD_TEST_ARCH").map_or(true, |arch| arch == env::consts::ARCH) {
                assert!(census().resident < there.resident + (16 << 20));
            }
        });
    }
}
