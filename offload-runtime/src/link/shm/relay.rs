//! Passing on what a confined local sink prints, since it must not have this process's own outputs.
//!
//! [`offload_sink::process::relay`] has the sink's half.

use std::io::{self, PipeReader, PipeWriter};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use offload_sink::process::descriptors;
use offload_sink::wire::shm::control;
use offload_sink::wire::shm::ring::Doorbell;
use offload_sink::wire::shm::sleep::Futex;
use offload_sink::wire::stream::{OUTPUT_PIECE, Stdio, poll_until};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::link::stdio;

pub(super) struct Relay {
    pipes: Vec<(Stdio, PipeReader)>,
}

impl Relay {
    /// With the sink's standard output and error. One pipe for both keeps the order between them.
    pub(super) fn new() -> io::Result<(Self, [PipeWriter; 2])> {
        let mut relay = Self { pipes: Vec::new() };
        let out = relay.add(Stdio::Out)?;
        let err = match stdio::is_one_file() {
            true => descriptors::private_copy(&out)?.into(),
            false => relay.add(Stdio::Err)?,
        };
        Ok((relay, [out, err]))
    }

    fn add(&mut self, to: Stdio) -> io::Result<PipeWriter> {
        let (reader, writer) = descriptors::pipe()?;
        ioctl_fionbio(&reader, true)?;
        if stdio::probe(to).is_ok() {
            self.pipes.push((to, reader));
        }
        Ok(writer)
    }

    /// Returns when the `sink` has ended, and its last output has been passed on.
    ///
    /// The pipes may never end: a sink can leave a copy of one in a socket.
    pub(super) fn run(
        mut self,
        sink: Pid,
        doorbell: &OnceLock<Arc<Doorbell>>,
        killed: &AtomicBool,
    ) -> io::Result<()> {
        let end = match descriptors::make(|| pidfd_open(sink, PidfdFlags::empty())) {
            // The program reaps every child by itself.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
            end => end?,
        };
        let mut stamp = 0;
        loop {
            let pipes = self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN));
            let mut fds =
                Vec::from_iter([PollFd::new(&end, PollFlags::IN)].into_iter().chain(pipes));
            poll_until(&mut fds, None)?;
            let has_ended = !fds[0].revents().is_empty();
            // A library's constructor may print before there is a link.
            let rounds = doorbell.get().map(|doorbell| control::rounds(doorbell));
            let mut count = || {
                if let Some(rounds) = rounds {
                    stamp = (stamp + 1) & Futex::MAX;
                    rounds.publish(stamp);
                }
            };
            count();
            self.pipes.retain(|(to, pipe)| forward(pipe, *to, killed));
            count();
            if has_ended {
                return Ok(());
            }
        }
    }
}

/// Takes all that `pipe` holds. Returns false if it should be closed, so that printing fails.
fn forward(pipe: &PipeReader, to: Stdio, killed: &AtomicBool) -> bool {
    // The sink cannot enlarge a pipe, but one with large pages holds more than a piece.
    let mut bytes = vec![0; ioctl_fionread(pipe).map_or(OUTPUT_PIECE, |len| len.max(1) as usize)];
    match rustix::io::read(pipe, &mut bytes) {
        Err(Errno::AGAIN | Errno::INTR) => true,
        Ok(0) | Err(_) => false,
        Ok(len) => stdio::write(to, &stdio::defused(to, &bytes[..len]), killed).is_ok(),
    }
}
