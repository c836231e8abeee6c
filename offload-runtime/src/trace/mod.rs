//! Where a call's time goes: a [`timeline`] file, and behind the feature `tracing`, spans and a sink's events.
//!
//! Whether a sink is traced is settled when it starts, so an untraced call pays one branch.

#[cfg(feature = "tracing")]
pub(crate) mod callsites;
#[cfg(feature = "tracing")]
pub(crate) mod event;
#[cfg(feature = "tracing")]
pub(crate) mod span;
mod timeline;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offload_sink::pipeline::clock;

use crate::Result;

/// Whether a sink that starts now should be traced.
pub(crate) fn is_wanted() -> Result<bool> {
    #[cfg(feature = "tracing")]
    let subscribed = event::wanted_level().is_some();
    #[cfg(not(feature = "tracing"))]
    let subscribed = false;
    let wanted = timeline::open()? || subscribed;
    EVER_WANTED.fetch_or(wanted, Relaxed);
    Ok(wanted)
}

static EVER_WANTED: AtomicBool = AtomicBool::new(false);

/// The record of a call that has to wait, and may then go to a traced sink.
#[inline]
pub(crate) fn if_wanted(function: impl FnOnce() -> &'static str) -> Option<Box<Record>> {
    EVER_WANTED.load(Relaxed).then(|| Box::new(Record::new(function())))
}

/// A pipeline, as traces name it.
#[derive(Clone, Copy)]
pub(crate) struct Track {
    pub(crate) process: u32,
    pub(crate) pipeline: u32,
}

/// The moments of one call, in nanoseconds of [`clock`].
pub(crate) struct Record {
    function: &'static str,
    made: u64,
    pub(crate) sending: Range<u64>,
    #[cfg(feature = "tracing")]
    span: span::Span,
    #[cfg(feature = "tracing")]
    pub(crate) caller: std::sync::Arc<span::Caller>,
}

impl Record {
    /// For a call that is being made on this thread.
    pub(crate) fn new(function: &'static str) -> Self {
        let made = clock();
        #[cfg(feature = "tracing")]
        let span = span::Span::new(|| {
            use tracing::field::Empty;
            tracing::debug_span!(
                target: "offload", "call", function, process = Empty, pipeline = Empty,
                queued_ns = Empty, transfer_ns = Empty, run_ns = Empty,
            )
        });
        Self {
            function,
            made,
            sending: made..made,
            #[cfg(feature = "tracing")]
            caller: span::Caller::this_thread(&span),
            #[cfg(feature = "tracing")]
            span,
        }
    }

    /// For the same call, if it goes to another sink. That has no span of its own.
    pub(crate) fn for_resending(&self) -> Self {
        Self {
            function: self.function,
            made: self.made,
            sending: self.made..self.made,
            #[cfg(feature = "tracing")]
            caller: self.caller.clone(),
            #[cfg(feature = "tracing")]
            span: span::Span::new(tracing::Span::none),
        }
    }

    /// Ends the call, which ran over `run` by the sink's clock, or failed. `free_since` is when the
    /// pipeline's last call ended, and moves to this one's end.
    pub(crate) fn finish(self, track: Track, run: Option<Range<u64>>, free_since: &mut u64) {
        let Range { start: sending, end: sent } = self.sending;
        let (now, earliest) = (clock(), sent.max(*free_since));
        let run = match run {
            Some(run) if sending <= run.start && run.start <= run.end && run.end <= now => run,
            // Another machine's clock gives only the length.
            Some(run) => {
                let length = run.end.saturating_sub(run.start).min(now - earliest);
                let start = earliest + (now - earliest - length) / 2;
                start..start + length
            }
            None => earliest..now,
        };
        let sent = sent.min(run.start);
        let behind = sent..(*free_since).clamp(sent, run.start);
        let phases = [
            ("queued", self.made..sending),
            ("transfer", sending..sent),
            ("queued", behind.clone()),
            ("transfer", behind.end..run.start),
            ("run", run.clone()),
            ("transfer", run.end..now),
        ];
        *free_since = run.end;
        timeline::call(track, self.function, &phases, &run);
        #[cfg(feature = "tracing")]
        {
            self.span.record("process", track.process.into());
            self.span.record("pipeline", track.pipeline.into());
            for (field, name) in
                [("queued_ns", "queued"), ("transfer_ns", "transfer"), ("run_ns", "run")]
            {
                let spent = phases.iter().filter(|(phase, _)| *phase == name);
                self.span.record(field, spent.map(|(_, time)| time.end - time.start).sum::<u64>());
            }
        }
    }
}

/// Records a reverse call from a traced sink, which began at `start` and has just ended.
#[cold]
pub(crate) fn reverse_call(function: &str, process: u32, start: u64) {
    timeline::reverse_call(function, process, start..clock());
}

/// Records the move of part of a buffer to or from a sink.
pub(crate) fn transfer<T>(
    direction: &'static str,
    process: u32,
    bytes: usize,
    work: impl FnOnce() -> T,
) -> T {
    #[cfg(feature = "tracing")]
    let work = || {
        let span = || tracing::debug_span!(target: "offload", "buffer", direction, process, bytes);
        span::Span::new(span).in_scope(work)
    };
    let (start, result) = (clock(), work());
    timeline::transfer(direction, process, bytes, start..clock());
    result
}
