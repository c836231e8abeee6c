//! How much of the source a confined sink's requests may occupy at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use offload_sink::channel::{Arrived, Request};

use crate::{Error, ErrorKind};

/// Each takes a thread, until the sink has read its answer.
const MOST_REQUESTS: usize = 64;

/// Only the thread that is reading the channel takes from it.
pub(super) struct Allowance {
    /// In bytes. An unconfined sink has none.
    limit: Option<u64>,
    bytes: AtomicU64,
    requests: AtomicUsize,
}

/// One request's part, which returns when this is dropped.
pub(super) struct Share<'a>(Option<(&'a Allowance, u64)>);

impl Allowance {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self { limit, bytes: AtomicU64::new(0), requests: AtomicUsize::new(0) }
    }

    /// How many bytes the next request may have.
    #[inline]
    pub(super) fn room(&self) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.bytes.load(Relaxed)))
    }

    /// Without a share, `request` must be answered before the next is read, and may run no function.
    #[inline]
    pub(super) fn take(&self, request: &Arrived<Request>) -> Option<Share<'_>> {
        if self.limit.is_none() {
            return Some(Share(None));
        }
        (request.is_whole && self.requests.load(Relaxed) < MOST_REQUESTS).then(|| {
            let bytes = request.misc.len() + request.parts.iter().map(Vec::len).sum::<usize>();
            self.bytes.fetch_add(bytes as u64, Relaxed);
            self.requests.fetch_add(1, Relaxed);
            Share(Some((self, bytes as u64)))
        })
    }

    /// For a call that got no share.
    #[cold]
    pub(super) fn refusal(&self) -> Error {
        let text = format!(
            "this sandbox may have {MOST_REQUESTS} calls running in the source, with {} bytes of \
             arguments in all; make fewer at once, pass less, or set a higher `memory_limit`",
            self.limit.unwrap_or_default()
        );
        Error::new(ErrorKind::Limit, text)
    }
}

impl Drop for Share<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((allowance, bytes)) = self.0 {
            allowance.bytes.fetch_sub(bytes, Relaxed);
            allowance.requests.fetch_sub(1, Relaxed);
        }
    }
}
