//! The command that leads to the far side's shell, and logging in through it.

use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::advice::Stage;
use super::dialogue::Dialogue;
use super::turns::Turn;
use super::{Destination, refusal, shell, slurm};
use crate::Result;

/// By default sshd starts to drop connections when ten are logging in.
const LOGINS_AT_ONCE: usize = 6;
/// What `ssh` says when the server drops it before the login begins.
const TURNED_AWAY: &str = "_exchange_identification";
const ATTEMPTS: u32 = 6;
/// If the far side sees this variable, the carrier passes its environment on.
pub(super) const CANARY: &str = "OFFLOAD_CARRIER";

/// The command that carries a sink's stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Carrier {
    Ssh(Destination),
    /// Holds a program and its arguments.
    Exec(Vec<String>),
    /// Holds a node's name.
    Slurm(String),
}

/// What the far side says about itself.
pub(super) struct Probe {
    pub(super) machine: String,
    pub(super) cpu_flags: String,
    pub(super) library_path: Vec<u8>,
    /// The output of `env`, if the far side has inherited the source's variables.
    pub(super) inherited: Vec<u8>,
}

impl Carrier {
    /// Logs in and probes the far side, which may stay silent for `patience` at a time.
    pub(super) fn connect(&self, patience: Duration) -> Result<(Dialogue, Probe)> {
        let _turn = match self {
            Self::Ssh(to) => Some(Turn::take(format!("log in to {}", to.host()), LOGINS_AT_ONCE)),
            Self::Exec(_) | Self::Slurm(_) => None,
        };
        let (start, mut attempt) = (Instant::now(), 1);
        loop {
            let error = match self.log_in(patience) {
                Ok(greeted) => return Ok(greeted),
                Err(error) => error,
            };
            // Other programs' logins count towards sshd's limit too. Nothing has run there yet.
            let is_busy = matches!(self, Self::Ssh(_)) && error.to_string().contains(TURNED_AWAY);
            if !is_busy || attempt == ATTEMPTS || start.elapsed() > patience {
                return Err(Stage::Connect.failed(self, &error));
            }
            let jitter = RandomState::new().hash_one(()) % 50;
            thread::sleep(Duration::from_millis((50 + jitter) << attempt));
            attempt += 1;
        }
    }

    fn log_in(&self, patience: Duration) -> Result<(Dialogue, Probe)> {
        let mut command = self.command().map_err(refusal)?;
        command.env(CANARY, "1");
        let program = command.get_program().display().to_string();
        let mut far = Dialogue::start(command, patience)
            .map_err(|error| refusal(format!("cannot run `{program}`: {error}")))?;
        far.greet()?;
        let mut text = || far.answer().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let machine = text()?.trim().to_owned();
        let cpu_flags = text()?.split_once(':').unwrap_or_default().1.trim().to_owned();
        let (library_path, inherited) = (far.answer()?, far.answer()?);
        Ok((far, Probe { machine, cpu_flags, library_path, inherited }))
    }

    fn command(&self) -> Result<Command, &'static str> {
        match self {
            Self::Ssh(destination) => Ok(destination.command()),
            Self::Slurm(node) => slurm::command(node),
            Self::Exec(words) => {
                let mut command = Command::new(&words[0]);
                // This also leads to one shell if the command joins its arguments, as `ssh` does.
                command.args(&words[1..]).args(["sh", "-c", ":; exec sh"]);
                Ok(command)
            }
        }
    }
}

impl fmt::Display for Carrier {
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
