//! Events: completions that calls and threads can wait for.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::schedule::watcher::Watcher;
use crate::schedule::{check_may_call, event};
use crate::{Error, Result};

const WAITING: &str = "waiting for an event";

/// The end of a call or of a buffer operation, or the signal of a [`UserEvent`](crate::UserEvent).
///
/// It fires once, or fails once. Calls can be queued [`after`](crate::Call::after) it in any pipeline
/// or process, and it can be awaited.
///
/// ```
/// use offload::{Engine, Process, offload};
///
/// #[offload]
/// fn step(name: &str) {
///     println!("{name}");
/// }
///
/// let other = Process::new(&Engine::local())?;
/// let first = step_call("first").spawn().event();
/// let second = step_call("second").on(&other).after(&first).spawn().event();
/// second.wait()?;
/// # Ok::<(), offload::Error>(())
/// ```
pub struct Event {
    pub(super) inner: event::Event,
    watcher: Option<Arc<Watcher>>,
}

impl Event {
    pub(super) fn new(inner: event::Event) -> Self {
        Self { inner, watcher: None }
    }

    /// Waits until the event has fired.
    ///
    /// # Errors
    /// The failure of what it stands for, or [`Misuse`](crate::ErrorKind::Misuse) in a reverse call, and in a
    /// sink unless it has ended.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Waits for at most `limit`, and returns whether the event has fired. Running out of time harms
    /// nothing.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        // What a sink does to a buffer happens at once, and this is how it hears of a failure.
        if !(crate::is_sink() && self.inner.result().is_some()) {
            check_may_call(WAITING)?;
        }
        Ok(self.inner.wait(limit).transpose()?.is_some())
    }

    /// Waits until every one of `events` has ended, well or not.
    ///
    /// # Errors
    /// That of the first in `events` that failed.
    pub fn wait_all(events: &[Event]) -> Result<()> {
        let outcomes: Vec<_> = events.iter().map(Self::wait).collect();
        outcomes.into_iter().collect()
    }

    /// Waits until one of `events` has ended, well or not, and returns its index.
    ///
    /// # Errors
    /// [`Misuse`](crate::ErrorKind::Misuse) if there are no events, or in a sink or a reverse call.
    pub fn wait_any(events: &[Event]) -> Result<usize> {
        check_may_call(WAITING)?;
        let watcher = Arc::<Watcher>::default();
        events.iter().enumerate().for_each(|(index, event)| event.inner.watch(&watcher, index));
        let first = if events.is_empty() { None } else { watcher.next(Duration::MAX) };
        first.ok_or_else(|| {
            Error::misuse("`wait_any` would wait for ever; give it at least one event")
        })
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone())
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        check_may_call(WAITING)?;
        ready!(this.inner.poll(&mut this.watcher, context));
        Poll::Ready(this.wait())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("of", &self.inner.name()).finish_non_exhaustive()
    }
}
