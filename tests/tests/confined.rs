//! Sinks on this machine, of a source that is confined: in a container, without its rights, or under
//! a kernel that ignores or refuses what it asks.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use offload::{Engine, ErrorKind, Place, Pool, Process, offload};
use offload_tests::{
    Folder, all_threads_are, alone, children, eventually, ignore_limits_on_data, is_gone,
    send_signal, source, succeed, tests,
};
use rustix::process::{DumpableBehavior, Resource, Rlimit, Signal};

const SOON: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(100);

fn engine(item: &str) -> Engine {
    Engine::parse_list(item).unwrap().remove(0)
}

fn stream() -> Engine {
    engine(&format!("emulate:{}-unknown-linux-gnu", env::consts::ARCH))
}

/// One for each way to start a child.
fn engines() -> [Engine; 3] {
    [Engine::local(), stream(), engine("exec:env")]
}

fn sinks() -> [Process; 3] {
    engines().map(|engine| Process::new(&engine).unwrap())
}

#[offload]
fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
fn nap() {
    thread::sleep(SOON);
}

/// Starts a child and a grandchild that outlast any test, and returns the child's id.
#[offload]
#[allow(clippy::zombie_processes, reason = "they are to be killed with the sink")]
fn start_sleepers() -> u32 {
    Command::new("sh").args(["-c", "sleep 1000 & exec sleep 1000"]).spawn().unwrap().id()
}

#[offload]
fn hoard() {
    let hoard: Vec<_> = (0..400).map(|_| vec![1u8; 1 << 20]).collect();
    thread::sleep(10 * MOMENT);
    hint::black_box(hoard);
}

#[offload]
fn print_line() {
    println!("a line");
}

#[track_caller]
fn time_out(sink: &Process) {
    let start = Instant::now();
    let error = nap_call().on(sink).kill_after(MOMENT).run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    assert!(start.elapsed() < SOON / 2);
}

fn timed_out_calls_leave_no_child() {
    for engine in engines() {
        let sink = Process::new(&engine).unwrap();
        sink.install(start_sleepers);
        time_out(&sink);
        eventually(SOON / 3, "no child is left", || children().is_empty());
    }
}

fn succeed_under(mut wrapper: Command, scenario: &Command) {
    wrapper.envs(scenario.get_envs().filter_map(|(name, value)| Some((name, value?))));
    succeed(wrapper.arg(scenario.get_program()).args(scenario.get_args()));
}

fn drop_root() {
    // SAFETY: it has no precondition.
    assert_eq!(unsafe { libc::setuid(65534) }, 0);
}

