//! Errors that say at which stage a launch failed, and what to do about it.

use super::RemoteCommand;
use super::ssh::Failure;
use crate::link::engines::oversize;
use crate::link::image::Platform;
use crate::{Error, ErrorKind};

const SILENCE: &str = "no answer within";

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Connect,
    Upload,
    Start,
}

impl Stage {
    pub(super) fn failed(self, remote: &RemoteCommand, cause: &Error) -> Error {
        let said = cause.to_string();
        let (verb, remedy) = match self {
            Self::Connect => ("connect to", for_connection(remote, cause)),
            Self::Upload => ("upload to", for_upload(&said).map(Into::into)),
            Self::Start => ("start a sink on", said.contains(SILENCE).then(|| NOT_A_SINK.into())),
        };
        append(cause, "", remedy).context(format_args!("cannot {verb} {remote}"))
    }
}

const NOT_A_SINK: &str = "check that the image is built from this program, or give a slow machine \
    more seconds in OFFLOAD_START_TIMEOUT";

fn for_connection(remote: &RemoteCommand, cause: &Error) -> Option<String> {
    let said = cause.to_string();
    let says = |words: &str| said.contains(words);
    Some(match remote {
        _ if cause.kind() == ErrorKind::Limit => "raise `ulimit -u`, or use fewer sinks".into(),
        _ if said.starts_with("cannot run") => "install that program, or put it on PATH".into(),
        _ if says("Slurm allocation") || says("a sink needs Linux") => return None,
        _ if says(SILENCE) => "check that the far side is up and asks nothing at login, or give \
            it more seconds in OFFLOAD_START_TIMEOUT"
            .into(),
        RemoteCommand::Slurm(_) if said.starts_with("`scontrol") => {
            "check that the job still runs, and that Slurm's controller answers".into()
        }
        _ if lacks_shell(cause) => "something is missing there: the far side needs `sh` and the \
            basic tools, so add busybox to an image that has none"
            .into(),
        RemoteCommand::Ssh(_) if Failure::of(cause) == Failure::SessionRefused => {
            "the shared connection \
            is full, for sshd's MaxSessions is 10 by default: start fewer sinks there, raise that, \
            or install a key so that the others can log in"
                .into()
        }
        RemoteCommand::Ssh(_) if says("authentication failures") => {
            "`ssh` offers too many keys: set IdentityFile and IdentitiesOnly in ~/.ssh/config"
                .into()
        }
        RemoteCommand::Ssh(_) if says("Host key verification failed") => {
            format!("run `ssh {remote}` once, and check the host's key")
        }
        RemoteCommand::Ssh(_) if says("Permission denied (") => {
            format!("passwords are never asked for: install a key with `ssh-copy-id {remote}`")
        }
        RemoteCommand::Ssh(_) if Failure::of(cause) == Failure::Dropped => format!(
            "the server may be busy (MaxStartups), or shut this address out after failed logins \
             (PerSourcePenalties): wait, and check that `ssh {remote} sh -c true` works"
        ),
        RemoteCommand::Ssh(_) => {
            format!("check that `ssh {remote} sh -c true` works with no prompt")
        }
        RemoteCommand::Exec(_) => {
            "the command must run `sh -c ...` and pass standard input on, with no \
            terminal: `docker exec -i NAME`, not `-t`"
                .into()
        }
        RemoteCommand::Slurm(node) => {
            format!("check that `srun -N1 -n1 --overlap -w {node} true` works")
        }
    })
}

/// POSIX gives 127 for a command that is not found. Some container runtimes only say so.
fn lacks_shell(error: &Error) -> bool {
    let misses_sh = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !"-._".contains(c));
        let names_sh = words.any(|word| word == "sh") && !line.starts_with("  | sh: ");
        names_sh && (line.contains("not found") || line.contains("No such file"))
    };
    error.exit_status().and_then(|status| status.code()) == Some(127)
        || error.to_string().lines().any(misses_sh)
}

fn for_upload(said: &str) -> Option<&'static str> {
    let says_any = |all: &[&str]| all.iter().any(|words| said.contains(words));
    Some(if says_any(&["No space left", "quota exceeded", "too large", "size limit"]) {
        "free some space there, lower OFFLOAD_CACHE_SIZE, or set OFFLOAD_CACHE to a folder with room"
    } else if says_any(&[SILENCE]) {
        "check the connection, or allow a longer pause with OFFLOAD_START_TIMEOUT"
    } else if says_any(&["not found"]) {
        "the far side needs the basic tools that coreutils or busybox provide"
    } else if says_any(&["cannot read", "run again"]) {
        return None;
    } else {
        "unless the connection was lost, set OFFLOAD_CACHE to a folder there that you can write to"
    })
}

/// Adds the remedy, and the `noise` of the login, to the error of a sink that did not start.
pub(super) fn for_start(error: &Error, noise: &str, platform: &Platform) -> Error {
    if error.kind() != ErrorKind::Launch {
        return error.clone();
    }
    let said = error.to_string();
    let says = |words: &str| said.contains(words);
    let (code, arch) = (error.exit_status().and_then(|status| status.code()), platform.arch());
    let remedy = if oversize::is_the_cause(error) {
        None
    } else if says("`GLIBC_") || says("'GLIBC_") {
        Some(format!(
            "its glibc is older than the image's: build the card for that version with \
             cargo-zigbuild, or for {arch}-unknown-linux-musl"
        ))
    } else if says("failed to map segment") || code == Some(126) {
        Some("the cache may be mounted noexec: set OFFLOAD_CACHE to a folder that is not".into())
    } else if says("loading shared librar") {
        Some(
            "install that library there, or name its folder here with `ProcessBuilder::library_path` \
             or LD_LIBRARY_PATH, and it is sent along"
                .into(),
        )
    } else if code == Some(127) {
        Some(format!(
            "it lacks the image's loader or C library: build a static card, for \
             {arch}-unknown-linux-musl"
        ))
    } else {
        None
    };
    append(error, noise, remedy)
}

fn append(error: &Error, noise: &str, remedy: Option<String>) -> Error {
    let heading = if noise.is_empty() { "" } else { "\nthe login had printed:" };
    let remedy = remedy.map(|remedy| format!("\nhelp: {remedy}")).unwrap_or_default();
    let text = format!("{error}{heading}{noise}{remedy}");
    Error::with_status(error.kind(), text, error.exit_status())
}
