//! How much of the source a confined sink's requests may occupy at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Each may take a thread, until the sink has read its answer.
pub const MOST_REQUESTS: usize = 64;

/// With more, a sink could keep the source from opening any file.
pub const MOST_DESCRIPTORS: usize = 256;

/// Only the thread that is reading the channel takes from it.
pub struct Allowance {
    /// In bytes: for one message, and for all requests together.
    pub limit: u64,
    bytes: AtomicU64,
    requests: AtomicUsize,
    descriptors: AtomicUsize,
}

/// One request's part, which returns when this is dropped.
pub struct Charge {
    allowance: Arc<Allowance>,
    bytes: u64,
    descriptors: usize,
}

impl Allowance {
    /// With nothing taken.
    pub fn new(limit: u64) -> Arc<Self> {
        let (bytes, requests, descriptors) = Default::default();
        Arc::new(Self { limit, bytes, requests, descriptors })
    }

    /// How many bytes the next request may have, if there may be one.
    pub(super) fn room(&self) -> Option<u64> {
        let has_place = self.requests.load(Relaxed) < MOST_REQUESTS;
        has_place.then(|| self.limit.saturating_sub(self.bytes.load(Relaxed)))
    }

    /// For a request for whose bytes there was [`room`](Self::room).
    pub(super) fn charge(self: &Arc<Self>, bytes: u64, descriptors: usize) -> Option<Charge> {
        (self.descriptors.load(Relaxed) + descriptors <= MOST_DESCRIPTORS).then(|| {
            self.bytes.fetch_add(bytes, Relaxed);
            self.requests.fetch_add(1, Relaxed);
            self.descriptors.fetch_add(descriptors, Relaxed);
            Charge { allowance: self.clone(), bytes, descriptors }
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.allowance.bytes.fetch_sub(self.bytes, Relaxed);
        self.allowance.requests.fetch_sub(1, Relaxed);
        self.allowance.descriptors.fetch_sub(self.descriptors, Relaxed);
    }
}
