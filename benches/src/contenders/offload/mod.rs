//! offload, through its public API and with its defaults.

mod pools;
mod values;
mod ways;

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Result, ensure};
use offload::{Buffer, Engine, Process, ProcessBuilder, Sandbox, offload};

use crate::contender::Contender;
use crate::measure::data::{self, Record};
use crate::measure::{build, calls, footprint, remote, streams, time};
use crate::relay;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

#[offload]
fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    data::saxpy(a, x, y);
}

#[offload]
fn saxpy_on_buffers(a: f32, x: &Buffer<f32>, y: &mut Buffer<f32>) {
    data::saxpy(a, x.map(), y.map_mut());
}

#[offload]
fn echo(records: Vec<Record>) -> Vec<Record> {
    records
}

#[offload]
fn increment(bytes: &mut [u8]) {
    data::increment(bytes);
}

#[offload]
fn copy(bytes: &[u8]) -> Vec<u8> {
    bytes.to_vec()
}

#[offload]
fn checksum(words: &[u64], stride: usize) -> u64 {
    remote::checksum(words, stride)
}

#[offload]
fn items() -> impl Iterator<Item = streams::Item> {
    (0..).map(streams::item)
}

#[offload]
fn count_right(items: impl Iterator<Item = streams::Item>) -> u64 {
    streams::count_right(items)
}

#[offload]
fn drain(from: impl Read) -> io::Result<u64> {
    streams::drain(from)
}

#[offload]
fn process_id() -> u32 {
    std::process::id()
}

const ONE_FUNCTION: &str = r#"
#[offload::offload]
fn add(a: u64, b: u64) -> u64 { a + b }
fn main() { println!("{}", add(2, 3)); }
"#;

pub fn run(trial: &Trial) -> Result<Figures> {
    use Workload::*;
    if trial.workload.is_remote() {
        let engines = Engine::parse_list(&format!("ssh://{}", trial.host))?;
        ensure!(engines.len() == 1, "--ssh takes one host");
        offload::set_default(Process::new(&engines[0])?)?;
    }
    if trial.workload.needs_allocation() {
        offload::set_default(remote::on_last_node()?)?;
    }
    let plain_add = |a, b| Ok(add(a, b));
    let plain_increment = |bytes: &mut [u8]| {
        increment(bytes);
        Ok(())
    };
    match trial.workload {
        Call | OneCore | Hogs | Threads | Silence | RemoteCall => {
            calls::blocking(trial, || Ok(plain_add))
        }
        Queue => calls::queue(trial, |a, b| Ok(add_call(a, b).spawn()), |call| Ok(call.wait()?)),
        Way(way) => ways::run(trial, way),
        Poll => ways::poll(trial),
        Slices => data::slices(trial, |a, x, y| {
            saxpy(a, x, y);
            Ok(())
        }),
        Resident => {
            let saxpy = |a, x: &_, y: &mut _| {
                saxpy_on_buffers(a, x, y);
                Ok(())
            };
            data::resident(trial, |data| Ok(Buffer::from_slice(data)?), saxpy, Buffer::map)
        }
        Rich => data::rich(trial, |records| Ok(echo(records))),
        Value(value) => values::run(trial, value, process_id()),
        Items => streams::items(trial, items()),
        Reader => streams::reader(trial, |from| Ok(drain(from)?)),
        SandboxStart if trial.contender != Contender::Floor => {
            calls::start(trial, || launch(local().sandbox(Sandbox::new())), stop)
        }
        Start | SandboxStart => calls::start(trial, || launch(local()), stop),
        RemoteBulk | SlurmBulk => remote_bulk(trial),
        SlurmCall => remote::echo(trial, |bytes| Ok(copy(bytes))),
        FarItems => far_items(trial),
        FarMap => pools::far_map(trial),
        Recovery => pools::recovery(trial),
        Idle => footprint::idle(trial, process_id(), plain_add),
        Memory => footprint::memory(trial, process_id(), plain_increment),
        Build => {
            let path = format!("{}/../offload-runtime", build::PACKAGE);
            build::cold(
                &format!("offload-runtime.path = {path:?}"),
                ONE_FUNCTION,
                "#[offload::offload]",
            )
        }
        Sweep => data::sweep(trial, plain_increment),
    }
}

fn local() -> ProcessBuilder {
    Process::builder(&Engine::local())
}

fn launch(builder: ProcessBuilder) -> Result<Process> {
    let process = builder.build()?;
    calls::once(|a, b| Ok(add_call(a, b).on(&process).run()?))?;
    Ok(process)
}

fn stop(process: Process) -> Result<()> {
    let status = process.shutdown(Duration::from_secs(10))?;
    ensure!(status.success(), "the sink ended with {status}");
    Ok(())
}

/// Items a second behind a relay, from the sink and to it. The time includes the call.
fn far_items(trial: &Trial) -> Result<Figures> {
    let cache = tempfile::tempdir()?;
    offload::set_default(Process::new(&Engine::parse_list(&relay::engine(cache.path())?)?[0])?)?;
    let count = trial.scaled(200_000, 1_000);
    let rate = |pass: &dyn Fn() -> u64| {
        let seconds = time(|| {
            ensure!(pass() == count, "an item is wrong or missing");
            Ok(())
        });
        seconds.map(|seconds| count as f64 / seconds)
    };
    Ok(vec![
        rate(&|| streams::count_right(items().take(count as usize)))?,
        rate(&|| count_right((0..count).map(streams::item)))?,
    ])
}

fn remote_bulk(trial: &Trial) -> Result<Figures> {
    // The floor's `cat` looks at nothing, so the timed calls check only a word in every 4 KiB.
    const STRIDE: usize = 512;
    let block = remote::block(trial);
    ensure!(checksum(&block, 1) == remote::checksum(&block, 1), "wrong checksum");
    let expected = remote::checksum(&block, STRIDE);
    let send = |(): &mut ()| {
        ensure!(checksum(&block, STRIDE) == expected, "wrong checksum");
        Ok(())
    };
    remote::bulk(&block, (), send, Ok)
}
