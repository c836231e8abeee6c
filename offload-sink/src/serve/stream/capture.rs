//! The pipes behind a function's standard output and error.
//!
//! A sink often prints and crashes at once, just as the courier has emptied the pipe. So output is
//! never only in the sink's memory: the kernel moves it from the pipe to a small file, the *stage*,
//! which the supervisor shares. The stage holds one batch, after the header of the frame that is to
//! carry it, and the source tells by that frame's number whether it has seen the batch.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::pipe::{SpliceFlags, splice};
use rustix::stdio;

use crate::process::descriptors;
use crate::wire::stream::{Frame, Header, OUTPUT_PIECE, Stdio, Trailer};

pub(super) const BOTH: [Stdio; 2] = [Stdio::Out, Stdio::Err];

pub(super) struct Capture {
    /// The writing ends stay open, so that a function that closes its own causes no end of file.
    pipes: [(PipeReader, PipeWriter); 2],
    stage: File,
}

impl Capture {
    pub(super) fn new() -> io::Result<Self> {
        let stage =
            descriptors::make(|| memfd_create(c"offload-output", MemfdFlags::CLOEXEC))?.into();
        Ok(Self { pipes: [descriptors::pipe()?, descriptors::pipe()?], stage })
    }

    /// Makes the pipes this process's outputs. One pipe for both keeps the order between them.
    pub(super) fn redirect(&self, one_output: bool) -> io::Result<()> {
        let errors = if one_output { Stdio::Out } else { Stdio::Err };
        stdio::dup2_stdout(&self.pipes[Stdio::Out as usize].1)?;
        Ok(stdio::dup2_stderr(&self.pipes[errors as usize].1)?)
    }

    /// Ready when that pipe holds output.
    pub(super) fn readiness(&self, of: Stdio) -> PollFd<'_> {
        PollFd::new(&self.pipes[of as usize].0, PollFlags::IN)
    }

    /// How many bytes a pipe holds.
    pub(super) fn waiting(&self, of: Stdio) -> io::Result<usize> {
        Ok(ioctl_fionread(&self.pipes[of as usize].0)? as usize)
    }

    /// Takes the next batch from a pipe that is not empty. The one before must have been sent.
    pub(super) fn take(&self, from: Stdio, number: u64) -> io::Result<Vec<u8>> {
        self.stage.set_len(0)?;
        self.stage.write_all_at(&Frame::Output { to: from, number }.header(0), 0)?;
        let pipe = &self.pipes[from as usize].0;
        let len = retry_on_intr(|| {
            let at = Some(&mut (Header::SIZE as u64));
            splice(pipe, None, &self.stage, at, OUTPUT_PIECE, SpliceFlags::NONBLOCK)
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
