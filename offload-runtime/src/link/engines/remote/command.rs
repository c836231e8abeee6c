//! The command that leads to the far side's shell, and logging in through it.

use std::fmt;
use std::process::Command;
use std::time::Duration;

use super::advice::Stage;
use super::dialogue::Dialogue;
use super::{Destination, logins, shell, slurm};
use crate::link::Child;
use crate::{Error, Result};

/// If the far side sees this variable, the transport passes its environment on.
pub(super) const CANARY: &str = "OFFLOAD_CANARY";

/// The command that carries a sink's stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RemoteCommand {
    Ssh(Destination),
    /// Holds a program and its arguments.
    Exec(Vec<String>),
    /// Holds a node's name.
    Slurm(String),
}

/// What the far side says about itself.
pub(super) struct Probe {
    pub(super) machine: String,
    /// The paths of its dynamic loaders.
    pub(super) loaders: String,
    pub(super) cpu_flags: String,
    pub(super) library_path: Vec<u8>,
    /// The output of `env`, if the far side has inherited the source's variables.
    pub(super) inherited: Vec<u8>,
}

impl RemoteCommand {
    /// Logs in and probes the far side, which may stay silent for `patience` at a time.
    pub(super) fn connect(&self, patience: Duration) -> Result<(Dialogue, Probe)> {
        let outcome = match self {
            Self::Ssh(to) => {
                logins::paced(to, patience, |route| log_in(to.command(route), patience))
            }
            Self::Slurm(node) => slurm::step(node, |srun| log_in(srun, patience)),
            Self::Exec(words) => {
                let mut command = Command::new(&words[0]);
                // This also leads to one shell if the command joins its arguments, as `ssh` does.
                command.args(&words[1..]).args(["sh", "-c", ":; exec sh"]);
                log_in(command, patience)
            }
        };
        outcome.map_err(|error| Stage::Connect.failed(self, &error))
    }
}

fn log_in(mut command: Command, patience: Duration) -> Result<(Dialogue, Probe)> {
    command.env(CANARY, "1");
    let program = command.get_program().display().to_string();
    let mut far = Dialogue::start(command, patience).map_err(|error| {
        Error::new(Child::error_kind(&error), format!("cannot run `{program}`: {error}"))
    })?;
    far.greet()?;
    let mut text = || far.answer().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let machine = text()?.trim().to_owned();
    let loaders = text()?;
    let cpu_flags = text()?.split_once(':').unwrap_or_default().1.trim().to_owned();
    let (library_path, inherited) = (far.answer()?, far.answer()?);
    Ok((far, Probe { machine, loaders, cpu_flags, library_path, inherited }))
}

impl fmt::Display for RemoteCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ssh(destination) => write!(f, "ssh://{destination}"),
            Self::Exec(words) => {
                let line = shell::join(words);
                write!(f, "exec:{}", String::from_utf8_lossy(&line))
            }
            Self::Slurm(node) => write!(f, "slurm:{node}"),
        }
    }
}
