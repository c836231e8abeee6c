//! The pipes behind a function's standard output and error.
//!
//! A sink often prints and crashes at once, just as the writer has emptied the pipe. So output is
//! never only in the sink's memory: the kernel moves it from the pipe to a small file, the *stage*,
//! which the supervisor shares. The stage holds one batch, after the header of the frame that is to
//! carry it, and the source tells by that frame's number whether it has seen the batch.
//!
//! When the source cannot write an output, every reader of its pipe closes it. So whoever prints to
//! it next gets the error that it would get from the source's own descriptor.

use std::fs::File;
use std::io::{self, IoSliceMut, PipeReader, PipeWriter};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, fstat, memfd_create};
use rustix::io::{Errno, ReadWriteFlags, ioctl_fionread, preadv2, retry_on_intr};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use rustix::stdio;

use crate::process::{self, descriptors};
use crate::wire::stream::{Frame, Header, OUTPUT_PIECE, Stdio, Trailer};

pub(super) const BOTH: [Stdio; 2] = [Stdio::Out, Stdio::Err];

/// The reading ends of the pipes, until a forked child closes its copies.
static READERS: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];

pub(super) struct Capture {
    /// The writing ends stay open, so that a function that closes its own causes no end of file.
    pipes: [(PipeReader, PipeWriter); 2],
    stage: File,
    /// An eventfd with a bit for each pipe that the sink has closed, and the supervisor not yet.
    pub(super) closed: OwnedFd,
}

impl Capture {
    pub(super) fn new() -> io::Result<Self> {
        let stage =
            descriptors::make(|| memfd_create(c"offload-output", MemfdFlags::CLOEXEC))?.into();
        let pipes = [descriptors::pipe()?, descriptors::pipe()?];
        // With large pages a pipe holds more than one batch, which would end in the middle of a line.
        pipes.iter().for_each(|(pipe, _)| _ = fcntl_setpipe_size(pipe, OUTPUT_PIECE));
        Ok(Self { pipes, stage, closed: descriptors::event()? })
    }

    /// Makes the pipes this process's outputs. One pipe for both keeps the order between them.
    pub(super) fn redirect(&self, one_output: bool) -> io::Result<()> {
        extern "C" fn close_readers() {
            // SAFETY: a child that a function forks never returns to the code that uses them.
            READERS.iter().for_each(|reader| _ = unsafe { libc::close(reader.swap(-1, Relaxed)) });
        }
        READERS
            .iter()
            .zip(&self.pipes)
            .for_each(|(fd, pipe)| fd.store(pipe.0.as_raw_fd(), Relaxed));
        process::in_forked_children(close_readers);
        let errors = if one_output { Stdio::Out } else { Stdio::Err };
        stdio::dup2_stdout(&self.pipes[Stdio::Out as usize].1)?;
        Ok(stdio::dup2_stderr(&self.pipes[errors as usize].1)?)
    }

    /// Makes this process's own writes to a pipe fail, as on a device that `is_full` or else as with
    /// no reader. An output that a function has redirected is left alone.
    pub(super) fn fail_writes(&self, to: Stdio, is_full: bool) {
        let full =
            is_full.then(|| descriptors::make(|| File::options().write(true).open("/dev/full")));
        let broken = || descriptors::pipe().map(|(_, writer)| OwnedFd::from(writer));
        let failing = full.and_then(Result::ok).map_or_else(broken, |full| Ok(full.into()));
        let Ok(failing) = failing else { return };
        let identity = |fd| fstat(fd).map(|file| (file.st_dev, file.st_ino));
        let pipe = identity(self.pipes[to as usize].1.as_fd());
        if identity(stdio::stdout()) == pipe {
            let _ = stdio::dup2_stdout(&failing);
        }
        if identity(stdio::stderr()) == pipe {
            let _ = stdio::dup2_stderr(&failing);
        }
    }

    /// For the sink: stops reading a pipe, and has the supervisor do the same.
    pub(super) fn close(&self, pipe: Stdio) {
        self.stop_reading(pipe);
        let _ = rustix::io::write(&self.closed, &(1u64 << pipe as u8).to_ne_bytes());
    }

    /// For the supervisor: stops reading the pipes that the sink has closed.
    pub(super) fn follow_the_sink(&self) {
        let mut bits = [0; 8];
        // A confined sink can clear the flag that the two share, to keep its supervisor from killing it.
        let (into, here) = (&mut [IoSliceMut::new(&mut bits)], u64::MAX);
        if preadv2(&self.closed, into, here, ReadWriteFlags::NOWAIT)
            .is_err_and(|e| e != Errno::AGAIN)
        {
            let _ = rustix::io::read(&self.closed, &mut bits);
        }
        let is_closed = |&pipe: &Stdio| u64::from_ne_bytes(bits) >> pipe as u8 & 1 == 1;
        BOTH.into_iter().filter(is_closed).for_each(|pipe| self.stop_reading(pipe));
    }

    /// Puts a pipe that stays empty in the reader's place, since other threads may be looking at it.
    fn stop_reading(&self, pipe: Stdio) {
        let Ok((empty, writer)) = descriptors::pipe() else { return };
        mem::forget(writer);
        let reader = self.pipes[pipe as usize].0.as_raw_fd();
        // SAFETY: the descriptor is ours, and stays the reading end of a pipe.
        unsafe { libc::dup3(empty.as_raw_fd(), reader, libc::O_CLOEXEC) };
    }

    /// Ready when that pipe holds output.
    pub(super) fn readiness(&self, of: Stdio) -> PollFd<'_> {
        PollFd::new(&self.pipes[of as usize].0, PollFlags::IN)
    }

    /// How many bytes a pipe holds.
    pub(super) fn waiting(&self, of: Stdio) -> io::Result<usize> {
        Ok(ioctl_fionread(&self.pipes[of as usize].0)? as usize)
    }

    /// Takes up to `most` bytes from a pipe that is not empty. The batch before must have been sent.
    pub(super) fn take(&self, from: Stdio, number: u64, most: usize) -> io::Result<Vec<u8>> {
        self.stage.set_len(0)?;
        self.stage.write_all_at(&Frame::Output { to: from, number }.header(0), 0)?;
        let pipe = &self.pipes[from as usize].0;
        let len = retry_on_intr(|| {
            let at = Some(&mut (Header::SIZE as u64));
            splice(pipe, None, &self.stage, at, most.min(OUTPUT_PIECE), SpliceFlags::NONBLOCK)
        })?;
        let mut batch = vec![0; len];
        self.stage.read_exact_at(&mut batch, Header::SIZE as u64)?;
        Ok(batch)
    }

    /// For the supervisor: the output that a dead sink may not have sent, oldest first.
    pub(super) fn leftovers(&self) -> Vec<(Stdio, u64, Vec<u8>)> {
        let staged = || {
            let mut bytes = vec![0; Header::SIZE + OUTPUT_PIECE];
            let len = self.stage.read_at(&mut bytes, 0).ok()?;
            let (header, batch) = bytes[..len].split_first_chunk()?;
            let Frame::Output { to, number } = Header::parse(header)?.frame else { return None };
            Some((to, number, batch.to_vec()))
        };
        let piped = |from: Stdio| {
            let mut bytes = vec![0; self.waiting(from).ok()?];
            io::Read::read_exact(&mut &self.pipes[from as usize].0, &mut bytes).ok()?;
            Some((from, Trailer::UNSENT, bytes))
        };
        staged().into_iter().chain(BOTH.into_iter().filter_map(piped)).collect()
    }
}
