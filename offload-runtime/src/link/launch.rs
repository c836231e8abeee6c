//! What the user asked of a sink that is about to start.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use offload_sink::wire::handshake::Hello;
use offload_sink::wire::message::Layout;

use crate::{Error, ErrorKind, Result};

/// The settings of a `ProcessBuilder`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// The card executable. It comes before `OFFLOAD_IMAGE`.
    pub(crate) image: Option<PathBuf>,
    /// Folders of the source's machine that hold shared libraries for the sink.
    pub(crate) library_path: Vec<PathBuf>,
    pub(crate) memory_limit: Option<u64>,
    /// The size of the sink's thread pools, which is in `env` too.
    pub(crate) threads: Option<usize>,
}

impl Launch {
    /// Refuses settings that could not hold.
    pub(crate) fn check(&self) -> Result<()> {
        let text = match (self.memory_limit, self.threads) {
            (Some(0), _) => "no sink can run with a `memory_limit` of zero; raise it, or set none",
            (_, Some(0)) => "no sink can run with zero `threads`; raise that, or do not set it",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Launch, text))
    }

    /// The source's half of the handshake.
    pub(crate) fn hello(&self, wants_functions: bool) -> Hello {
        Hello { layout: Layout::NATIVE, wants_functions, memory_limit: self.memory_limit }
    }

    /// How long a sink may take to answer the handshake.
    pub(crate) fn time_limit() -> Result<Duration> {
        seconds_from_env("OFFLOAD_START_TIMEOUT", Duration::from_secs(30))
    }
}

/// Reads a time limit from a variable, written as `2`, `0.5` or `30s`.
pub(crate) fn seconds_from_env(name: &str, default: Duration) -> Result<Duration> {
    let value = std::env::var_os(name).unwrap_or_default();
    let text = value.to_string_lossy();
    if text.trim().is_empty() {
        return Ok(default);
    }
    let number = text.trim().trim_end_matches(['s', 'S']).trim_end().parse().ok();
    let limit = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or_else(|| {
        let text = format!("{name} is {text:?}; set it to a number of seconds, such as 30");
        Error::new(ErrorKind::Launch, text)
    })
}
