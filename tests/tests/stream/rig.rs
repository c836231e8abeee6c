//! Sinks behind a stream, and ways to look at their processes.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use offload::{Engine, Process, offload};
use offload_tests::{eventually, is_gone, signal_group, stat};

/// A transport that, like `ssh`, copies the stream and is not the sink's supervisor.
pub const RELAY: &str = r#"cat | "$@" | cat"#;

pub fn triple() -> String {
    let library = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
    format!("{}-unknown-linux-{library}", env::consts::ARCH)
}

pub fn runner_variable() -> String {
    format!("CARGO_TARGET_{}_RUNNER", triple().to_uppercase().replace('-', "_"))
}

pub fn engine() -> Engine {
    Engine::parse_list(&format!("emulate:{}", triple())).unwrap().remove(0)
}

pub fn sink() -> Process {
    Process::new(&engine()).unwrap()
}

/// An empty folder that belongs to the calling test.
pub fn folder() -> PathBuf {
    let test = thread::current().name().unwrap().replace(':', "_");
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("stream").join(test);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Has a source start its sinks through a shell script, whose arguments are the sink's command.
pub fn through<'a>(script: &str, source: &'a mut Command) -> &'a mut Command {
    let folder = folder();
    fs::write(folder.join("transport"), script).unwrap();
    source.current_dir(folder).env(runner_variable(), "sh transport")
}

pub fn supervisor_of(sink: &Process) -> u32 {
    stat(sink.id(), 1).unwrap().parse().unwrap()
}

#[track_caller]
pub fn expect_gone(pids: &[u32]) {
    eventually(Duration::from_secs(2), "they are gone", || pids.iter().copied().all(is_gone));
}

/// Stops every process of a sink's transport, which leaves the stream open.
pub fn freeze_transport(sink: &Process) {
    signal_group(stat(supervisor_of(sink), 2).unwrap().parse().unwrap(), libc::SIGSTOP);
}

#[offload]
pub fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
pub fn sum(bytes: &[u8]) -> usize {
    bytes.iter().step_by(4096).map(|&byte| usize::from(byte)).sum()
}

#[offload]
pub fn nap(millis: u64) -> u64 {
    thread::sleep(Duration::from_millis(millis));
    millis
}

/// Starts a child that outlasts any test, and returns its id.
#[offload]
#[allow(clippy::zombie_processes, reason = "the supervisor is to kill it")]
pub fn start_sleeper() -> u32 {
    Command::new("sleep").arg("1000").spawn().unwrap().id()
}
