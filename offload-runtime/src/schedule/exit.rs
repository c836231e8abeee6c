//! The source's own exit, which ends its idle sinks in order, so that their `on_stop` functions and exit
//! handlers run. Any other sink notices that its source is gone, and ends itself.

use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use offload_sink::process::{Role, role};

use super::closing::{self, GRACE};
use super::context;
use super::process::Process;
use crate::sink_side::hooks::{self, When};
use crate::sync::{self, Lock};

/// A pipeline whose last call has just ended looks busy for a moment.
const SETTLING: Duration = Duration::from_millis(100);

/// How long the exit waits for sinks that have no `on_stop` to run.
const SHORT_GRACE: Duration = Duration::from_secs(2);

static PROCESSES: Mutex<Vec<Weak<Process>>> = Mutex::new(Vec::new());

/// It comes after every exit handler, so that those can still make calls.
#[used]
#[unsafe(link_section = ".fini_array")]
static LAST_OF_ALL: extern "C" fn() = stop_idle_sinks;

/// Has the exit see to `process`. If its link `needs_library`, that is before the library's own handlers.
pub(super) fn register(process: &Arc<Process>, needs_library: bool) {
    // `on_stop` may call functions of the source, which is best while that is still whole.
    if hooks::any(When::Stop) {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| sync::at_exit(stop_idle_sinks));
    }
    if needs_library {
        sync::at_exit(stop_idle_sinks);
    }
    let mut processes = PROCESSES.locked();
    processes.retain(|process| process.strong_count() > 0);
    processes.push(Arc::downgrade(process));
}

extern "C" fn stop_idle_sinks() {
    if role() != Role::Source {
        return;
    }
    let processes = mem::take(&mut *PROCESSES.locked());
    let mut processes: Vec<_> = processes.iter().filter_map(Weak::upgrade).collect();
    processes.retain(|process| !process.sink.is_doomed());
    if processes.is_empty() {
        return;
    }
    context::begin_exit();
    // First of all, so that no call starts once a process has been found idle. One that was closing
    // already has a thread that sees to it.
    let mut busy: Vec<_> = processes.into_iter().map(|p| (p.sink.begin_closing(), p)).collect();
    let (start, has_hooks, mut stopping) = (Instant::now(), hooks::any(When::Stop), Vec::new());
    loop {
        for (is_ours, process) in busy.extract_if(.., |(_, process)| process.is_idle()) {
            match (is_ours, has_hooks) {
                (true, true) => closing::finish_in_background(&process),
                (true, false) => process.sink.link.close(),
                (false, _) => {}
            }
            stopping.push(process);
        }
        if busy.is_empty() || start.elapsed() > SETTLING {
            break;
        }
        thread::sleep(Duration::from_millis(1));
    }
    let grace = if has_hooks { GRACE } else { SHORT_GRACE };
    for process in stopping {
        process.sink.life.wait(grace.saturating_sub(start.elapsed()));
    }
}
