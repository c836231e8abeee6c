//! `ssh://[user@]host[:port]`, through the installed `ssh`.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::process::Command;

const FORM: &str = "write `ssh://[user@]host[:port]`";

/// Whom `ssh` logs in as, and where. What is left out comes from the user's ssh configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    user: Option<String>,
    host: String,
    port: Option<NonZeroU16>,
}

impl Destination {
    /// Parses what follows `ssh:`. The error is the remedy.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let address = text.strip_prefix("//").ok_or(FORM)?.trim_end_matches('/').trim();
        if address.contains(|c: char| c.is_whitespace() || c.is_control() || "/\\'\"".contains(c)) {
            return Err(format!(
                "{FORM}, with no space, quote or path; options go in ~/.ssh/config"
            ));
        }
        let (user, place) = address.rsplit_once('@').map_or((None, address), |(u, p)| (Some(u), p));
        if user.is_some_and(|user| user.contains(':')) {
            return Err(format!("{FORM}, and log in with a key instead of a password"));
        }
        let (host, port) = split_port(place).ok_or(FORM)?;
        if host.is_empty() || user == Some("") {
            return Err(FORM.into());
        }
        let port = port.map(str::parse).transpose().map_err(|_| "give a port from 1 to 65535")?;
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port })
    }

    /// The `ssh` command that starts a shell there. It never prompts.
    pub(super) fn command(&self) -> Command {
        let mut ssh = Command::new("ssh");
        // A jump host's `ssh` does not inherit batch mode.
        ssh.env("SSH_ASKPASS_REQUIRE", "never").args(["-T", "-x", "-o", "BatchMode=yes"]);
        // Settings meant for the user's own logins would open ports or replace our command.
        ssh.args(["-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]);
        // A shared connection may be used but not made, or killing one sink would cut off others.
        ssh.args(["-o", "ControlMaster=no"]);
        if let Some(user) = &self.user {
            ssh.args(["-l", user]);
        }
        if let Some(port) = self.port {
            ssh.args(["-p", &port.to_string()]);
        }
        // These two words mean the same to every login shell.
        ssh.args(["--", &self.host, "exec sh"]);
        ssh
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }
}

fn split_port(place: &str) -> Option<(&str, Option<&str>)> {
    if is_ipv6(place) {
        return Some((place, None));
    }
    let Some(bracketed) = place.strip_prefix('[') else {
        return Some(place.split_once(':').map_or((place, None), |(h, p)| (h, Some(p))));
    };
    let (host, rest) = bracketed.split_once(']').filter(|(host, _)| is_ipv6(host))?;
    Some((host, if rest.is_empty() { None } else { Some(rest.strip_prefix(':')?) }))
}

fn is_ipv6(host: &str) -> bool {
    let (address, zone) = host.split_once('%').unwrap_or((host, ""));
    address.parse::<Ipv6Addr>().is_ok() && !zone.contains([':', ']'])
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        if is_ipv6(&self.host) {
            write!(f, "[{}]", self.host)?;
        } else {
            f.write_str(&self.host)?;
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