tests! {
    fn an_idle_sink_runs_its_exit_handlers_when_the_source_exits() {
        #[offload]
        fn register_handler(farewell: PathBuf) {
            static FAREWELL: OnceLock<PathBuf> = OnceLock::new();
            extern "C" fn handler() {
                let _ = File::create_new(FAREWELL.get().unwrap());
            }
            FAREWELL.set(farewell).unwrap();
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(handler) };
        }
        let mut command = source(|| register_handler(env::var_os("FAREWELL").unwrap().into()));
        for engine in engines() {
            let folder = Folder::new();
            let farewell = folder.join("farewell");
            succeed(command.env("OFFLOAD_ENGINES", engine.to_string()).env("FAREWELL", &farewell));
            assert!(farewell.exists(), "on {engine}");
        }
    }

    fn a_shortage_of_threads_in_the_source_fails_only_the_calls_that_meet_it() {
        #[offload]
        fn crash() {
            std::process::abort();
        }
        alone(|| {
            // The limit does not hold for root.
            if rustix::process::geteuid().is_root() {
                drop_root();
            }
            for engine in [Engine::local(), stream()] {
                let process = Process::new(&engine).unwrap();
                let pool = Pool::new(&[engine], 1).unwrap();
                let kind = |result: offload::Result<_>| result.map_err(|error| error.kind());
                let usual = rustix::process::getrlimit(Resource::Nproc);
                rustix::process::setrlimit(Resource::Nproc, Rlimit { current: Some(0), ..usual }).unwrap();
                assert_eq!(kind(add_call(1, 2).on(&process).spawn().wait()), Err(ErrorKind::Limit));
                assert_eq!(kind(add_call(1, 2).on(&process).run()), Ok(3));
                assert_eq!(crash_call().on(&pool).run().unwrap_err().kind(), ErrorKind::ProcessDied);
                assert_eq!(kind(add_call(1, 2).on(&pool).run()), Err(ErrorKind::Limit));
                rustix::process::setrlimit(Resource::Nproc, usual).unwrap();
                assert_eq!(kind(add_call(1, 2).on(&process).spawn().wait()), Ok(3));
                assert_eq!(kind(add_call(1, 2).on(&pool).run()), Ok(3));
            }
        });
    }

    fn a_sink_that_asks_to_die_with_its_parent_outlives_the_thread_that_started_it() {
        #[offload]
        fn die_with_parent() {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        }
        let start = || sinks().map(|sink| (sink.install(die_with_parent), sink).1);
        let sinks = thread::spawn(start).join().unwrap();
        thread::sleep(MOMENT);
        sinks.iter().for_each(|sink| assert_eq!(sink.install(|| add(1, 1)), 2));
    }

    fn a_source_that_adopts_orphans_gets_no_zombies() {
        alone(|| {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
            timed_out_calls_leave_no_child();
        });
    }

    fn a_sink_that_is_started_from_a_descriptor_inherits_no_other() {
        // Such a source can name its executable only by a descriptor that the child has too.
        let scenario = source(|| {
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            let (mut reader, writer) = io::pipe().unwrap();
            rustix::io::fcntl_setfd(&writer, rustix::io::FdFlags::empty()).unwrap();
            let sink = Process::new(&Engine::local()).unwrap();
            drop(writer);
            rustix::io::ioctl_fionbio(&reader, true).unwrap();
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            assert_eq!(sink.install(|| add(1, 1)), 2);
        });
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let loader = maps.split_whitespace().find(|word| word.contains("/ld-") || word.contains("/ld64"));
        succeed_under(Command::new(loader.unwrap()), &scenario);
    }

    fn a_memory_limit_that_the_kernel_ignores_is_refused_or_watched() {
        alone(|| {
            ignore_limits_on_data();
            let limited = |engine| Process::builder(&engine).memory_limit(100 << 20).build();
            let error = limited(Engine::local()).unwrap_err();
            assert!(error.kind() == ErrorKind::Launch && error.to_string().contains("RLIMIT_DATA"), "{error}");
            let error = hoard_call().on(&limited(stream()).unwrap()).run().unwrap_err();
            assert!(error.to_string().contains("memory limit"), "{error}");
        });
    }

    fn sinks_print_to_a_log_that_is_the_stdout_of_a_daemon_and_close_on_exec() {
        alone(|| {
            let folder = Folder::new();
            // SAFETY: nothing in the scenario owns it.
            unsafe { libc::close(1) };
            let _log = File::create(folder.join("log")).unwrap();
            sinks().iter().for_each(|sink| sink.install(print_line));
            assert_eq!(fs::read_to_string(folder.join("log")).unwrap(), "a line\n".repeat(3));
        });
    }

    fn a_forked_worker_that_prints_for_ever_ends_when_the_reader_leaves() {
        #[offload]
        fn fork_a_worker() {
            // SAFETY: the child makes only system calls.
            unsafe {
                let worker = libc::fork();
                if worker == 0 {
                    while libc::write(1, b"y\n".as_ptr().cast(), 2) > 0 {}
                    libc::_exit(0);
                }
                libc::waitpid(worker, std::ptr::null_mut(), 0);
            }
        }
        alone(|| {
            for engine in engines() {
                let (mut reader, writer) = io::pipe().unwrap();
                rustix::stdio::dup2_stdout(writer).unwrap();
                let call = fork_a_worker_call().on(&Process::new(&engine).unwrap()).kill_after(SOON).spawn();
                reader.read_exact(&mut [0]).unwrap();
                drop(reader);
                call.wait().unwrap();
            }
        });
    }

    fn output_that_a_file_does_not_take_fails_its_call() {
        alone(|| {
            const LARGEST: u64 = 1 << 30;
            let folder = Folder::new();
            let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
            log.set_len(LARGEST).unwrap();
            rustix::stdio::dup2_stdout(log).unwrap();
            let sink = Process::new(&stream()).unwrap();
            let limit = Rlimit { current: Some(LARGEST), maximum: Some(LARGEST) };
            rustix::process::setrlimit(Resource::Fsize, limit).unwrap();
            for _ in 0..2 {
                let error = print_line_call().on(&sink).run().unwrap_err();
                assert!(error.kind() == ErrorKind::Panicked && error.to_string().contains("stdout"), "{error}");
                assert_eq!(sink.install(|| add(1, 1)), 2);
            }
        });
    }

    #[ignore = "needs root"]
    fn a_time_limit_holds_after_the_source_has_dropped_root() {
        alone(|| {
            let sinks = sinks().map(|sink| (sink.install(start_sleepers), sink));
            drop_root();
            for (sleeper, sink) in sinks {
                time_out(&sink);
                eventually(SOON, "both are gone", || is_gone(sink.id()) && is_gone(sleeper));
            }
        });
    }

    #[ignore = "needs root"]
    fn a_sink_that_is_stopped_or_stuck_in_its_exit_ends_after_the_source_has_dropped_root() {
        #[offload]
        fn nap_at_exit() {
            extern "C" fn nap() {
                thread::sleep(SOON);
            }
            // SAFETY: the handler lives as long as the process.
            unsafe { libc::atexit(nap) };
        }
        alone(|| {
            let (stopped, stuck) = (sinks(), sinks());
            for sink in &stopped {
                send_signal(sink.id(), libc::SIGSTOP);
                eventually(SOON, "it stops", || all_threads_are('T', sink.id()));
            }
            drop_root();
            stopped.iter().for_each(time_out);
            for sink in stuck {
                let (id, start) = (sink.id(), Instant::now());
                sink.install(nap_at_exit);
                assert_eq!(sink.shutdown(3 * MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
                assert!(is_gone(id) && start.elapsed() < SOON / 2);
            }
        });
    }

    #[ignore = "needs root"]
    fn a_transport_that_can_neither_be_killed_nor_ends_holds_up_no_call() {
        alone(|| {
            let sink = Process::new(&engine(r#"exec:sh -c '"$@"; exec sleep 20' transport"#)).unwrap();
            drop_root();
            time_out(&sink);
            assert!(is_gone(sink.id()));
        });
    }

    #[ignore = "needs bubblewrap"]
    fn a_source_that_is_process_one_gets_no_zombies() {
        let scenario = source(|| {
            assert_eq!(std::process::id(), 1);
            timed_out_calls_leave_no_child();
        });
        let mut container = Command::new("bwrap");
        container.args("--die-with-parent --unshare-pid --as-pid-1 --dev-bind / / --proc /proc".split(' '));
        succeed_under(container, &scenario);
    }

    #[ignore = "needs bubblewrap"]
    fn a_pool_runs_in_containers_that_die_with_their_parent() {
        #[offload]
        fn namespace() -> std::path::PathBuf {
            fs::read_link("/proc/self/ns/pid").unwrap()
        }
        let mut scenario = source(|| {
            let container = engine(
                "exec:bwrap --die-with-parent --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp",
            );
            let pool = Pool::builder().add(Process::builder(&container), 2).build().unwrap();
            thread::sleep(MOMENT);
            assert_ne!(pool.install(namespace), fs::read_link("/proc/self/ns/pid").unwrap());
            for _ in 0..2 {
                let error = nap_call().on(&pool).kill_after(MOMENT).run().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            }
            (0..20).for_each(|n| assert_eq!(pool.install(|| add(n, 1)), n + 1));
            drop(pool);
            eventually(SOON, "the containers are gone", || children().is_empty());
        });
        succeed(scenario.env("OFFLOAD_CACHE", "/tmp"));
    }
}
