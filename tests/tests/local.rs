//! What only the shared-memory link has: its launch, its memory, and its cost when idle.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{env, fs, thread};

use offload::{Buffer, Engine, ErrorKind, Place, Process, UserEvent, offload};
use offload_tests::{
    Census, Folder, all_threads_are, allowed_cpus, alone, eventually, is_gone, proc_field,
    send_signal, source, succeed, tests,
};
use rustix::process::{Resource, Rlimit};

const SOON: Duration = Duration::from_secs(30);

#[offload]
fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
fn pid() -> u32 {
    std::process::id()
}

#[offload]
fn grow(values: &mut [u8]) -> Vec<u8> {
    values.iter_mut().step_by(4096).for_each(|value| *value += 1);
    values.to_vec()
}

/// Overwrites all the shared memory that the sink has mapped, as a wild pointer might.
#[offload]
fn scribble(seed: u64, then_hang: bool) -> Vec<u8> {
    let (maps, mut state) = (fs::read_to_string("/proc/self/maps").unwrap(), seed);
    for line in maps.lines().filter(|line| line.contains("memfd:offload")) {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        for address in (start..end).step_by(8) {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(seed);
            // SAFETY: not at all; the source must survive it.
            unsafe { std::ptr::with_exposed_provenance_mut::<u64>(address).write_volatile(state) };
        }
    }
    while then_hang && std::hint::black_box(true) {
        thread::park();
    }
    vec![1; 10_000]
}

fn local() -> Process {
    Process::new(&Engine::local()).unwrap()
}

fn launch_script(body: &str) -> offload::Error {
    let folder = Folder::new();
    let path = folder.join("image");
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    let error = Process::builder(&Engine::local()).image(path).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Launch, "{error}");
    assert_eq!(Census::take().children, 0);
    error
}

/// Runs `child` in a forked child, and returns its exit code.
fn forked(child: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the other threads are idle, and the child ends with `_exit`.
    unsafe {
        let (pid, mut status) = (libc::fork(), 0);
        if pid == 0 {
            libc::_exit(child());
        }
        libc::waitpid(pid, &mut status, 0);
        if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { -1 }
    }
}

