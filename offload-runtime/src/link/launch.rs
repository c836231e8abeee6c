//! What the user asked of a sink that is about to start.

use std::borrow::Cow;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use offload_sink::wire::handshake::{Hello, Policy};
use offload_sink::wire::message::Layout;

use crate::{Error, ErrorKind, Result};

/// The source's variables that every sink gets.
pub(super) const FORWARDED: [&str; 2] = ["RUST_BACKTRACE", "RUST_LOG"];

/// What a login would set. A transport that does not log in may leave these as the source has them.
pub(super) const OF_A_LOGIN: [&str; 6] = ["HOME", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];

/// The most bytes in one message from a confined sink that has no memory limit.
const DEFAULT_MESSAGE_LIMIT: u64 = 1 << 30;

/// Has sandboxes use no more of Landlock than an older kernel has.
const LANDLOCK_ABI: &str = "OFFLOAD_LANDLOCK_ABI";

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
    /// What the user has granted.
    pub(crate) sandbox: Option<Policy>,
}

impl Launch {
    /// Refuses settings that could not hold.
    pub(crate) fn check(&self) -> Result<()> {
        let text = match (self.memory_limit, self.threads) {
            (Some(0), _) => "no sink can run with a `memory_limit` of zero; raise it, or set none",
            (_, Some(0)) => "no sink can run with zero `threads`; raise that, or do not set it",
            _ if self.sandbox.is_some() => return newest_landlock().map(drop),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Launch, text))
    }

    /// These settings, with a sandbox that grants nothing if they have none and `OFFLOAD_SANDBOX` asks for one.
    pub(crate) fn or_default_sandbox(&self) -> Result<Cow<'_, Self>> {
        let value = env::var_os("OFFLOAD_SANDBOX").unwrap_or_default();
        match value.to_string_lossy().trim() {
            "1" if self.sandbox.is_none() => {
                Ok(Cow::Owned(Self { sandbox: Some(Policy::default()), ..self.clone() }))
            }
            "" | "0" | "1" => Ok(Cow::Borrowed(self)),
            _ => {
                let text = format!("OFFLOAD_SANDBOX is {value:?}; set it to 1 or 0");
                Err(Error::new(ErrorKind::Launch, text))
            }
        }
    }

    /// The source's half of the handshake.
    pub(crate) fn hello(&self, wants_functions: bool) -> Hello {
        let named = self.env.iter().map(|(name, _)| name.clone());
        let sandbox = self.sandbox.clone().map(|grants| Policy {
            variables: named.chain(FORWARDED.map(Into::into)).collect(),
            newest_landlock: newest_landlock().unwrap_or_default(),
            ..grants
        });
        let (layout, memory_limit) = (Layout::NATIVE, self.memory_limit);
        Hello { layout, wants_functions, memory_limit, sandbox, invitation: None }
    }

    /// How long a sink may take to answer the handshake.
    pub(crate) fn time_limit() -> Result<Duration> {
        seconds_from_env("OFFLOAD_START_TIMEOUT", Duration::from_secs(30))
    }
}

/// The [limit](super::Link::message_limit) of the sink that got `hello`. An honest one cannot send more
/// than it may hold.
pub(super) fn message_limit(hello: &Hello) -> Option<u64> {
    hello.sandbox.as_ref().map(|_| hello.memory_limit.unwrap_or(DEFAULT_MESSAGE_LIMIT))
}

fn newest_landlock() -> Result<Option<u32>> {
    let Some(value) = env::var_os(LANDLOCK_ABI).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    value.to_string_lossy().trim().parse().map(Some).map_err(|_| {
        let text = format!("{LANDLOCK_ABI} is {value:?}; set it to a version, such as 2");
        Error::new(ErrorKind::Launch, text)
    })
}

/// Reads a time limit from a variable, written as `2`, `0.5` or `30s`.
pub(crate) fn seconds_from_env(name: &str, default: Duration) -> Result<Duration> {
    let value = env::var_os(name).unwrap_or_default();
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
