//! What the suites of the remote engines share.
#![allow(dead_code, reason = "each suite uses a part")]

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, process, thread};

use offload::{Engine, ErrorKind, Process, Result, offload};
use offload_tests::{Folder, eventually, source, succeed};

/// Text that breaks any command line which fails to quote it.
pub const AWKWARD: &str = "-a b='c' \"d\" $(exit 9) `exit 9` $HOME \\n * ; # ! é\n~";

/// A folder for one test, which is removed with this value.
pub struct Scratch(Folder);

impl Scratch {
    pub fn new() -> Self {
        let path = Folder::under(env!("CARGO_TARGET_TMPDIR"), "remote");
        fs::create_dir_all(path.join("bin")).unwrap();
        Self(path)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Writes a shell script to `bin/NAME`. In it, `$scratch` is this folder.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let (text, path) = (self.join("text"), self.join("bin").join(name));
        fs::write(&text, format!("#!/bin/sh\nscratch={}\n{body}\n", quoted(&*self.0))).unwrap();
        fs::set_permissions(&text, fs::Permissions::from_mode(0o755)).unwrap();
        // A file that we wrote may be open in another test's fork, and then cannot be run.
        succeed(Command::new("cp").arg(text).arg(&path));
        path
    }

    /// `PATH`, with this folder's scripts first.
    pub fn search_path(&self) -> String {
        format!("{}:{}", self.join("bin").display(), env::var("PATH").unwrap())
    }
}

pub fn quoted(text: impl AsRef<Path>) -> String {
    format!("'{}'", text.as_ref().to_str().unwrap().replace('\'', r"'\''"))
}

#[track_caller]
pub fn engine(item: &str) -> Engine {
    let [engine] = Engine::parse_list(item).unwrap().try_into().unwrap();
    engine
}

/// Checks that a launch failed with an error that has all of `parts`.
#[track_caller]
pub fn refused(outcome: Result<Process>, parts: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Launch, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "no {part:?} in: {error}");
    }
}

#[offload]
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

#[offload]
pub fn arguments() -> Vec<OsString> {
    env::args_os().skip(1).collect()
}

#[offload]
pub fn executable() -> PathBuf {
    env::current_exe().unwrap()
}

#[offload]
pub fn sink_id() -> u32 {
    process::id()
}

#[offload]
pub fn nap(time: Duration) {
    println!("napping in {}", process::id());
    thread::sleep(time);
}

pub fn text_stays_text(engine: &Engine) {
    let builder = Process::builder(engine).arg(AWKWARD).arg("").env("-odd name", AWKWARD);
    let sink = builder.build().unwrap();
    assert_eq!(arguments_call().on(&sink).run().unwrap(), [AWKWARD, ""]);
    assert_eq!(variable_call("-odd name").on(&sink).run().unwrap().unwrap(), AWKWARD);
}

/// Runs a source of its own, on the first engine of `engines`.
pub fn only_named_variables_cross(engines: impl FnOnce() -> String) {
    let mut source = source(|| {
        let sink = Process::builder(&Engine::all().unwrap()[0]).env("NAMED", "2").build().unwrap();
        let seen = |name| variable_call(name).on(&sink).run().unwrap();
        assert_eq!(seen("NAMED").unwrap(), "2");
        assert_eq!(seen("RUST_LOG").unwrap(), AWKWARD);
        assert_eq!(seen("RUST_BACKTRACE").unwrap(), "0");
        assert!(seen("PATH").is_some());
        for name in ["FOO", "TWO_LINES", "OFFLOAD_ENGINES", "OFFLOAD_CANARY", "OFFLOAD_SINK"] {
            assert_eq!(seen(name), None, "{name}");
        }
    });
    source.envs([("FOO", "1"), ("TWO_LINES", "a\nb"), ("RUST_BACKTRACE", "0")]);
    succeed(source.env("RUST_LOG", AWKWARD).env("OFFLOAD_ENGINES", engines()));
}

/// Starts a source in a process group of its own, and waits until it has called [`nap`]. Returns it
/// with the id of its sink.
pub fn until_napping(source: &mut Command) -> (Child, u32) {
    let mut child = source.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let mut ids = lines.filter_map(|line| line.unwrap().split_once("napping in ")?.1.parse().ok());
    let sink = ids.next().expect("the source ended early");
    (child, sink)
}

pub fn signal(name: &str, target: impl ToString) {
    succeed(Command::new("sh").args(["-c", r#"kill -s "$0" -- "$1""#, name, &target.to_string()]));
}

/// Waits until a sink, which the rigs keep on this machine, has ended.
#[track_caller]
pub fn await_end(sink: u32, limit: Duration) {
    let has_ended =
        || fs::read_to_string(format!("/proc/{sink}/stat")).map_or(true, |s| s.contains(") Z "));
    eventually(limit, "the sink ends", has_ended);
}

/// Kills a source in mid-call with `signal_name`, sent to its whole group as a terminal would.
pub fn sink_ends_with_the_source(engines: &str, signal_name: &str) {
    let mut source = source(|| {
        // A shell's background jobs start with SIGINT ignored.
        // SAFETY: this installs no handler.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        nap(Duration::MAX);
    });
    let (mut source, sink) = until_napping(source.env("OFFLOAD_ENGINES", engines));
    signal(signal_name, format!("-{}", source.id()));
    assert!(!source.wait().unwrap().success());
    await_end(sink, Duration::from_secs(2));
}

/// Sends Ctrl-C to a source that handles it, and that goes on to use its sink.
pub fn sink_survives_a_handled_interrupt(engines: &str) {
    let mut source = source(|| {
        extern "C" fn carry_on(_: i32) {}
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGINT, carry_on as *const () as libc::sighandler_t) };
        let before = sink_id();
        nap(Duration::ZERO);
        std::io::stdin().lines().count();
        assert_eq!(sink_id(), before);
    });
    let (mut source, _) =
        until_napping(source.env("OFFLOAD_ENGINES", engines).stdin(Stdio::piped()));
    signal("INT", format!("-{}", source.id()));
    thread::sleep(Duration::from_millis(300));
    assert!(source.wait().unwrap().success());
}
