//! Kills and stops this process's own descendants: sinks, their supervisors, and their relays. It also
//! keeps a pool's processes from starting for a while.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fmt, process, thread};

use fastrand::Rng;
use offload_tests::{Relative, descendants};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub struct Saboteur {
    random: Rng,
    blows: BTreeMap<&'static str, u64>,
}

impl Saboteur {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), blows: BTreeMap::new() }
    }

    pub fn strike(&mut self) {
        if self.random.usize(..12) == 0 {
            crate::pools::begin_outage(Duration::from_millis(self.random.u64(..250)));
            *self.blows.entry("outages").or_default() += 1;
        }
        let cuts = self.random.usize(..4) == 0;
        let Some(victim) = self.choose(cuts) else { return };
        // It may have ended by itself.
        let send = |signal| _ = pidfd_send_signal(&victim, signal);
        let (blow, stops, last) = match self.random.usize(..4) {
            0 if cuts => ("links frozen for a while", true, Signal::CONT),
            _ if cuts => ("links cut", false, Signal::KILL),
            0 => ("stopped and continued", true, Signal::CONT),
            1 => ("stopped and killed", true, Signal::KILL),
            _ => ("killed", false, Signal::KILL),
        };
        if stops {
            send(Signal::STOP);
            thread::sleep(Duration::from_millis(self.random.u64(..30)));
        }
        send(last);
        *self.blows.entry(blow).or_default() += 1;
    }

    /// A descriptor, since an id could pass to a stranger before the signal is sent.
    fn choose(&mut self, relay: bool) -> Option<OwnedFd> {
        let mut candidates = descendants(process::id());
        candidates.retain(|entry| !entry.is_zombie && (entry.name == "cat") == relay);
        let entry = candidates.get(self.random.usize(..candidates.len().max(1)))?;
        let victim = pidfd_open(Pid::from_raw(entry.pid as i32)?, PidfdFlags::empty()).ok()?;
        (Relative::of(entry.pid)? == *entry).then_some(victim)
    }
}

impl fmt::Display for Saboteur {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blows: {:?}", self.blows)
    }
}