tests! {
    fn cancelling_a_call_that_cannot_be_sent_spares_the_next() {
        #[offload]
        fn length(bytes: &[u8]) -> usize {
            bytes.len()
        }
        alone(|| {
            let limit = Rlimit { current: Some(4 << 20), maximum: None };
            rustix::process::setrlimit(Resource::Fsize, limit).unwrap();
            let too_large = vec![0; 5 << 20];
            for round in 0..1000 {
                let start = UserEvent::new();
                let doomed = length_call(&too_large).after(&start.event()).spawn();
                let next = add_call(round, 1).spawn();
                thread::scope(|scope| {
                    scope.spawn(|| start.signal());
                    thread::sleep(Duration::from_micros(round % 100));
                    doomed.cancel();
                });
                assert!(doomed.wait().is_err());
                assert_eq!(next.wait().unwrap(), round + 1);
            }
        });
    }

    fn an_image_that_exits_is_reported_with_its_status_and_stderr() {
        alone(|| {
            let error = Process::builder(&Engine::local()).image("/bin/false").build().unwrap_err();
            assert_eq!((error.kind(), error.exit_status().unwrap().code()), (ErrorKind::Launch, Some(1)));
            let error = launch_script("sleep 1000 & echo 'no such device' >&2; exit 3");
            assert!(error.to_string().contains("no such device"), "{error}");
            assert_eq!(error.exit_status().unwrap().code(), Some(3));
        });
    }

    fn an_image_that_never_answers_is_killed_in_time() {
        let mut scenario = source(|| {
            for script in ["exec sleep 1000", "while echo waiting >&2; do sleep 0.05; done"] {
                let error = launch_script(script);
                assert!(error.to_string().contains("OFFLOAD_START_TIMEOUT"), "{error}");
            }
        });
        succeed(scenario.env("OFFLOAD_START_TIMEOUT", " 0.3S "));
    }

    fn a_sink_inherits_the_environment_and_folder_of_its_start() {
        #[offload]
        fn surroundings() -> (String, std::path::PathBuf) {
            (env::var("FOO").unwrap(), env::current_dir().unwrap())
        }
        let mut scenario = source(|| {
            env::set_current_dir("/usr").unwrap();
            assert_eq!(surroundings(), ("1".into(), "/usr".into()));
        });
        succeed(scenario.env("FOO", "1"));
    }

    fn the_library_path_comes_before_the_inherited_one() {
        #[offload]
        fn library_path() -> String {
            env::var("LD_LIBRARY_PATH").unwrap()
        }
        let builder = Process::builder(&Engine::local()).env("LD_LIBRARY_PATH", "/last");
        let process = builder.library_path("/first").library_path("/se cond").build().unwrap();
        assert_eq!(process.install(library_path), "/first:/se cond:/last");
    }

    fn a_pinned_thread_starts_a_sink_with_all_the_cpus() {
        #[offload]
        fn cpus() -> Vec<usize> {
            allowed_cpus()
        }
        let (all, mut one) = (allowed_cpus(), rustix::thread::CpuSet::new());
        one.set(all[0]);
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        assert_eq!(local().install(cpus), all);
    }

    fn a_scribbling_sink_gives_an_error_or_the_right_value() {
        for seed in 0..12 {
            let process = local();
            assert_eq!(process.install(|| grow(&mut [0; 100_000])).len(), 100_000);
            let hanging = scribble_call(seed, true).on(&process).spawn();
            let behind = add_call(1, 2).on(&process).spawn();
            assert_eq!(hanging.wait().unwrap_err().kind(), ErrorKind::ProcessDied);
            assert_eq!(behind.wait().unwrap_err().kind(), ErrorKind::ProcessDied);

            let process = local();
            process.install(|| grow(&mut [0; 100_000]));
            assert!(scribble_call(seed, false).on(&process).run().map_or(true, |bytes| bytes == [1; 10_000]));
            assert!(add_call(1, 2).on(&process).run().map_or(true, |sum| sum == 3));
        }
    }

    fn a_forked_child_is_refused_and_its_parent_goes_on() {
        alone(|| {
            let (sink, process) = (pid(), local());
            let mut held = Some((process.clone(), Buffer::from_slice(&[7u8]).unwrap(), add_call(1, 1).spawn()));
            let code = forked(|| {
                let refused = |result: offload::Result<u64>| result.is_err_and(|e| e.to_string().contains("forked"));
                let (process, buffer, call) = held.take().unwrap();
                let all = refused(add_call(1, 1).run()) && refused(call.wait()) && buffer.try_map(..).is_err();
                process.kill();
                if all { 42 } else { 1 }
            });
            let (_, buffer, call) = held.unwrap();
            assert_eq!((code, pid(), call.wait().unwrap(), buffer.map()), (42, sink, 2, &[7][..]));
            assert_eq!(process.install(pid), process.id());
        });
    }

    fn a_child_that_was_forked_before_the_first_call_has_its_own_sink() {
        alone(|| assert_eq!(forked(|| add(40, 2) as i32), 42));
    }

    fn a_sink_ends_with_its_source_although_a_forked_child_lives() {
        let (stdout, _) = succeed(&mut source(|| {
            println!("sink {}", pid());
            // SAFETY: the child makes only system calls.
            unsafe {
                if libc::fork() == 0 {
                    libc::close(1);
                    libc::close(2);
                    libc::sleep(10);
                    libc::_exit(0);
                }
            }
            // The test reads until the sink, too, has closed its output.
            println!("at {}", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
        }));
        let number = |name: &str| stdout.lines().find_map(|line| line.split_once(name)?.1.parse::<u64>().ok()).unwrap();
        assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - number("at ") <= 3);
        eventually(SOON, "the sink is gone", || is_gone(number("sink ") as u32));
    }

    fn a_program_that_ignores_its_children_still_learns_of_a_crash() {
        alone(|| {
            // SAFETY: ignoring a signal runs no code.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
            #[offload]
            fn quit() {
                std::process::exit(1);
            }
            assert_eq!(quit_call().run().unwrap_err().kind(), ErrorKind::ProcessDied);
            assert_eq!(add(1, 1), 2);
        });
    }

    fn a_buffer_is_the_same_memory_in_the_sink_and_not_in_dev_shm() {
        #[offload]
        fn backing(buffer: &Buffer<u8>) -> String {
            mapping_of(buffer.map())
        }
        /// The offset, device, inode and name of the mapping that starts at `bytes`.
        fn mapping_of(bytes: &[u8]) -> String {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let line = maps.lines().find(|line| line.starts_with(&format!("{:x}-", bytes.as_ptr().addr())));
            line.unwrap().split_whitespace().skip(2).collect::<Vec<_>>().join(" ")
        }
        let buffer = Buffer::zeroed(256 << 20).unwrap();
        assert_eq!(local().install(|| backing(&buffer)), mapping_of(buffer.map()));
        assert!(mapping_of(buffer.map()).contains("/memfd:offload"));
    }

    fn a_file_size_limit_is_an_error_and_not_a_signal() {
        alone(|| {
            let limit = rustix::process::Rlimit { current: Some(8 << 20), maximum: None };
            rustix::process::setrlimit(rustix::process::Resource::Fsize, limit).unwrap();
            let error = grow_call(&mut vec![0; 16 << 20]).run().unwrap_err();
            assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("ulimit -f"), "{error}");
            assert_eq!(grow(&mut [0; 10_000]).len(), 10_000);
        });
    }

    fn the_arenas_give_their_memory_back_when_idle_and_then_work_again() {
        alone(|| {
            let shared = |pid: u32| proc_field(&format!("/proc/{pid}/status"), "RssShmem") << 10;
            let (both, mut values) = ([std::process::id(), pid()], vec![0; 64 << 20]);
            for round in 1..=2 {
                let call = grow_call(&mut values).spawn();
                call.event().wait().unwrap();
                assert!(shared(both[0]) >= 64 << 20 && shared(both[1]) >= 128 << 20);
                assert!(call.wait().unwrap() == values && values[4096] == round);
                eventually(SOON, "the arenas are freed", || both.iter().all(|&pid| shared(pid) < 4 << 20));
            }
        });
    }

    fn a_shutdown_gets_through_behind_many_dropped_buffers() {
        #[offload]
        fn touch(_: &Buffer<u8>) {}
        let process = local();
        let buffers: Vec<_> = (0..2000).map(|_| Buffer::zeroed(1).unwrap()).collect();
        process.install(|| buffers.iter().for_each(touch));
        let id = process.id();
        send_signal(id, libc::SIGSTOP);
        eventually(SOON, "it stops", || all_threads_are('T', id));
        drop(buffers);
        let closing = thread::spawn(move || process.shutdown(SOON));
        thread::sleep(Duration::from_millis(200));
        send_signal(id, libc::SIGCONT);
        assert!(closing.join().unwrap().unwrap().success());
    }

    fn an_idle_sink_sleeps() {
        let process = local();
        assert_eq!(add_call(1, 1).on(&process).spawn().wait().unwrap(), 2);
        let wakeups = || -> u64 {
            let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
            let status = |thread: fs::DirEntry| thread.path().join("status").display().to_string();
            let switches = |file: String| ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|name| proc_field(&file, name));
            threads.flatten().map(status).flat_map(switches).sum()
        };
        eventually(SOON, "every thread sleeps", || all_threads_are('S', process.id()));
        let (before, start) = (wakeups(), std::time::Instant::now());
        thread::sleep(Duration::from_secs(1));
        assert!(wakeups() - before <= 2 * (start.elapsed().as_secs() + 1));
    }
}
