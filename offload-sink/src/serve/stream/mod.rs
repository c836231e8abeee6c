//! The sink's end of a byte stream. [`crate::wire::stream`] has the format.
//!
//! The process that the transport starts forks, and stays behind as the [`supervisor`]. The child is
//! the sink. Its first thread stands by to read requests, each lane's thread writes its own
//! replies, and a [`writer`] writes everything else. A thread that is reading never waits to
//! write, so the source's requests are always drained.

mod buffers;
mod call;
mod capture;
mod direct;
mod lane;
mod outlet;
pub mod peers;
mod requests;
mod supervisor;
mod writer;

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, Mode, fchmod, fstat};
use rustix::stdio;

use self::capture::Capture;
use self::outlet::Outlet;
use self::requests::Server;
use self::supervisor::Direct;
use self::writer::Writer;
use crate::process;
use crate::process::descriptors::{private_copy, revoke_inherited};
use crate::wire::handshake::{Hello, Welcome};
use crate::wire::stream::{
    Frame, Header, Inlet, Intake, SINK_PATIENCE, Stop, beat_interval, malformed, write_all,
};

/// How long a sink waits for the handshake, which the source sends at once.
const HELLO_PATIENCE: Duration = Duration::from_secs(1800);

/// Serves the source on standard input and output.
pub(super) fn serve(initialize: &dyn Fn()) -> ! {
    let server = start(initialize).unwrap_or_else(|error| {
        eprintln!("offload: this sink cannot start: {error}");
        std::process::exit(2)
    });
    let error = server.stand_by();
    if error.kind() == io::ErrorKind::InvalidData {
        // Not `eprintln!`: a function may hold that lock.
        let text = format!("offload: the sink received garbage: {error}\n");
        let _ = rustix::io::write(stdio::stderr(), text.as_bytes());
    }
    process::abandon()
}

fn start(initialize: &dyn Fn()) -> io::Result<Arc<Server>> {
    let stop = Arc::new(Stop::new()?);
    let mut greeting = Intake::new(private_copy(stdio::stdin())?, stop.clone(), HELLO_PATIENCE);
    let hello = Hello::read(&mut greeting).inspect_err(|error| {
        if error.kind() == io::ErrorKind::Unsupported {
            // Any welcome tells the source our version, and it knows what to rebuild.
            refuse(stdio::stdout(), error, &stop);
        }
    })?;
    let Frame::Setup { link_timeout, one_output } = Header::read(&mut greeting)?.frame else {
        return Err(malformed("the source sent no settings"));
    };
    drop(greeting);

    let offered = hello.invitation.as_ref().map(|invitation| direct::offer(invitation, &stop));
    let (mut listener, source) = offered.transpose()?.flatten().unzip();

    let capture = Capture::new()?;
    let direct =
        source.as_ref().map(|source| Direct { source, listener: &mut listener, link_timeout });
    supervisor::fork(&capture, hello.memory_limit, direct)?;

    let (requests, replies) = match source {
        Some(source) => (private_copy(&source)?, source.into()),
        None => (private_copy(stdio::stdin())?, private_copy(stdio::stdout())?),
    };
    stdio::dup2_stdin(File::open("/dev/null")?)?;
    capture.redirect(one_output)?;
    if hello.sandbox.is_some() {
        revoke_inherited()?;
        // Landlock lets a pipe be opened again through /proc, and with its other end the sink could hide the
        // source's hang-up from the supervisor. A pipe of another user's is closed to it already.
        for pipe in [&requests, &replies] {
            if FileType::from_raw_mode(fstat(pipe)?.st_mode) == FileType::Fifo {
                let _ = fchmod(pipe, Mode::empty());
            }
        }
    }
    if let Err(error) = process::setup::confine(&hello) {
        refuse(&replies, &error, &stop);
        process::abandon();
    }
    initialize();
    let welcome = process::setup::prepare(&hello);

    let outlet = Arc::new(Outlet::new(replies, capture, stop.clone()));
    outlet.send(&mut [IoSlice::new(&welcome.encode())]);
    let writer = Writer::start(outlet.clone(), beat_interval(link_timeout))?;
    let intake = Intake::new(requests, stop, link_timeout.saturating_mul(SINK_PATIENCE));
    let inlet = Inlet::new(intake.spinning_if(listener.is_some()))?;
    let server = Server::new(&hello, inlet, outlet, writer, lane::serve);
    listener.map_or(Ok(()), |listener| peers::start(listener, server.clone(), link_timeout))?;
    Ok(server)
}

fn refuse(source: impl AsFd, reason: &io::Error, stop: &Stop) {
    let _ = write_all(source, &mut [IoSlice::new(&Welcome::refusal(reason).encode())], stop);
}
