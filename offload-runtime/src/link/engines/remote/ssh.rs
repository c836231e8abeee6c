//! `ssh://[user@]host[:port]`, through the installed `ssh`.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::process::Command;

use crate::Error;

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
    pub(super) fn command(&self, route: Route) -> Command {
        let mut ssh = Command::new("ssh");
        // A jump host's `ssh` does not inherit batch mode.
        ssh.env("SSH_ASKPASS_REQUIRE", "never").args(["-T", "-x", "-o", "BatchMode=yes"]);
        // Settings meant for the user's own logins would open ports or replace our command.
        ssh.args(["-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]);
        // These came in OpenSSH 8.7. Only the first `IgnoreUnknown` counts, so ours covers the user's.
        ssh.args(["-o", "IgnoreUnknown=*", "-o", "StdinNull=no", "-o", "SessionType=default"]);
        ssh.args(["-o", "ForkAfterAuthentication=no", "-o", "PermitLocalCommand=no"]);
        // A quiet `ssh` would not say why it failed.
        ssh.args(["-o", "LogLevel=INFO"]);
        // A shared connection may be used but not made, or killing one sink would cut off others.
        ssh.args(["-o", "ControlMaster=no"]);
        if route == Route::SharedOnly {
            ssh.args(["-o", "ProxyCommand=false"]);
        }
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

    /// The same for every user.
    pub(super) fn server(&self) -> Self {
        Self { user: None, ..self.clone() }
    }
}

/// How `ssh` may reach the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Any,
    /// Over a master connection that is open already, and never by a login of its own.
    SharedOnly,
}

/// Why `ssh` reached no shell.
///
/// It documents only that its own errors end it with 255. Its words refine that, and a failure in
/// other words is `Unknown`: tried again, but too seldom for a lock-out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The login is not to blame, but the network, a silence, or the far side's shell.
    Elsewhere,
    /// One side does not accept the other's key.
    Refused,
    /// A shared connection had no room, and the login that `ssh` then made was refused.
    SessionRefused,
    /// The server hung up, as a busy one does.
    Dropped,
    Unknown,
}

impl Failure {
    pub(super) fn of(error: &Error) -> Self {
        let said = error.to_string();
        let says = |all: &[&str]| all.iter().any(|words| said.contains(words));
        let is_ssh = error.exit_status().and_then(|status| status.code()) == Some(255);
        if !is_ssh || says(&["ssh: connect to host", "ssh: Could not resolve"]) {
            Self::Elsewhere
        } else if says(&["Permission denied (", "authentication failures", "key verification"]) {
            if says(&["Session open refused"]) { Self::SessionRefused } else { Self::Refused }
        } else if says(&["Connection closed", "Connection reset", "_exchange_identification"]) {
            Self::Dropped
        } else {
            Self::Unknown
        }
    }

    /// How many more tries it is worth.
    pub(super) fn retries(self) -> usize {
        match self {
            Self::Elsewhere | Self::Refused | Self::SessionRefused => 0,
            Self::Unknown => 2,
            Self::Dropped => 5,
        }
    }

    /// Whether the server may count it as a failed login.
    pub(super) fn may_be_penalized(self) -> bool {
        self != Self::Elsewhere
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
