//! tarpc: bincode on a Unix socket, with a one-thread Tokio runtime on each side.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use serde_bytes::ByteBuf;
use tarpc::context::{self, Context};
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tarpc::tokio_util::codec::{Framed, LengthDelimitedCodec};
use tarpc::{client, serde_transport};
use tokio::runtime::{Builder, Runtime};

use crate::helper::{self, Helper};
use crate::measure::calls::{self, IN_FLIGHT};
use crate::measure::data::{self, Record};
use crate::measure::footprint;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

#[tarpc::service]
trait Work {
    async fn add(a: u64, b: u64) -> u64;
    async fn saxpy(a: f32, x: Vec<f32>, y: Vec<f32>) -> Vec<f32>;
    async fn echo(records: Vec<Record>) -> Vec<Record>;
    async fn increment(bytes: ByteBuf) -> ByteBuf;
}

#[derive(Clone)]
struct Server;

impl Work for Server {
    async fn add(self, _: Context, a: u64, b: u64) -> u64 {
        a + b
    }

    async fn saxpy(self, _: Context, a: f32, x: Vec<f32>, mut y: Vec<f32>) -> Vec<f32> {
        data::saxpy(a, &x, &mut y);
        y
    }

    async fn echo(self, _: Context, records: Vec<Record>) -> Vec<Record> {
        records
    }

    async fn increment(self, _: Context, mut bytes: ByteBuf) -> ByteBuf {
        data::increment(&mut bytes);
        bytes
    }
}

struct Connection {
    client: WorkClient,
    runtime: Runtime,
    server: Helper,
}

impl Connection {
    fn open() -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let server = Helper::start(&["tarpc"], OwnedFd::from(theirs))?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut config = client::Config::default();
        (config.max_in_flight_requests, config.pending_request_buffer) = (IN_FLIGHT, IN_FLIGHT);
        let client = runtime.block_on(async {
            let transport = serde_transport::new(framed(ours)?, Bincode::default());
            anyhow::Ok(WorkClient::new(config, transport).spawn())
        })?;
        Ok(Self { client, runtime, server })
    }

    fn add(&self, a: u64, b: u64) -> Result<u64> {
        Ok(self.runtime.block_on(self.client.add(context::current(), a, b))?)
    }
}

pub fn run(trial: &Trial) -> Result<Figures> {
    use Workload::*;
    match trial.workload {
        Call | OneCore | Hogs | Threads | Silence => calls::blocking(trial, || {
            let connection = Connection::open()?;
            Ok(move |a, b| connection.add(a, b))
        }),
        Start => {
            let launch = || {
                let connection = Connection::open()?;
                calls::once(|a, b| connection.add(a, b))?;
                Ok(connection)
            };
            calls::start(trial, launch, |_| Ok(()))
        }
        _ => run_on(&Connection::open()?, trial),
    }
}

fn run_on(connection: &Connection, trial: &Trial) -> Result<Figures> {
    let Connection { client, runtime, server } = connection;
    match trial.workload {
        Workload::Queue => {
            let submit = |a, b| {
                let client = client.clone();
                Ok(runtime.spawn(async move { client.add(context::current(), a, b).await }))
            };
            calls::queue(trial, submit, |call| Ok(runtime.block_on(call)??))
        }
        Workload::Slices => data::slices(trial, |a, x, y| {
            let result = runtime.block_on(client.saxpy(patient(), a, x.to_vec(), y.to_vec()))?;
            y.copy_from_slice(&result);
            Ok(())
        }),
        Workload::Rich => data::rich(trial, |records| {
            Ok(runtime.block_on(client.echo(context::current(), records))?)
        }),
        Workload::Idle => footprint::idle(trial, server.0.id(), |a, b| connection.add(a, b)),
        Workload::Sweep => data::sweep(trial, |bytes| {
            let result = runtime.block_on(client.increment(patient(), ByteBuf::from(&*bytes)))?;
            bytes.copy_from_slice(&result);
            Ok(())
        }),
        _ => trial.not_entered(),
    }
}

pub fn serve() -> Result<()> {
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let transport = serde_transport::new(framed(helper::inherited()?)?, Bincode::default());
        let requests = BaseChannel::with_defaults(transport).execute(Server.serve());
        requests.for_each(async |response| drop(tokio::spawn(response))).await;
        Ok(())
    })
}

fn framed(socket: UnixStream) -> Result<Framed<tokio::net::UnixStream, LengthDelimitedCodec>> {
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UnixStream::from_std(socket)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(1 << 30).new_framed(socket))
}

/// The largest payloads can outlast the default deadline of ten seconds.
fn patient() -> Context {
    let mut context = context::current();
    context.deadline = Instant::now() + Duration::from_secs(100);
    context
}
