//! A `tracing` span, whose subscriber cannot unwind into the runtime.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// None if the subscriber panicked as it was made.
pub(super) struct Span(Option<tracing::Span>);

impl Span {
    pub(super) fn new(make: impl FnOnce() -> tracing::Span) -> Self {
        Self(contain(make))
    }

    pub(super) fn record(&self, field: &str, value: u64) {
        contain(|| self.0.as_ref()?.record(field, value).id());
    }

    pub(super) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let entered = contain(|| self.0.as_ref().map(tracing::Span::enter));
        let result = work();
        contain(|| drop(entered));
        result
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}

/// The panic hook has printed a panic. Its payload is leaked, since dropping that could panic too.
fn contain<T>(subscriber_code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(subscriber_code)).map_err(mem::forget).ok()
}
