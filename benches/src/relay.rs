//! This executable again, as a long link: it runs a command, and delays its input and its output.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub const FLAG: &str = "--relay";

/// Half of what it adds to a round trip.
const DELAY: Duration = Duration::from_millis(5);

/// The engine that starts its sinks behind a relay, and keeps their executable in `cache`.
pub fn engine(cache: &Path) -> Result<String> {
    let program = env::current_exe()?;
    Ok(format!("exec:env 'OFFLOAD_CACHE={}' '{}' {FLAG}", cache.display(), program.display()))
}

/// The `main` of a relay. It ends with the command, and that ends with its input.
pub fn serve() -> Result<()> {
    let mut arguments = env::args_os().skip(2);
    let mut command = Command::new(arguments.next().context("the relay needs a command")?);
    let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.context("the command has no pipes")?;
    delay(io::stdin(), input);
    // `Stdout` would wait for the ends of lines.
    let _ = delay(output, File::from(io::stdout().as_fd().try_clone_to_owned()?)).join();
    process::exit(child.wait()?.code().unwrap_or(1))
}

fn delay(
    mut from: impl Read + Send + 'static,
    mut to: impl Write + Send + 'static,
) -> JoinHandle<io::Result<()>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut bytes)
            && sender.send((Instant::now() + DELAY, bytes[..len].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        receiver.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    })
}
