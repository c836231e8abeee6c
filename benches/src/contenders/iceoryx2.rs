//! iceoryx2: a publish-subscribe service each way, which both sides busy-poll.

use std::fmt::Debug;
use std::hint::spin_loop;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::sample::Sample;

use crate::helper::{self, Helper};
use crate::measure::calls::{self, IN_FLIGHT};
use crate::measure::data::{self, FACTOR, FLOATS, RECORDS_BYTES, Record};
use crate::measure::footprint;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

/// Set in the server once the client has hung up.
static STOPPED: AtomicBool = AtomicBool::new(false);

trait Element: Copy + Debug + ZeroCopySend + 'static {}
impl<T: Copy + Debug + ZeroCopySend + 'static> Element for T {}

/// What a connection carries, which sets how much memory iceoryx2 reserves.
#[derive(Clone, Copy)]
struct Capacity {
    samples: usize,
    elements: usize,
}

/// One side's two ports.
struct Ports<T: Element> {
    publisher: Publisher<ipc::Service, [T], ()>,
    subscriber: Subscriber<ipc::Service, [T], ()>,
    _node: Node<ipc::Service>,
}

impl<T: Element> Ports<T> {
    fn open(outgoing: &str, incoming: &str, capacity: Capacity) -> Result<Self> {
        set_log_level(LogLevel::Error);
        // The driver removes this folder, and the files in /dev/shm that start with its name.
        let scratch = env::temp_dir();
        let prefix = scratch.file_name().context("TMPDIR has no name")?;
        let mut config = Config::default();
        config.global.set_root_path(&Path::new(scratch.as_os_str().as_encoded_bytes())?);
        config.global.prefix = FileName::new(prefix.as_encoded_bytes())?;
        let builder = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled);
        let node = builder.config(&config).create::<ipc::Service>()?;
        let service = |name: &str| {
            let builder = node.service_builder(&name.try_into()?).publish_subscribe::<[T]>();
            let builder = builder.max_publishers(1).max_subscribers(1).enable_safe_overflow(false);
            anyhow::Ok(builder.subscriber_max_buffer_size(capacity.samples).open_or_create()?)
        };
        let outgoing = service(outgoing)?;
        let publisher = outgoing.publisher_builder().initial_max_slice_len(capacity.elements);
        let publisher = publisher.max_loaned_samples(1).create()?;
        let subscriber = service(incoming)?.subscriber_builder().create()?;
        Ok(Self { publisher, subscriber, _node: node })
    }

    fn send(&self, elements: &[T]) -> Result<()> {
        self.publisher.loan_slice_uninit(elements.len())?.write_from_slice(elements).send()?;
        Ok(())
    }

    /// Computes straight into shared memory.
    #[inline]
    fn send_with(&self, len: usize, element: impl FnMut(usize) -> T) -> Result<()> {
        self.publisher.loan_slice_uninit(len)?.write_from_fn(element).send()?;
        Ok(())
    }

    fn receive(&self) -> Result<Sample<ipc::Service, [T], ()>> {
        while !STOPPED.load(Relaxed) {
            if let Some(sample) = self.subscriber.receive()? {
                return Ok(sample);
            }
            spin_loop();
        }
        bail!("the client has gone")
    }
}

impl Ports<u64> {
    fn add(&self, a: u64, b: u64) -> Result<u64> {
        self.send(&[a, b])?;
        Ok(self.receive()?[0])
    }
}

impl Ports<u8> {
    fn send_records(&self, records: Vec<Record>, buffer: &mut [u8]) -> Result<()> {
        self.send(postcard::to_slice(&records, buffer)?)
    }

    fn receive_records(&self) -> Result<Vec<Record>> {
        Ok(postcard::from_bytes(&self.receive()?)?)
    }
}

struct Connection<T: Element> {
    ports: Ports<T>,
    /// The server says on this that it has subscribed, and stops when it closes.
    control: UnixStream,
    server: Helper,
}

impl<T: Element> Connection<T> {
    fn open(job: &str, samples: usize, elements: usize) -> Result<Self> {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{}-{}", std::process::id(), OPENED.fetch_add(1, Relaxed));
        let (requests, replies) = (format!("{name}/requests"), format!("{name}/replies"));
        let ports = Ports::open(&requests, &replies, Capacity { samples, elements })?;
        let (mut control, theirs) = UnixStream::pair()?;
        let (samples, elements) = (samples.to_string(), elements.to_string());
        let role = ["iceoryx2", job, &requests, &replies, &samples, &elements];
        let server = Helper::start(&role, OwnedFd::from(theirs))?;
        control.read_exact(&mut [0]).context("the server did not start")?;
        Ok(Self { ports, control, server })
    }
}

