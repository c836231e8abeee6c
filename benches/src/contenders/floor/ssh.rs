//! The installed `ssh`, with `cat` on the far side.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::helper::Helper;
use crate::measure::{calls, remote};
use crate::trial::{Figures, Trial};

const READY: &str = "floor-is-ready";

struct Session {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    ssh: Helper,
}

impl Session {
    /// Returns once logged in, past anything that the login shell prints.
    fn open(host: &str, command: &str) -> Result<Self> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-T", "-x", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes"]);
        ssh.args(["-o", "RemoteCommand=none", "-o", "ControlMaster=no", "--"]);
        ssh.args([format!("ssh://{host}"), format!("echo {READY}; {command}")]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut ssh = Helper(ssh.spawn().context("cannot run ssh")?);
        let input = ssh.0.stdin.take().context("ssh has no stdin")?;
        let mut output = BufReader::new(ssh.0.stdout.take().context("ssh has no stdout")?);
        let mut lines = (&mut output).split(b'\n').map_while(Result::ok);
        ensure!(lines.any(|line| line.ends_with(READY.as_bytes())), "cannot log in to {host}");
        Ok(Self { input, output, ssh })
    }
}

/// The two arguments, 16 bytes, go there and back.
pub fn echo(trial: &Trial) -> Result<Figures> {
    calls::blocking(trial, || {
        let mut session = Session::open(&trial.host, "cat")?;
        Ok(move |a: u64, b: u64| {
            let Session { input, output, ssh: _owned } = &mut session;
            let mut words = [a, b].map(u64::to_le_bytes);
            input.write_all(words.as_flattened())?;
            output.read_exact(words.as_flattened_mut())?;
            Ok(words.map(u64::from_le_bytes).iter().sum())
        })
    })
}

pub fn discard(trial: &Trial) -> Result<Figures> {
    let block = remote::block(trial);
    let bytes: Vec<u8> = block.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let session = Session::open(&trial.host, "cat >/dev/null")?;
    let finish = |Session { input, mut ssh, .. }| {
        drop(input);
        let status = ssh.0.wait()?;
        ensure!(status.success(), "ssh ended with {status}");
        Ok(())
    };
    remote::bulk(&block, session, |session| Ok(session.input.write_all(&bytes)?), finish)
}
