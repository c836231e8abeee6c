//! Engines: the kinds of place where a sink can run, and how each one launches it.

mod emulate;
mod list;
mod oversize;
pub(super) mod remote;

use std::fmt;
use std::time::Duration;

use offload_sink::process::descriptors;

pub(crate) use list::{from_env, parse_list};

use super::{Connection, Launch};
use crate::{Error, ErrorKind, Result};

/// One item of an engine list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Local,
    /// Holds the target triple.
    Emulate(String),
    Remote(remote::RemoteCommand),
    /// Holds the card's number, if the item gave one.
    Coi(Option<u32>),
}

impl Kind {
    /// Starts a sink, and returns once it has answered the handshake.
    pub(crate) fn launch(&self, launch: &Launch) -> Result<Connection> {
        launch.check()?;
        remote::environment::check(launch)?;
        // Images stay open, and so do the descriptors of COI's library.
        descriptors::fill_standard();
        let outcome = match self {
            Self::Local => super::shm::launch(launch),

            Self::Emulate(triple) => emulate::launch(triple, launch),

            Self::Remote(transport) => remote::launch(transport, launch),

            Self::Coi(card) => super::coi::launch(card.unwrap_or(0), launch),
        };
        let connection = outcome.map_err(|error| oversize::explain(error, launch))?;
        let reason = match &connection.welcome.is_confined {
            Ok(is_confined) if *is_confined == launch.sandbox.is_some() => return Ok(connection),
            Ok(_) => "it did not do as it was asked; rebuild its executable",
            Err(reason) => reason,
        };
        connection.link.kill();
        connection.link.life().wait(Duration::MAX);
        let text = format!("cannot put a sink on {self} in a sandbox: {reason}");
        Err(Error::new(ErrorKind::Launch, text))
    }

    /// Whether a launch failed as its login was refused. More tries could get the user locked out.
    pub(crate) fn refused_login(&self, error: &Error) -> bool {
        matches!(self, Self::Remote(transport) if remote::refused_login(transport, error))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("local"),
            Self::Emulate(triple) => write!(f, "emulate:{triple}"),
            Self::Remote(transport) => transport.fmt(f),
            Self::Coi(None) => f.write_str("coi"),
            Self::Coi(Some(card)) => write!(f, "coi:{card}"),
        }
    }
}
