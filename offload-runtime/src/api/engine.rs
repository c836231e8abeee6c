//! Places where a sink can run.

use std::fmt;

use offload_sink::function::Incoming;
use offload_sink::wire::message::Message;

use super::engine_info::EngineInfo;
use super::hardware;
use crate::builtin::{Served, builtin};
use crate::link::engines::{self, Kind};
use crate::{Error, Result, schedule};

/// A place where a sink can run: this machine, an emulator, a card, a container or a cluster's node.
///
/// An engine is only a name, and starts nothing by itself. It displays as its item in a list.
///
/// | Item | Where the sink runs |
/// |---|---|
/// | `local` | on this machine |
/// | `emulate:TRIPLE` | under Cargo's runner for that target, or else `qemu-ARCH` |
/// | `ssh://[user@]host[:port]` | on a Linux machine that the installed `ssh` reaches |
/// | `exec:COMMAND` | wherever `COMMAND sh -c ...` runs |
/// | `slurm`, `slurm:NODE` | on each node, or one node, of the current Slurm allocation |
/// | `coi`, `coi:N` | on a Xeon Phi, through Intel's COI |
///
/// ```
/// use offload::Engine;
///
/// let engines = Engine::parse_list("local, ssh://pi@board:2222")?;
/// assert_eq!(engines[0], Engine::local());
/// assert_eq!(engines[1].to_string(), "ssh://pi@board:2222");
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Engine(pub(super) Kind);

impl Engine {
    /// The engines that `OFFLOAD_ENGINES` lists, or `local` if it is unset or blank.
    ///
    /// # Errors
    ///
    /// As for [`parse_list`](Self::parse_list).
    pub fn all() -> Result<Vec<Engine>> {
        Ok(engines::from_env()?.into_iter().map(Self).collect())
    }

    /// The engines in `list`, which is written like `OFFLOAD_ENGINES`. There is at least one.
    ///
    /// Commas or line breaks separate the items. Spaces around them, empty items and the letter case
    /// of keywords do not matter. An `exec:` command is split into words as by a shell, so a comma in
    /// it needs quotes.
    ///
    /// # Errors
    ///
    /// [`Launch`](crate::ErrorKind::Launch) if an item is malformed, if there is none, or if the list has
    /// `slurm` outside an allocation.
    pub fn parse_list(list: &str) -> Result<Vec<Engine>> {
        Ok(engines::parse_list(list)?.into_iter().map(Self).collect())
    }

    /// This machine, reached through shared memory.
    pub fn local() -> Engine {
        Self(Kind::Local)
    }

    /// The hardware that a sink can use here. Any engine but `local` starts a sink to ask, in which
    /// no `on_start` function runs.
    ///
    /// # Errors
    ///
    /// As for [`Process::new`](crate::Process::new).
    pub fn info(&self) -> Result<EngineInfo> {
        if self.is_local() {
            return hardware::describe();
        }
        schedule::check_may_call("`Engine::info`")?;
        EngineInfo::take(&mut &*schedule::launch::ask(&self.0, &DESCRIBE)?)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.0 == Kind::Local
    }
}

builtin!(DESCRIBE, "Engine::info", serve_describe);

fn serve_describe(_: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    hardware::describe().map(|info| info.put(reply)).map_err(Error::into_failure)
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({})", self.0)
    }
}
