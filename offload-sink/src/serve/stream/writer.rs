//! The thread that writes what no lane does: output, beats, and the answers to transfers.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::buffers::Buffer;
use super::capture::BOTH;
use super::outlet::Outlet;
use crate::function::BufferFence;
use crate::wire::stream::{END_MARK, Frame, PIECE, Stdio, poll_until};
use crate::{mpsc, process};

/// Small, because a stack counts against the sink's memory limit.
const STACK: usize = 256 << 10;

pub(super) enum Task {
    /// Send these frames.
    Send(Vec<u8>),
    /// Stop reading this output.
    Close(Stdio),
    /// Drop this, to tell that the frames handed in before it have been sent.
    Confirm(mpsc::Sender<()>),
    /// Send these ranges of a buffer, and then say that it is done.
    Read { transfer: u32, buffer: Buffer, ranges: VecDeque<Range<usize>> },
}

pub(super) struct Writer {
    tasks: mpsc::Sender<Task>,
    wake: Arc<OwnedFd>,
}

impl Writer {
    pub(super) fn start(outlet: Arc<Outlet>, beat_interval: Duration) -> io::Result<Self> {
        let (tasks, received) = mpsc::channel();
        let wake = Arc::new(process::descriptors::event()?);
        let heard = wake.clone();
        thread::Builder::new().name("offload-writer".into()).stack_size(STACK).spawn(
            move || {
                let _ = run(&outlet, &received, &heard, beat_interval);
                process::abandon()
            },
        )?;
        Ok(Self { tasks, wake })
    }

    /// It does not block.
    pub(super) fn hand(&self, task: Task) {
        // The writer lives as long as the process.
        let _ = self.tasks.send(task);
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }
}

fn run(
    outlet: &Outlet,
    received: &mpsc::Receiver<Task>,
    wake: &OwnedFd,
    beat_interval: Duration,
) -> io::Result<()> {
    let mut tasks = VecDeque::new();
    let mut next_beat = Instant::now() + beat_interval;
    loop {
        let [out, err] = BOTH.map(|pipe| outlet.capture.readiness(pipe));
        let mut fds = [out, err, PollFd::new(wake, PollFlags::IN)];
        poll_until(&mut fds, Some(if tasks.is_empty() { next_beat } else { Instant::now() }))?;
        let [out, err, rung] = fds.map(|fd| !fd.revents().is_empty());
        if out || err {
            outlet.send_after_output(&mut []);
        }
        if rung {
            rustix::io::read(wake, &mut [0; 8])?;
            tasks.extend(received.try_iter());
        }
        // An unfinished task goes to the back, so that a short one does not wait for a long one.
        let unfinished = tasks.pop_front().and_then(|task| advance(task, outlet));
        tasks.extend(unfinished);
        if Instant::now() >= next_beat {
            outlet.send(&mut [IoSlice::new(&Frame::Beat.header(0))]);
            next_beat = Instant::now() + beat_interval;
        }
    }
}

/// Does the next step of a task, and returns what is left of it.
fn advance(task: Task, outlet: &Outlet) -> Option<Task> {
    match task {
        Task::Send(frames) => {
            outlet.send(&mut [IoSlice::new(&frames)]);
            None
        }
        Task::Close(output) => {
            outlet.close(output);
            None
        }
        Task::Confirm(sender) => {
            drop(sender);
            None
        }
        Task::Read { transfer, buffer, mut ranges } => {
            let (piece, _fence) = (take_piece(&mut ranges), BufferFence::enter());
            let len: usize = piece.iter().map(Range::len).sum();
            let header = Frame::Data { transfer }.header(len as u64);
            let done = Frame::Done { transfer, refused: false }.header(0);
            let mut frames = Vec::new();
            if len > 0 {
                // SAFETY: the source moves no range that a call or another transfer may be writing.
                let bytes = piece.into_iter().map(|range| unsafe { buffer.bytes(range) });
                frames.push(IoSlice::new(&header));
                frames.extend(bytes.chain([&END_MARK[..]]).map(IoSlice::new));
            }
            frames.extend(ranges.is_empty().then(|| IoSlice::new(&done)));
            outlet.send(&mut frames);
            (!ranges.is_empty()).then_some(Task::Read { transfer, buffer, ranges })
        }
    }
}

/// Takes as many bytes as one frame holds off the front of `ranges`.
fn take_piece(ranges: &mut VecDeque<Range<usize>>) -> Vec<Range<usize>> {
    let (mut piece, mut room) = (Vec::new(), PIECE);
    while room > 0
        && let Some(range) = ranges.pop_front()
    {
        let end = range.start + range.len().min(room);
        room -= end - range.start;
        piece.push(range.start..end);
        if end < range.end {
            ranges.push_front(end..range.end);
        }
    }
    piece
}
