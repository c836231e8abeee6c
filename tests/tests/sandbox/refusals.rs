//! What a sandbox refuses, beside a sink that shows that it would have worked.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::FromRawFd;
use std::sync::OnceLock;
use std::{env, ptr, slice};

use offload::{Buffer, Engine, Pipeline, Place, Process, Sandbox, offload};
use offload_tests::{Folder, alone, source, succeed, tests};
use rustix::process::{Resource, Rlimit};

use crate::attempts::Needs::{self, *};
use crate::attempts::{expect, successes_here};
use crate::scene::{Scene, Targets};
use crate::support::{builder, confined, engine, engines, links};

const AT_START: &str = "TARGETS_AT_START";

static SUCCESSES_AT_START: OnceLock<Vec<String>> = OnceLock::new();

#[offload::on_start]
fn try_at_start() {
    if let Ok(targets) = env::var(AT_START) {
        SUCCESSES_AT_START
            .get_or_init(|| successes_here(&serde_json::from_str::<Targets>(&targets).unwrap()));
    }
}

#[offload]
fn successes_at_start() -> Option<Vec<String>> {
    SUCCESSES_AT_START.get().cloned()
}

fn only_what_is_granted_works(engine: &Engine) {
    expect(
        &Process::new(engine).unwrap(),
        &Scene::new().targets,
        false,
        &[Needs::Read, Write, Network, Freedom],
    );

    let scene = Scene::new();
    let (targets, before) = (&scene.targets, scene.files());
    let process =
        builder(engine).env(AT_START, serde_json::to_string(targets).unwrap()).build().unwrap();
    assert_eq!(process.install(successes_at_start), Some(Vec::new()));
    for pipeline in [(); 3].map(|()| Pipeline::new(&process).unwrap()) {
        expect(&pipeline, targets, false, &[]);
        expect(&pipeline, targets, true, &[]);
    }

    let with = |sandbox| Process::builder(engine).sandbox(sandbox).build().unwrap();
    expect(&with(Sandbox::new().network()), targets, false, &[Network]);
    expect(&with(Sandbox::new().read(&targets.folder)), targets, false, &[Needs::Read]);
    expect(&with(Sandbox::new().read("/")), targets, false, &[Needs::Read]);
    assert_eq!(scene.files(), before);
    let widest = Sandbox::new().write(&targets.folder).write("/proc").network();
    expect(&with(widest), targets, false, &[Needs::Read, Write, Network]);
}

/// Runs those checks with each version of Landlock, in a source that has first run `prepare`.
fn on_every_landlock(prepare: fn(), engines: &[Engine]) {
    let mut scenario = source(|| {
        prepare();
        engines.iter().for_each(only_what_is_granted_works);
    });
    for version in ["1", "2", "4", "6", ""] {
        succeed(scenario.env("OFFLOAD_LANDLOCK_ABI", version));
    }
}

/// The target of each descriptor of a process.
fn descriptors(process: &Process) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
    entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok()).collect()
}

/// Whether any shared file of this sink holds a page of `byte`.
#[offload]
fn finds_page_of(byte: u8) -> bool {
    let files = (3..64).filter_map(|number| {
        File::open(format!("/proc/self/fd/{number}")).ok().filter(|_| {
            fs::read_link(format!("/proc/self/fd/{number}"))
                .is_ok_and(|name| name.starts_with("/memfd:offload (deleted)"))
        })
    });
    let holds = |mut file: File| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        bytes.chunks(4096).any(|page| page == [byte; 4096])
    };
    files.into_iter().any(holds)
}

