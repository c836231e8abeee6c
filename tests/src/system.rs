//! Looking at processes, and signalling those that a test started.

use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};

use crate::family::{children, ids_in, stat};

/// Whether the process has ended. One that its new parent has not yet reaped has.
pub fn is_gone(pid: u32) -> bool {
    stat(pid, 0).is_none_or(|state| ["Z", "X"].contains(&&*state))
}

/// Whether every thread of a process has this state: `S` is asleep, and `T` stopped.
pub fn all_threads_are(state: char, pid: u32) -> bool {
    ids_in(&format!("/proc/{pid}/task"))
        .all(|id| stat(id, 0).is_none_or(|is| is.starts_with(state)))
}

fn pid_and_signal(pid: u32, signal: i32) -> (Pid, Signal) {
    (Pid::from_raw(pid as i32).unwrap(), Signal::from_named_raw(signal).unwrap())
}

pub fn send_signal(pid: u32, signal: i32) {
    let (pid, signal) = pid_and_signal(pid, signal);
    rustix::process::kill_process(pid, signal).unwrap();
}

/// Signals the group that `leader` leads, as a terminal does.
pub fn signal_group(leader: u32, signal: i32) {
    let (leader, signal) = pid_and_signal(leader, signal);
    rustix::process::kill_process_group(leader, signal).unwrap();
}

/// Sets a signal's handler, or with `None` its default action.
pub fn on_signal(signal: i32, handler: Option<extern "C" fn(i32)>) {
    // SAFETY: the handlers of the tests only store to an atomic.
    unsafe { libc::signal(signal, handler.map_or(libc::SIG_DFL, |handler| handler as usize)) };
}

/// Ends this process by a signal, with no core file.
pub fn die_of(signal: i32) -> ! {
    set_limit(Resource::Core, 0);
    send_signal(process::id(), signal);
    loop {
        thread::park();
    }
}

pub fn limit_descriptors(most: u64) {
    set_limit(Resource::Nofile, most);
}

fn set_limit(resource: Resource, value: u64) {
    let limit = Rlimit { current: Some(value), maximum: Some(value) };
    rustix::process::setrlimit(resource, limit).unwrap();
}

/// The CPUs on which this thread may run.
pub fn allowed_cpus() -> Vec<usize> {
    let set = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// A number from a file of `name: number` lines, such as `/proc/self/status`.
pub fn proc_field(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// What this process holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Census {
    pub threads: usize,
    pub descriptors: usize,
    /// Zombies included.
    pub children: usize,
    /// In bytes.
    pub resident: u64,
}

impl Census {
    pub fn take() -> Self {
        Self {
            threads: ids_in("/proc/self/task").count(),
            descriptors: ids_in("/proc/self/fd").count(),
            children: children().len(),
            resident: Self::resident(),
        }
    }

    /// The memory in use, in bytes.
    pub fn resident() -> u64 {
        proc_field("/proc/self/status", "VmRSS") << 10
    }

    /// Waits until this process holds no more than it did, give or take what its allocator keeps.
    #[track_caller]
    pub fn must_return(self, limit: Duration) {
        let start = Instant::now();
        loop {
            let now = Self::take();
            if now.threads <= self.threads
                && now.descriptors <= self.descriptors
                && now.children <= self.children
                && now.resident <= self.resident + (8 << 20)
            {
                return;
            }
            assert!(start.elapsed() < limit, "{self:?} has become {now:?}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}
