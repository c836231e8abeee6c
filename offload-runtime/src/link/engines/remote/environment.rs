//! The variables that a remote sink gets.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::command::{CANARY, Probe, RemoteCommand};
use super::refusal;
use crate::Result;
use crate::link::launch::{FORWARDED, Launch, OF_A_LOGIN};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Refuses arguments and variables that no process can be given.
pub(in crate::link) fn check(launch: &Launch) -> Result<()> {
    let variables = launch.env.iter().flat_map(|(name, value)| [name, value]);
    if let Some(text) = launch.args.iter().chain(variables).find(|t| t.as_bytes().contains(&0)) {
        return Err(refusal(format!("a sink cannot be given {text:?}; remove its NUL byte")));
    }
    match launch.env.iter().find(|(name, _)| name.is_empty() || name.as_bytes().contains(&b'=')) {
        Some((name, _)) => Err(refusal(format!("{name:?} cannot name a variable; choose another"))),
        None => Ok(()),
    }
}

/// How the sink's variables differ from those of the far side's shell.
pub(super) struct Environment {
    unset: Vec<OsString>,
    set: Vec<(OsString, OsString)>,
    /// The sink's `LD_LIBRARY_PATH`, before any uploaded library joins it.
    pub(super) library_path: OsString,
}

impl Environment {
    pub(super) fn new(transport: &RemoteCommand, probe: &Probe, launch: &Launch) -> Self {
        let unset = leaked(transport, &probe.inherited);
        let forwarded =
            FORWARDED.iter().filter_map(|&name| Some((name.into(), env::var_os(name)?)));
        let set: Vec<_> = forwarded.chain(launch.env.iter().cloned()).collect();
        let library_path = match set.iter().rfind(|(name, _)| name == LIBRARY_PATH) {
            Some((_, named)) => named.clone(),
            None if unset.iter().any(|name| name == LIBRARY_PATH) => OsString::new(),
            None => OsString::from_vec(probe.library_path.clone()),
        };
        Self { unset, set, library_path }
    }

    /// The start of an `env` command that runs a sink for `link`.
    pub(super) fn command(&self, link: &str, library_path: Option<&OsStr>) -> Vec<OsString> {
        let unset = self.unset.iter().flat_map(|name| ["-u".into(), name.clone()]);
        let set = self.set.iter().map(|(name, value)| assignment(name, value));
        let ours = library_path.map(|path| assignment(LIBRARY_PATH, path));
        let marker = assignment(offload_sink::wire::handshake::MARKER, link);
        let options = ["env".into()].into_iter().chain(unset).chain(["--".into()]);
        options.chain(set).chain(ours).chain([marker]).collect()
    }
}

/// The source's variables that came through a transport such as `chroot` though nobody named them.
fn leaked(transport: &RemoteCommand, inherited: &[u8]) -> Vec<OsString> {
    if inherited.is_empty() {
        return Vec::new();
    }
    let words = if let RemoteCommand::Exec(words) = transport { &words[..] } else { &[] };
    let named = words.iter().flat_map(|word| word.split(['=', ',']));
    let kept: Vec<_> = named.chain(OF_A_LOGIN).collect();
    let is_there = |name: &OsStr, value: &OsStr| {
        let entry = assignment(name, value);
        let first_line = entry.as_bytes().split(|&byte| byte == b'\n').next();
        inherited.split(|&byte| byte == b'\n').any(|line| Some(line) == first_line)
    };
    let leaks = |(name, value): &(OsString, OsString)| {
        !kept.iter().any(|kept| name == kept) && is_there(name, value)
    };
    env::vars_os().filter(leaks).map(|(name, _)| name).chain([CANARY.into()]).collect()
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join(OsStr::new("="))
}
