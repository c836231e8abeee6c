//! The floors: what the machine charges for each workload with no framework at all.

mod line;
#[allow(unsafe_code)]
mod memory;
mod ring;
mod ssh;
mod tcp;

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use self::line::Wait;
use crate::helper::Helper;
use crate::measure::data::{self, FLOATS, RECORDS_BYTES, Record};
use crate::measure::{build, calls, streams};
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

/// With this argument, the executable prints a newline and exits.
pub const FIRST_BYTE: &str = "--first-byte";

const DEPENDENCIES: &str = r#"
postcard = { version = "1", default-features = false, features = ["use-std"] }
serde = { version = "1", features = ["derive"] }
"#;

const ONE_FUNCTION: &str = r#"
#[derive(serde::Serialize, serde::Deserialize)]
struct Add { a: u64, b: u64 }
fn main() {
    let bytes = postcard::to_stdvec(&Add { a: 2, b: 3 }).unwrap();
    let Add { a, b } = postcard::from_bytes(&bytes).unwrap();
    println!("{}", a + b);
}
"#;

pub fn run(trial: &Trial) -> Result<Figures> {
    use Workload::*;
    match trial.workload {
        Call => calls::blocking(trial, || line::connect(Wait::SpinFirst)),
        OneCore | Hogs | Threads | Silence => calls::blocking(trial, || line::connect(Wait::Sleep)),
        Queue | Items => ring::run(trial),
        Slices => copy_in_and_out(trial),
        Resident => data::slices(trial, |a, x, y| {
            data::saxpy(a, x, y);
            Ok(())
        }),
        Rich => postcard_twice(trial),
        Reader => streams::reader(trial, through_a_pipe),
        Start => first_byte(trial),
        RemoteCall => ssh::echo(trial),
        RemoteBulk => ssh::discard(trial),
        SlurmCall => tcp::echo(trial),
        SlurmBulk => tcp::bulk(trial),
        Build => build::cold(DEPENDENCIES, ONE_FUNCTION, ""),
        Way(_) | Value(_) | SandboxStart | FarItems | FarMap | Recovery | Poll | Idle | Memory
        | Sweep => trial.not_entered(),
    }
}

pub fn serve(role: &[&str]) -> Result<()> {
    match role {
        ["spin"] => line::serve(Wait::SpinFirst),
        ["sleep"] => line::serve(Wait::Sleep),
        ["ring"] => ring::serve(),
        _ => bail!("no floor is {role:?}"),
    }
}

/// One thread copies both vectors into shared memory, computes there, and copies one back.
fn copy_in_and_out(trial: &Trial) -> Result<Figures> {
    let (shared_x, shared_y) = memory::floats(2 * FLOATS)?.split_at_mut(FLOATS);
    data::slices(trial, |a, x, y| {
        shared_x.copy_from_slice(x);
        shared_y.copy_from_slice(y);
        data::saxpy(a, shared_x, shared_y);
        y.copy_from_slice(shared_y);
        Ok(())
    })
}

/// One thread encodes and decodes for the way out, and again for the way back.
fn postcard_twice(trial: &Trial) -> Result<Figures> {
    let mut buffer = vec![0; RECORDS_BYTES];
    let mut hop = |records: Vec<Record>| {
        let encoded = postcard::to_slice(&records, &mut buffer)?;
        drop(records);
        anyhow::Ok(postcard::from_bytes(black_box(encoded))?)
    };
    data::rich(trial, |records| hop(records).and_then(&mut hop))
}

/// A thread reads each chunk, and writes it to a pipe.
fn through_a_pipe(mut from: streams::Chunks) -> Result<u64> {
    let (reader, mut writer) = io::pipe()?;
    let feeder = thread::spawn(move || {
        let mut chunk = vec![0; streams::CHUNK];
        while let count @ 1.. = from.read(&mut chunk)? {
            writer.write_all(&chunk[..count])?;
        }
        io::Result::Ok(())
    });
    let sum = streams::drain(reader)?;
    feeder.join().expect("it does not panic")?;
    Ok(sum)
}

/// With glibc, `Command` uses `posix_spawn`.
fn first_byte(trial: &Trial) -> Result<Figures> {
    let program = env::current_exe()?;
    let launch = || {
        let mut child =
            Helper(Command::new(&program).arg(FIRST_BYTE).stdout(Stdio::piped()).spawn()?);
        let mut byte = [0];
        child.0.stdout.as_mut().context("the child has no stdout")?.read_exact(&mut byte)?;
        ensure!(byte == *b"\n", "wrong first byte");
        Ok(child)
    };
    calls::start(trial, launch, |mut child| Ok(child.0.wait().map(drop)?))
}