impl<T: Element> Drop for Connection<T> {
    /// A killed server would leave a dead node, which the next start would pay to remove.
    fn drop(&mut self) {
        if self.control.shutdown(Shutdown::Both).is_ok() {
            let _ = self.server.0.wait();
        }
    }
}

pub fn run(trial: &Trial) -> Result<Figures> {
    use Workload::*;
    let adder = |samples| Connection::<u64>::open("add", samples, 2);
    match trial.workload {
        Call | OneCore | Hogs | Threads | Silence => calls::blocking(trial, || {
            let connection = adder(1)?;
            Ok(move |a, b| connection.ports.add(a, b))
        }),
        Queue => {
            let ports = &adder(IN_FLIGHT)?.ports;
            calls::queue(trial, |a, b| ports.send(&[a, b]), |()| Ok(ports.receive()?[0]))
        }
        Slices => {
            let ports = &Connection::open("saxpy", 2, FLOATS)?.ports;
            data::slices(trial, |_, x, y| {
                ports.send(x)?;
                ports.send(y)?;
                y.copy_from_slice(&ports.receive()?);
                Ok(())
            })
        }
        Rich => {
            let ports = &Connection::open("echo", 1, RECORDS_BYTES)?.ports;
            let mut buffer = vec![0; RECORDS_BYTES];
            data::rich(trial, |records| {
                ports.send_records(records, &mut buffer)?;
                ports.receive_records()
            })
        }
        Start => {
            let launch = || {
                let connection = adder(1)?;
                calls::once(|a, b| connection.ports.add(a, b))?;
                Ok(connection)
            };
            calls::start(trial, launch, |_| Ok(()))
        }
        Idle => {
            let connection = adder(1)?;
            footprint::idle(trial, connection.server.0.id(), |a, b| connection.ports.add(a, b))
        }
        Sweep => {
            let ports = &Connection::open("increment", 1, trial.payload)?.ports;
            data::sweep(trial, |bytes| {
                ports.send(bytes)?;
                bytes.copy_from_slice(&ports.receive()?);
                Ok(())
            })
        }
        _ => trial.not_entered(),
    }
}

pub fn serve(role: &[&str]) -> Result<()> {
    let [job, requests, replies, samples, elements] = *role else { bail!("bad role {role:?}") };
    let capacity = Capacity { samples: samples.parse()?, elements: elements.parse()? };
    match job {
        "add" => answer(Ports::<u64>::open(replies, requests, capacity)?, |ports| {
            let arguments = ports.receive()?;
            ports.send(&[arguments[0] + arguments[1]])
        }),
        "saxpy" => answer(Ports::<f32>::open(replies, requests, capacity)?, |ports| {
            let (x, y) = (ports.receive()?, ports.receive()?);
            let (x, y) = (&x[..FLOATS], &y[..FLOATS]);
            ports.send_with(FLOATS, move |at| y[at] + FACTOR * x[at])
        }),
        "echo" => {
            let mut buffer = vec![0; RECORDS_BYTES];
            answer(Ports::open(replies, requests, capacity)?, |ports| {
                ports.send_records(ports.receive_records()?, &mut buffer)
            })
        }
        "increment" => answer(Ports::<u8>::open(replies, requests, capacity)?, |ports| {
            let bytes = &*ports.receive()?;
            ports.send_with(bytes.len(), move |at| bytes[at].wrapping_add(1))
        }),
        _ => bail!("no job is `{job}`"),
    }
}

fn answer<T: Element>(ports: Ports<T>, mut one: impl FnMut(&Ports<T>) -> Result<()>) -> Result<()> {
    let mut control: UnixStream = helper::inherited()?;
    control.write_all(b"\n")?;
    thread::spawn(move || {
        let _ = control.read_exact(&mut [0]);
        STOPPED.store(true, Relaxed);
    });
    loop {
        if let Err(error) = one(&ports) {
            return if STOPPED.load(Relaxed) { Ok(()) } else { Err(error) };
        }
    }
}
