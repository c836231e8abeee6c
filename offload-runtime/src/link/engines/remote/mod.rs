//! The engines that reach a POSIX shell through a command: `ssh://`, `exec:` and `slurm`.

mod shell;
pub(super) mod slurm;
mod ssh;

use std::fmt;

pub(super) use ssh::Destination;

/// The command that carries a sink's stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Carrier {
    Ssh(Destination),
    /// Holds a program and its arguments.
    Exec(Vec<String>),
    /// Holds a node's name.
    Slurm(String),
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
