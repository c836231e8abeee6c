//! The `local` engine: starting a sink as a child, and the handshake with it.

use std::env;
use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::process::descriptors;
use offload_sink::wire::handshake::{LIBRARY_MARKER, MARKER, PRELOAD, Welcome};
use offload_sink::wire::memfd::SharedFile;
use offload_sink::wire::shm::control::{FIRST_BYTES, LINK_NAME, send_descriptors};
use offload_sink::wire::shm::courier::{self, Courier};
use offload_sink::wire::shm::ring::Doorbell;
use rustix::net::SendFlags;

use super::child::Child;
use super::relay::Relay;
use super::socket::{ControlSocket, Files};
use super::{ShmLink, buffer_file};
use crate::link::image::{self, Executable, Image, Platform};
use crate::link::launch::{FORWARDED, message_limit};
use crate::link::{self, Connection, Launch, Link};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Starts a sink on this machine.
pub(crate) fn launch(launch: &Launch) -> Result<Connection> {
    let limit = Launch::time_limit()?;
    let image = image::select(&Platform::local(), launch)?;
    let failed = |error: io::Error| {
        let text = format!("cannot start {} as a sink: {error}", image.name());
        Error::new(link::Child::error_kind(&error), text)
    };
    let (socket, theirs) = descriptors::socket_pair().map_err(failed)?;
    let socket = Arc::new(socket);
    let executable = image.executable()?;
    let relay = launch.sandbox.as_ref().map(|_| Relay::new()).transpose().map_err(failed)?;
    let (relay, pipes) = relay.unzip();
    let (out, err) = pipes.map(|[out, err]| (out, err)).unzip();
    let arg0 = env::args_os().next();
    let process = command(&executable, launch)
        .and_then(|command| link::Child::sink(&command, arg0.as_deref(), theirs, out));
    // All that follows overlaps with the loading of the sink.
    let child = Child::monitor(process.map_err(failed)?, socket.clone(), relay);
    let stderr = err.as_ref().map_or(rustix::stdio::stderr(), AsFd::as_fd);
    let link = connect(&child, &socket, stderr, launch, &image).map_err(|error| {
        child.kill(None);
        child.life.wait(Duration::MAX);
        failed(error)
    })?;
    *link.first_lane.locked() = link.open_lane(&ThreadSpec::default()).ok();

    let mut noise = Vec::new();
    let mut input = BufReader::new(Timed { socket: &socket, start: Instant::now(), limit });
    match Welcome::read(&mut input, &mut noise) {
        Ok(welcome) => {
            Ok(Connection { link: Box::new(link), welcome, rebuild: image.rebuild_command() })
        }
        Err(error) => Err(refusal(&child, &image, &error, &noise, limit)),
    }
}

fn command(executable: &Executable, launch: &Launch) -> io::Result<Command> {
    let mut command = Command::new(executable.path());
    if launch.sandbox.is_some() {
        // It erases the loader's path as soon as it runs.
        let needed = FORWARDED.into_iter().chain([LIBRARY_PATH]);
        command.envs(needed.filter_map(|name| Some((name, env::var_os(name)?))));
    }
    command.args(&launch.args).envs(launch.env.iter().map(|(name, value)| (name, value)));
    let value_of = |variable: &str| {
        let named =
            launch.env.iter().rfind(|(name, _)| name == variable).map(|(_, value)| value.clone());
        named.or_else(|| env::var_os(variable)).filter(|value| !value.is_empty())
    };
    if let Some(library) = executable.library() {
        let others = value_of(PRELOAD).filter(|_| launch.sandbox.is_none());
        let all = Vec::from_iter([library.into()].into_iter().chain(others));
        command.env(PRELOAD, all.join(OsStr::new(":"))).env(LIBRARY_MARKER, library);
    }
    if !launch.library_path.is_empty() {
        let rest = value_of(LIBRARY_PATH);
        let folders =
            launch.library_path.iter().cloned().chain(rest.iter().flat_map(env::split_paths));
        command.env(LIBRARY_PATH, env::join_paths(folders).map_err(io::Error::other)?);
    }
    command.env(MARKER, LINK_NAME);
    Ok(command)
}

fn connect(
    child: &Arc<Child>,
    socket: &Arc<UnixStream>,
    stderr: BorrowedFd<'_>,
    launch: &Launch,
    image: &Image,
) -> io::Result<ShmLink> {
    let (requests, replies) = (Arc::new(SharedFile::create()?), Arc::new(SharedFile::create()?));
    let doorbell = Arc::new(Doorbell(requests.allocate(FIRST_BYTES)?));
    let buffers = match launch.sandbox {
        Some(_) => Arc::new(SharedFile::create()?),
        None => buffer_file()?.clone(),
    };
    let (courier, theirs) = launch.sandbox.as_ref().map(|_| courier::pair()).transpose()?.unzip();
    let descriptors = [requests.as_fd(), replies.as_fd(), buffers.as_fd(), stderr];
    let hello = launch.hello(!image.is_this_executable());
    let sent = send_descriptors(socket, descriptors, theirs.as_ref().map(AsFd::as_fd))
        .and_then(|()| Ok(rustix::net::send(socket, &hello.encode(), SendFlags::NOSIGNAL)?));
    match sent {
        // A program that has already ended is reported with its status and its last words.
        Err(error) if !is_hang_up(&error) => Err(error),
        _ => {
            let control = ControlSocket::new(
                socket.clone(),
                Files { requests, replies, buffers },
                doorbell,
                courier.map(|it| Arc::new(Courier::distrustful(it))),
            );
            Ok(ShmLink::new(child.clone(), control, message_limit(&hello)))
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Reaps a program that did not answer the handshake, and says why.
fn refusal(
    child: &Child,
    image: &Image,
    error: &io::Error,
    noise: &[u8],
    limit: Duration,
) -> Error {
    // A program may close its stderr a moment before it exits.
    let ended = is_hang_up(error) && child.life.wait(Duration::from_secs(1)).is_some();
    child.kill(None);
    let status = child.life.wait(Duration::MAX).and_then(|death| death.status).filter(|_| ended);
    let remedy = match image.rebuild_command() {
        Some(command) => format!("; the image must be this program, as `{command}` builds it"),
        None => String::new(),
    };
    let (kind, cause) = match (error.kind(), status) {
        (io::ErrorKind::Unsupported, _) => (ErrorKind::StaleImage, error.to_string()),
        (io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock, _) => (
            ErrorKind::Launch,
            format!("it did not answer within {limit:?} (OFFLOAD_START_TIMEOUT)"),
        ),
        (_, Some(status)) => (ErrorKind::Launch, format!("it ended with {status}")),
        (_, None) => (ErrorKind::Launch, error.to_string()),
    };
    let mut text = format!("{} did not start as a sink: {cause}{remedy}", image.name());
    let noise = String::from_utf8_lossy(&noise[noise.len().saturating_sub(4096)..]);
    if !noise.trim().is_empty() {
        text += &format!("\nits stderr:\n{}", noise.trim_end());
    }
    Error::with_status(kind, text, status)
}

/// A socket whose reads all end within one time limit.
struct Timed<'a> {
    socket: &'a UnixStream,
    start: Instant,
    limit: Duration,
}

impl Read for Timed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.limit.checked_sub(self.start.elapsed()).filter(|left| !left.is_zero());
        self.socket.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.socket.read(into)
    }
}
