//! Calls that have been queued.

use std::iter::FusedIterator;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, mem};

use offload_sink::process::{Role, role};

use super::event::Event;
use crate::codec::{Boxed, Unpack, WriteBack};
use crate::schedule::call::Outcome;
use crate::schedule::check_may_call;
use crate::schedule::generator::Generator;
use crate::schedule::name::Name;
use crate::schedule::pending::Pending;
use crate::schedule::watcher::Watcher;
use crate::sync::Lock;
use crate::{Error, Result};

/// A call that has been queued, by [`Call::spawn`](crate::Call::spawn) or
/// [`Call::enqueue`](crate::Call::enqueue). It is also a [`Future`], for any executor.
///
/// Dropping it writes nothing back, and neither blocks nor stops the call, unless that has
/// [`kill_on_drop`](crate::Call::kill_on_drop). A failure that nobody looks at is reported on stderr.
///
/// ```
/// use offload::offload;
///
/// #[offload]
/// fn square(x: u64) -> u64 {
///     x * x
/// }
///
/// let calls: Vec<_> = (1..=3).map(|x| square_call(x).spawn()).collect();
/// let squares: offload::Result<Vec<u64>> = calls.into_iter().map(|call| call.wait()).collect();
/// assert_eq!(squares?, [1, 4, 9]);
/// # Ok::<(), offload::Error>(())
/// ```
pub struct CallHandle<'out, R> {
    pub(super) pending: Pending,
    /// The mutex makes the handle `Sync`.
    write_back: Option<Box<Mutex<Boxed<'out>>>>,
    unpack: Unpack<R>,
    watcher: Option<Arc<Watcher>>,
}

impl<'out, R> CallHandle<'out, R> {
    #[inline]
    pub(super) fn new(pending: Pending, write_back: Boxed<'out>, unpack: Unpack<R>) -> Self {
        let write_back = (!write_back.is_empty()).then(|| Box::new(Mutex::new(write_back)));
        Self { pending, write_back, unpack, watcher: None }
    }

    /// Waits for the call, writes its `&mut` arguments back, and returns its result.
    ///
    /// # Errors
    /// As for [`Call::run`](crate::Call::run).
    #[inline]
    pub fn wait(mut self) -> Result<R> {
        let (name, mut outcome) = (self.pending.name(), Outcome::default());
        self.pending.wait(&mut outcome)?;
        let result = unpack(name, &mut outcome, unlocked(&mut self.write_back), self.unpack);
        // Most handles own nothing by now, which is quicker to see here than field by field.
        if self.write_back.is_none() && self.watcher.is_none() {
            mem::forget(self);
        }
        result
    }

    /// The event that fires when the call ends, and fails if it does. For a function that returns an
    /// iterator, that is when the iterator has ended or been dropped.
    pub fn event(&self) -> Event {
        Event::new(self.generator().map_or_else(|| self.pending.event(), |it| it.event()))
    }

    /// Keeps the call from starting. Returns true if it had not started, and now never will: it then
    /// fails with [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A function that has started runs on, but [`is_cancelled`](crate::is_cancelled) tells it. For a call
    /// that is already queued in the sink, this waits for the sink's answer.
    pub fn cancel(&self) -> bool {
        self.generator().inspect(|generator| generator.cancel());
        self.pending.cancel()
    }

    /// Cancels the call, or kills its process if it runs. Unless it has ended, it fails with
    /// [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// In a [`Pool`](crate::Pool), that costs no other call. Elsewhere, the other calls in the process
    /// fail with [`ProcessDied`](crate::ErrorKind::ProcessDied).
    pub fn kill(&self) {
        self.generator().inspect(|generator| generator.cancel());
        self.pending.kill();
    }

    /// Like [`wait`](Self::wait), if that needs no more than a nap, and with the bytes of the reply.
    /// After that, it is only to be dropped.
    #[inline]
    pub(super) fn try_wait(&mut self) -> Option<(Result<R>, usize)> {
        let (name, mut outcome) = (self.pending.name(), Outcome::default());
        let ended = self.pending.try_wait(&mut outcome)?;
        let decode = |()| unpack(name, &mut outcome, unlocked(&mut self.write_back), self.unpack);
        Some((ended.and_then(decode), outcome.reply.size()))
    }

