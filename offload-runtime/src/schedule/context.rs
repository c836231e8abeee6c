//! Where the calling thread is, and whether it may make or wait for a call there.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};

use crate::{Error, Result};

/// Longer than the source's exit waits for its sinks.
const STALL: Duration = Duration::from_secs(15);

static EXITING: AtomicBool = AtomicBool::new(false);

/// Whether an exit handler has made a call, for which other threads may have to start a sink.
static EXIT_CALLS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IN_REVERSE_CALL: Cell<bool> = const { Cell::new(false) };
    static RUNS_THE_EXIT: Cell<bool> = const { Cell::new(false) };
}

/// Refuses `what` wherever it could hang, or would use links that are another process's.
#[inline]
pub(crate) fn check_may_call(what: &str) -> Result<()> {
    if may_call() { Ok(()) } else { Err(refusal(what)) }
}

#[inline]
pub(super) fn may_call() -> bool {
    role() == Role::Source && !IN_REVERSE_CALL.get()
}

#[cold]
fn refusal(what: &str) -> Error {
    let (place, remedy) = match role() {
        Role::Source => ("an `#[offload(source)]` function", "do it before or after the call"),
        Role::Sink => ("a sink", "do it in the source, or call the function by its plain name"),
        Role::Forked => ("a forked child", "fork before using offload, or `exec` in the child"),
    };
    Error::misuse(format!("{what} is not allowed in {place}; {remedy}"))
}

/// Runs a function that a sink has called. `run` must not unwind.
#[inline]
pub(super) fn in_reverse_call<T>(run: impl FnOnce() -> T) -> T {
    IN_REVERSE_CALL.set(true);
    let result = run();
    IN_REVERSE_CALL.set(false);
    result
}

/// Notes that this thread is ending the process, and closing its sinks.
pub(super) fn begin_exit() {
    RUNS_THE_EXIT.set(true);
    EXITING.store(true, SeqCst);
}

/// Holds up a thread that is still calling when `main` has returned. It should vanish with the
/// process, and not report a failure.
pub(super) fn stall_during_exit() {
    match (EXITING.load(SeqCst), RUNS_THE_EXIT.get()) {
        (true, true) => EXIT_CALLS.store(true, SeqCst),
        (true, false) => thread::sleep(STALL),
        (false, _) => {}
    }
}

/// Likewise for a thread that starts a sink, unless an exit handler may be waiting for that.
pub(super) fn stall_start_during_exit() {
    let start = Instant::now();
    while EXITING.load(SeqCst)
        && !RUNS_THE_EXIT.get()
        && !EXIT_CALLS.load(SeqCst)
        && start.elapsed() < STALL
    {
        thread::sleep(Duration::from_millis(1));
    }
}
