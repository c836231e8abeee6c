//! Reaping the programs that a dead sink had started.
//!
//! They pass to the nearest subreaper, or else to process 1. In a container, that is often a program
//! that never reaps, such as the source itself.

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, child_subreaper, getpid, waitpgid};

/// If orphans pass to this process, waits for those in the group that `leader` led, and reaps them.
pub fn reap_group(leader: Pid) {
    if getpid().is_init() || child_subreaper().is_ok_and(|is_set| is_set.is_some()) {
        while retry_on_intr(|| waitpgid(leader, WaitOptions::empty())).is_ok() {}
    }
}
