//! A `tracing` span, whose subscriber cannot unwind into the runtime.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tracing::{Dispatch, dispatcher};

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

/// The subscriber and the span under which a call was made.
pub(crate) struct Caller {
    dispatch: Dispatch,
    span: Span,
}

impl Caller {
    /// A subscriber that does not tell which span is current gets the call's own, which lies inside it.
    pub(super) fn this_thread(call: &Span) -> Arc<Self> {
        let current = || match tracing::Span::current() {
            current if current.is_none() => call.0.clone().unwrap_or(current),
            current => current,
        };
        Arc::new(Self {
            dispatch: dispatcher::get_default(Dispatch::clone),
            span: Span::new(current),
        })
    }

    /// The same subscriber, and no span.
    pub(crate) fn outside_span(&self) -> Arc<Self> {
        Arc::new(Self { dispatch: self.dispatch.clone(), span: Span(None) })
    }

    /// Runs code of the subscriber's as the caller would, and gives it the span's id.
    pub(super) fn in_scope(&self, emit: impl FnOnce(Option<tracing::Id>)) {
        let parent = self.span.0.as_ref().and_then(tracing::Span::id);
        self.with_subscriber(|| self.span.in_scope(|| contain(|| emit(parent))));
    }

    pub(super) fn with_subscriber<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.dispatch, work)
    }
}

/// The panic hook has printed a panic. Its payload is leaked, since dropping that could panic too.
pub(super) fn contain<T>(subscriber_code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(subscriber_code)).map_err(mem::forget).ok()
}
