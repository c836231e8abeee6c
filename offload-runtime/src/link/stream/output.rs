//! Passing on the output that a stream brings, and telling its sink when that fails.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use offload_sink::wire::message::Status;
use offload_sink::wire::stream::{Frame, Stdio};

use crate::link::Reply;
use crate::link::stdio::{defused, probe, write};

/// The output of one sink.
#[derive(Default)]
pub(super) struct Output {
    is_confined: bool,
    last_frame: AtomicU64,
    is_writing: AtomicBool,
    /// For each output, whether the sink has been told that it is unwritable.
    refused: [AtomicBool; 2],
    /// The last frame of standard output that was lost although it had a reader, and why the first was.
    last_lost: AtomicU64,
    loss: OnceLock<io::Error>,
}

impl Output {
    pub(super) fn new(is_confined: bool) -> Self {
        Self { is_confined, ..Self::default() }
    }

    /// Whether the frame with this number has been forwarded.
    pub(super) fn has_seen(&self, number: u64) -> bool {
        number <= self.last_frame.load(SeqCst)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.is_writing.load(SeqCst)
    }

    /// What to tell a new sink about outputs that are known to fail before anything is written.
    pub(super) fn probe(&self) -> impl Iterator<Item = Frame> {
        let refusal = |to| self.refuse(to, &probe(to).err()?.into());
        [Stdio::Out, Stdio::Err].into_iter().filter_map(refusal)
    }

    /// Waits for room as a `println!` would, until `killed`. If the output fails, returns what to
    /// tell the sink.
    pub(super) fn forward(
        &self,
        to: Stdio,
        number: u64,
        bytes: &[u8],
        killed: &AtomicBool,
    ) -> Option<Frame> {
        self.is_writing.store(true, SeqCst);
        let outcome =
            write(to, &if self.is_confined { defused(to, bytes) } else { bytes.into() }, killed);
        self.last_frame.store(number, SeqCst);
        self.is_writing.store(false, SeqCst);
        let error = outcome.err()?;
        let refusal = self.refuse(to, &error);
        if to == Stdio::Out && error.kind() != io::ErrorKind::BrokenPipe {
            self.loss.get_or_init(|| error);
            self.last_lost.store(number, SeqCst);
        }
        refusal
    }

    /// Fails a call whose output may have been lost behind its back, as its `println!` would have.
    pub(super) fn check(&self, reply: Reply, after_output: u64) -> Reply {
        let is_hit = reply.status == Status::Done && self.last_lost.load(SeqCst) > after_output;
        let Some(error) = self.loss.get().filter(|_| is_hit) else { return reply };
        let message = format!("failed printing to stdout: {error}");
        // A caller resumes a panic in silence, because the sink has usually printed it.
        let _ =
            write(Stdio::Err, format!("offload: {message}\n").as_bytes(), &AtomicBool::new(true));
        Reply::failure(Status::Panicked, format!("\n{message}"))
    }

    fn refuse(&self, output: Stdio, error: &io::Error) -> Option<Frame> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), FileTooLarge | QuotaExceeded | StorageFull);
        let is_news = !self.refused[output as usize].swap(true, SeqCst);
        is_news.then_some(Frame::Unwritable { output, is_full })
    }
}
