//! What the test suites share.

mod family;
mod filter;
mod folder;
mod heap;
#[cfg(doctest)]
mod manual;
mod memory;
mod system;

use std::panic::resume_unwind;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use family::{Relative, children, descendants, stat};
pub use filter::{ignore_limits_on_data, refuse_system_call};
pub use folder::Folder;
pub use heap::Heap;
pub use memory::{leave_room, lift_limit, private_memory, shared_memory};
pub use system::*;

/// How long one test may take, emulators and busy machines included.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs a test on a thread of its own, and fails it if it takes longer than [`TIME_LIMIT`].
pub fn limited(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let body = move || {
        let _running = running;
        test();
    };
    let thread = thread::Builder::new().name(name).stack_size(8 << 20).spawn(body).unwrap();
    let outcome = ended.recv_timeout(TIME_LIMIT);
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Defines `#[test]` functions that run under [`limited`].
#[macro_export]
macro_rules! tests {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::limited(|| $body)
        }
    )*};
}

/// Names the test whose scenario a child process runs.
const SCENARIO: &str = "OFFLOAD_TEST_SCENARIO";

/// A command that runs `scenario` as a source of its own, and exits with code zero after it.
///
/// It runs the calling test again, alone, so call this before anything that has an effect. The test
/// harness prints a line or two before the scenario's own output.
pub fn source(scenario: impl FnOnce()) -> Command {
    let test = thread::current().name().expect("called from a test").to_owned();
    if env::var(SCENARIO).is_ok_and(|name| name == test) {
        scenario();
        process::exit(0);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
    command.env(SCENARIO, test).stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and returns its standard output and error.
#[track_caller]
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] =
        [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{out}\n{err}", output.status);
    (out, err)
}

/// Runs `scenario` alone in a source of its own, for tests that crash the default process or count
/// what a process holds.
#[track_caller]
pub fn alone(scenario: impl FnOnce()) {
    succeed(&mut source(scenario));
}

/// Waits until `condition` holds, and fails if it does not within `limit`.
#[track_caller]
pub fn eventually(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Whether `OFFLOAD_SANDBOX` confines every sink of the suite.
pub fn in_sandbox() -> bool {
    env::var("OFFLOAD_SANDBOX").is_ok_and(|value| value == "1")
}

/// Whether the suite runs on the `local` engine, which alone gets the huge and slow cases.
pub fn on_local() -> bool {
    env::var("OFFLOAD_ENGINES").map_or(true, |engines| engines == "local")
}
