//! Running Cargo, and reading its messages.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::{env, fmt, io, path};

use anyhow::{Context, Result};
use cargo_metadata::{Message, Metadata, Package};

use crate::args::Args;

/// Cargo failed, and has printed why.
#[derive(Debug)]
pub struct Failed(ExitStatus);

impl Failed {
    fn unless_success(status: ExitStatus) -> Result<()> {
        if status.success() { Ok(()) } else { Err(Self(status).into()) }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.0.code().unwrap_or(128 + self.0.signal().unwrap_or(0)) as u8)
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cargo failed ({})", self.0)
    }
}

impl std::error::Error for Failed {}

pub fn command() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

pub fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// Replaces this process, so that signals and the exit code need no forwarding.
pub fn become_it(command: &mut Command) -> Result<Infallible> {
    Err(command.exec()).with_context(|| cannot_run(command))
}

/// Prints a line in the manner of Cargo's own.
pub fn status(args: &Args, verb: &str, text: impl fmt::Display) {
    if !args.has("--quiet") {
        eprintln!("{verb:>12} {text}");
    }
}

/// The workspace's own packages.
pub fn metadata(args: &Args) -> Result<Metadata> {
    let mut cargo = command();
    cargo.args(["metadata", "--format-version=1", "--no-deps"]).stderr(Stdio::inherit());
    cargo.args(args.only(&["--manifest-path", "--config", "--color", "-Z"]));
    let output = cargo.output().with_context(|| cannot_run(&cargo))?;
    Failed::unless_success(output.status)?;
    serde_json::from_slice(&output.stdout).context("cannot read the output of `cargo metadata`")
}

/// The packages that the flags select, or none if that takes a pattern which only Cargo can read.
pub fn selected_packages<'a>(args: &Args, metadata: &'a Metadata) -> Vec<&'a Package> {
    let named = |flag| -> Option<Vec<_>> {
        let find = |name| metadata.packages.iter().find(|package| name == package.name.as_str());
        args.values(flag).map(find).collect()
    };
    let selected = if args.has("--workspace") || args.has("--all") {
        let all = metadata.packages.iter();
        named("--exclude").map(|left_out| all.filter(|p| !left_out.contains(p)).collect())
    } else if args.has("--package") {
        named("--package")
    } else {
        Some(metadata.workspace_default_packages())
    };
    selected.unwrap_or_default()
}

pub fn target_dir(args: &Args, metadata: &Metadata) -> Result<PathBuf> {
    let named = args.values("--target-dir").last().map(path::absolute);
    Ok(named.transpose()?.unwrap_or(metadata.target_directory.clone().into()))
}

/// Runs a command that prints Cargo's JSON messages, and with `echo` prints them too.
pub fn messages(command: &mut Command, echo: bool) -> Result<Vec<Message>> {
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| cannot_run(command))?;
    let mut messages = Vec::new();
    for line in BufReader::new(child.stdout.take().expect("it was piped")).split(b'\n') {
        let line = line?;
        let message = serde_json::from_slice(&line).ok();
        if echo || message.is_none() {
            // A reader that has seen enough is no reason to abandon the build.
            let _ = io::stdout().write_all(&[&line[..], b"\n"].concat());
        }
        messages.extend(message);
    }
    Failed::unless_success(child.wait()?)?;
    Ok(messages)
}