    fn generator(&self) -> Option<Arc<Generator>> {
        let write_back = self.write_back.as_ref().filter(|_| role() == Role::Source)?;
        write_back.locked().get().generator().cloned()
    }

    fn decode(&mut self, outcome: &mut Outcome) -> Result<R> {
        unpack(self.pending.name(), outcome, unlocked(&mut self.write_back), self.unpack)
    }
}

#[inline]
fn unlocked<'a>(write_back: &'a mut Option<Box<Mutex<Boxed<'_>>>>) -> &'a mut dyn WriteBack {
    match write_back {
        Some(boxed) => boxed.get_mut().unwrap_or_else(PoisonError::into_inner).get(),
        // A box of nothing allocates nothing.
        None => Box::leak(Box::new(())),
    }
}

/// Decodes a result, and writes back.
#[inline]
pub(super) fn unpack<R>(
    name: Name,
    outcome: &mut Outcome,
    write_back: &mut dyn WriteBack,
    decode: Unpack<R>,
) -> Result<R> {
    decode(outcome, write_back).map_err(|error| unreadable(error, name))
}

#[cold]
fn unreadable(error: Error, name: Name) -> Error {
    error.context("cannot receive the result").in_call(name.text())
}

impl<R> Future for CallHandle<'_, R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        let (this, mut outcome) = (self.get_mut(), Outcome::default());
        ready!(this.pending.poll(&mut this.watcher, context, &mut outcome))?;
        Poll::Ready(this.decode(&mut outcome))
    }
}

impl<R> fmt::Debug for CallHandle<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallHandle")
            .field("function", &self.pending.name().text())
            .finish_non_exhaustive()
    }
}

/// Gives the results of `calls` as they end, each with its index in `calls`.
///
/// All of `calls` is consumed at once, and the time taken is linear in their number.
///
/// ```
/// use offload::{Engine, Pool, as_completed, offload};
///
/// #[offload]
/// fn length(word: &str) -> usize {
///     word.len()
/// }
///
/// let pool = Pool::new(&[Engine::local()], 2)?;
/// let words = ["one", "three", "eleven"];
/// for (index, result) in as_completed(words.map(|word| length_call(word).on(&pool).spawn())) {
///     assert_eq!(result?, words[index].len());
/// }
/// # Ok::<(), offload::Error>(())
/// ```
pub fn as_completed<'out, R>(
    calls: impl IntoIterator<Item = CallHandle<'out, R>>,
) -> AsCompleted<'out, R> {
    let watcher = Arc::<Watcher>::default();
    let watch = |(index, call): (usize, CallHandle<'out, R>)| {
        if role() == Role::Source {
            call.pending.event().watch(&watcher, index);
        }
        Some(call)
    };
    let calls: Vec<_> = calls.into_iter().enumerate().map(watch).collect();
    AsCompleted { left: calls.len(), calls, watcher }
}

/// The iterator that [`as_completed`] returns. Dropping it drops the handles that are left.
#[must_use = "iterators are lazy"]
pub struct AsCompleted<'out, R> {
    calls: Vec<Option<CallHandle<'out, R>>>,
    left: usize,
    watcher: Arc<Watcher>,
}

impl<R> Iterator for AsCompleted<'_, R> {
    type Item = (usize, Result<R>);

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        loop {
            // Where waiting is refused, each call says so in turn.
            let index = match check_may_call("waiting for a call") {
                Ok(()) => self.watcher.next(Duration::MAX)?,
                Err(_) => self.calls.iter().position(Option::is_some)?,
            };
            if let Some(mut call) = self.calls[index].take() {
                let mut outcome = Outcome::default();
                let ended = call.pending.take_outcome(&mut outcome);
                return Some((index, ended.and_then(|()| call.decode(&mut outcome))));
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<R> ExactSizeIterator for AsCompleted<'_, R> {}

impl<R> FusedIterator for AsCompleted<'_, R> {}

impl<R> fmt::Debug for AsCompleted<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsCompleted").field("left", &self.left).finish_non_exhaustive()
    }
}
