//! This executable again, as the far side of a floor or a peer, or as a CPU hog.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

pub const FLAG: &str = "--helper";
pub const PARENT: &str = "BENCH_PARENT";

/// A child that is killed and reaped on drop.
pub struct Helper(pub Child);

impl Helper {
    /// The helper also ends with the calling thread.
    pub fn start(role: &[&str], stdin: impl Into<Stdio>) -> Result<Self> {
        Ok(Self(command(&env::current_exe()?).arg(FLAG).args(role).stdin(stdin).spawn()?))
    }

    /// One busy process for each CPU.
    pub fn hogs() -> Result<Vec<Self>> {
        let cpus = std::thread::available_parallelism()?.get();
        (0..cpus).map(|_| Self::start(&["hog"], Stdio::null())).collect()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A command for a build of this program, which is to call [`end_with_parent`].
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env(PARENT, process::id().to_string());
    command
}

/// Has the kernel kill this process however its parent ends, so that nothing is left spinning.
pub fn end_with_parent() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The variable is absent when a person runs one trial by hand.
    let alive = env::var(PARENT).map_or(true, |id| id == parent_id().to_string());
    ensure!(alive, "the benchmark has ended");
    Ok(())
}

/// What the parent gave as `stdin` to [`Helper::start`].
pub fn inherited<T: From<OwnedFd>>() -> Result<T> {
    let copy = io::stdin().as_fd().try_clone_to_owned();
    Ok(copy.context("cannot duplicate stdin")?.into())
}