tests! {
    fn only_what_is_granted_works_on_every_engine_and_landlock() {
        on_every_landlock(|| (), &engines());
    }

    fn only_what_is_granted_works_for_an_ordinary_user() {
        let drop_root = || {
            // SAFETY: it has no precondition.
            assert!(!rustix::process::geteuid().is_root() || unsafe { libc::setuid(65534) } == 0);
        };
        on_every_landlock(drop_root, &links());
    }

    fn a_sink_has_only_the_variables_that_are_named_or_forwarded() {
        #[offload]
        fn names() -> Vec<String> {
            let mut names = Vec::from_iter(env::vars().map(|(name, _)| name));
            names.sort();
            names
        }
        let mut scenario = source(|| {
            let holds_secret = |process: &Process| {
                let at_start = fs::read(format!("/proc/{}/environ", process.id())).unwrap();
                String::from_utf8_lossy(&at_start).contains("/a secret")
            };
            for engine in engines() {
                assert!(holds_secret(&Process::new(&engine).unwrap()), "on {engine}");
                let process = builder(&engine).env("NAMED", "").build().unwrap();
                assert_eq!(process.install(names), ["NAMED", "RUST_BACKTRACE", "RUST_LOG"], "on {engine}");
                assert!(!holds_secret(&process), "on {engine}");
            }
        });
        // Even a remote sink gets the variables of a login.
        succeed(scenario.env("LOGNAME", "/a secret").env("RUST_LOG", "info").env("RUST_BACKTRACE", "0"));
    }

    fn a_sink_has_no_descriptor_of_the_source_or_of_its_transport() {
        alone(|| {
            let folder = Folder::new();
            let log = File::create(folder.join("log")).unwrap();
            rustix::stdio::dup2_stdout(&log).unwrap();
            let leaky = engine(&format!(r#"exec:sh -c 'exec 7<"$0"; exec "$@"' {}/log"#, folder.display()));
            for engine in [Engine::local(), leaky] {
                assert!(descriptors(&Process::new(&engine).unwrap()).contains(&folder.join("log")));
                assert!(!descriptors(&confined(&engine)).contains(&folder.join("log")), "on {engine}");
            }
        });
    }

    fn a_sink_cannot_reach_the_terminal_or_send_it_control_codes() {
        #[offload]
        fn reach(terminal: &str) -> [bool; 3] {
            println!("\x1b[2J\u{9b}é");
            [io::stdout().is_terminal(), File::open(terminal).is_ok(), File::open("/dev/tty").is_ok()]
        }
        alone(|| {
            rustix::process::setsid().unwrap();
            let (mut master, mut slave, mut name) = (0, 0, [0; 64]);
            // SAFETY: the name has room, and the descriptors are new.
            let (mut master, slave, name) = unsafe {
                assert_eq!(libc::openpty(&mut master, &mut slave, name.as_mut_ptr(), ptr::null(), ptr::null()), 0);
                assert_eq!(libc::ioctl(slave, libc::TIOCSCTTY, 0), 0);
                libc::signal(libc::SIGHUP, libc::SIG_IGN);
                (File::from_raw_fd(master), File::from_raw_fd(slave), CStr::from_ptr(name.as_ptr()).to_str().unwrap())
            };
            rustix::stdio::dup2_stdout(slave).unwrap();
            let mut shown = || {
                let (mut line, mut byte) = (Vec::new(), 0);
                while master.read_exact(slice::from_mut(&mut byte)).is_ok() && byte != b'\n' {
                    line.push(byte);
                }
                String::from_utf8(line).unwrap()
            };
            assert_eq!(Process::new(&Engine::local()).unwrap().install(|| reach(name)), [true, true, false]);
            assert_eq!(shown(), "\x1b[2J\u{9b}é\r");
            for engine in links() {
                assert_eq!(confined(&engine).install(|| reach(name)), [false; 3]);
                assert_eq!(shown(), "\u{fffd}[2J\u{fffd}é\r");
            }
        });
    }

    fn a_sink_sees_no_buffer_or_argument_of_another() {
        #[offload]
        fn first(buffer: &Buffer<u8>, bytes: Vec<Vec<u8>>) -> usize {
            buffer.len() + bytes.len()
        }
        alone(|| {
            let (free, sandbox) = (Process::new(&Engine::local()).unwrap(), confined(&Engine::local()));
            let mut buffer = Buffer::<u8>::zeroed(1 << 20).unwrap();
            buffer.map_mut().fill(0xa1);
            free.install(|| first(&buffer, vec![vec![0xa2; 1 << 20]]));
            let finds = |process: &Process| process.install(|| [0xa1, 0xa2].map(finds_page_of));
            assert_eq!((finds(&free), finds(&sandbox)), ([true; 2], [false; 2]));
            sandbox.install(|| first(&buffer, Vec::new()));
            assert_eq!(finds(&sandbox), [true, false]);
        });
    }

    fn a_sink_that_writes_a_buffer_that_it_may_only_read_changes_nothing_in_the_source() {
        #[offload]
        fn scribble(buffer: &Buffer<u8>) {
            let address = buffer.map().as_ptr().addr();
            // SAFETY: none. It stands for an exploit.
            unsafe { libc::getrandom(ptr::with_exposed_provenance_mut(address), 64, 0) };
        }
        let is_changed = |process: Process| {
            let buffer = Buffer::<u8>::zeroed(64).unwrap();
            process.install(|| scribble(&buffer));
            *buffer.map() != [0; 64]
        };
        assert!(is_changed(Process::new(&Engine::local()).unwrap()));
        assert!(!is_changed(confined(&Engine::local())));
    }

    fn a_sink_cannot_lift_its_limits() {
        #[offload]
        fn lift() -> [bool; 2] {
            let none = Rlimit { current: None, maximum: None };
            [Resource::Data, Resource::Core].map(|limit| rustix::process::setrlimit(limit, none).is_ok())
        }
        for engine in links() {
            let limited = Process::builder(&engine).memory_limit(1 << 30);
            assert!(limited.clone().build().unwrap().install(lift)[0]);
            assert_eq!(limited.sandbox(Sandbox::new()).build().unwrap().install(lift), [false; 2]);
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn the_calls_of_32_bit_programs_are_refused() {
        #[offload]
        fn getpid_as_i386() -> i32 {
            let result;
            // SAFETY: the call takes no argument, and these are all the registers that it may change.
            unsafe {
                std::arch::asm!("int 0x80", inout("eax") 20 => result, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
            }
            result
        }
        let free = Process::new(&Engine::local()).unwrap();
        // A kernel that has no such calls ends the sink.
        let expected = getpid_as_i386_call().on(&free).run().ok().map(|pid| {
            assert_eq!(pid, free.id() as i32);
            -libc::ENOSYS
        });
        assert_eq!(getpid_as_i386_call().on(&confined(&Engine::local())).run().ok(), expected);
    }
}
