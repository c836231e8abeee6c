//! Waiting until the source has passed on what a confined local sink has printed.
//!
//! Such a sink prints into pipes, and a reply must not overtake that output. The source empties the
//! pipes in *rounds*, and counts on a futex: odd during a round, and even between two.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::stdio::{stderr, stdout};

use super::descriptors::private_copy;
use crate::wire::shm::sleep::Futex;
use crate::wire::stream::poll_until;

/// The source may stop reading a pipe between two rounds.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

struct Relay {
    rounds: &'static Futex,
    /// Copies, since a function may redirect its outputs.
    pipes: [OwnedFd; 2],
    /// In [`ticks`].
    quickest_system_call: u64,
}

static RELAY: OnceLock<Relay> = OnceLock::new();

/// Has every later call wait for its output.
pub(crate) fn install(rounds: &'static Futex) -> io::Result<()> {
    let time = |_| {
        let start = ticks();
        std::hint::black_box(rustix::process::getppid());
        ticks().wrapping_sub(start)
    };
    let pipes = [private_copy(stdout())?, private_copy(stderr())?];
    let quickest_system_call = (0..16).map(time).min().unwrap_or(0);
    RELAY.get_or_init(|| Relay { rounds, pipes, quickest_system_call });
    Ok(())
}

/// A clock that costs less than the system's. Where there is none, it stands still.
#[inline]
pub(super) fn ticks() -> u64 {
    cfg_select! {
        // SAFETY: it only reads a counter.
        target_arch = "x86_64" => unsafe { std::arch::x86_64::_rdtsc() },
        target_arch = "aarch64" => {
            let ticks;
            // SAFETY: it only reads a counter, which Linux lets programs do.
            unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
            ticks
        }
        _ => 0,
    }
}

/// Waits for the output of a call that began at `start`.
///
/// A look at the pipes would double the time of a small call. But a call that took less time than any
/// system call has printed nothing.
#[inline]
pub(super) fn wait_after_call(start: u64) {
    if RELAY.get().is_some_and(|relay| ticks().wrapping_sub(start) >= relay.quickest_system_call) {
        wait();
    }
}

/// Likewise for what this thread has printed since it last came here.
#[inline]
pub(crate) fn wait_unless_quick() {
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    if RELAY.get().is_some() {
        wait_after_call(LAST.get());
        LAST.set(ticks());
    }
}

/// Waits for all that has been printed so far, and not for a thread that prints for ever.
#[inline]
pub(crate) fn wait() {
    if let Some(relay) = RELAY.get() {
        wait_for(relay);
    }
}

#[inline(never)]
fn wait_for(Relay { rounds, pipes, .. }: &Relay) {
    let first = rounds.stamp();
    loop {
        let before = rounds.stamp();
        let is_empty = pipes.iter().all(is_drained);
        let after = rounds.stamp();
        let has_had_a_whole_round = after.wrapping_sub(first) & Futex::MAX >= 2 + first % 2;
        if has_had_a_whole_round || is_empty && after % 2 == 0 {
            return;
        }
        rounds.sleep(before, Some(LOOK_AGAIN), || false);
    }
}

/// Whether it is empty, or has no reader.
fn is_drained(pipe: &OwnedFd) -> bool {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0) == 0
        || poll_until(&mut [PollFd::new(pipe, PollFlags::empty())], Some(Instant::now()))
            .unwrap_or(true)
}
