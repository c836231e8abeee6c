//! The items of an iterator that has stayed in a sink.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use futures_core::{FusedStream, Stream};
use offload_sink::channel::{Arrived, Request};

use crate::Result;
use crate::codec::{
    Answer, Choice, Encoding, Response, Returned, malformed, receive_short, receive_single,
};
use crate::schedule::cursor::Cursor;
use crate::schedule::hosting::Hosts;
use crate::sink_side::generators;

/// What the sibling of a function that returns `impl Iterator<Item = T>` gives: an [`Iterator`], and a
/// [`Stream`] for any executor, of `Result<T>`.
///
/// The iterator itself stays in the sink, and runs ahead by a window. A failure comes as one `Err` after the
/// items before it, and is the last. Dropping this stops the iterator, and never waits.
///
/// ```
/// use offload::{ErrorKind, offload};
///
/// #[offload]
/// fn countdown(from: u32) -> impl Iterator<Item = u32> {
///     (0..=from).rev().inspect(|&left| assert!(left > 0))
/// }
///
/// let mut items = countdown_call(2).run()?;
/// assert_eq!(items.next().unwrap()?, 2);
/// assert_eq!(items.next().unwrap()?, 1);
/// assert_eq!(items.next().unwrap().unwrap_err().kind(), ErrorKind::Panicked);
/// assert!(items.next().is_none());
/// # Ok::<(), offload::Error>(())
/// ```
#[must_use = "dropping it stops the iterator"]
pub struct Items<T> {
    /// Never locked: the mutex only makes this `Sync`.
    cursor: Mutex<Cursor>,
    next_short_or: fn(&mut Self, Otherwise<'_, T>) -> Option<T>,
    receive_single: fn(Arrived<Request>) -> Result<T>,
    has_ended: bool,
}

type Otherwise<'a, T> = &'a mut dyn FnMut(&mut Items<T>) -> Option<T>;

impl<T> Items<T> {
    #[inline]
    pub(super) fn cursor(&mut self) -> &mut Cursor {
        self.cursor.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next item, if it has been collected, and is short and sound, as nearly all are. It is decoded in its
    /// place, since a copy of it would stall the CPU.
    #[inline(always)]
    pub(super) fn next_short_or(&mut self, otherwise: Otherwise<'_, T>) -> Option<T> {
        (self.next_short_or)(self, otherwise)
    }

    #[inline(always)]
    fn next_short(&mut self) -> Option<T> {
        self.next_short_or(&mut |_| None)
    }

    /// The next item in any other case. It answers with `hosts` while it waits, and with a `task` it does not.
    #[inline(never)]
    fn poll(&mut self, hosts: &mut dyn Hosts, task: Option<&Waker>) -> Poll<Option<Result<T>>> {
        let receive = self.receive_single;
        loop {
            if let Some(item) = self.next_short() {
                return Poll::Ready(Some(Ok(item)));
            }
            let cursor = self.cursor();
            match cursor.pop_single().map(receive) {
                Some(Ok(item)) => return Poll::Ready(Some(Ok(item))),
                Some(Err(error)) => cursor.fail(&error),
                None => {}
            }
            match ready!(cursor.refill(hosts, task)) {
                Ok(true) => {}
                ended => {
                    self.has_ended = ended.is_ok();
                    return Poll::Ready(ended.err().map(Err));
                }
            }
        }
    }

    pub(super) fn next_with(&mut self, hosts: &mut dyn Hosts) -> Option<Result<T>> {
        match self.poll(hosts, None) {
            Poll::Ready(item) => item,
            Poll::Pending => unreachable!("with no task, it waits"),
        }
    }
}

impl<T> Iterator for Items<T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        self.next_short().map(Ok).or_else(|| self.next_with(&mut ()))
    }
}

impl<T> FusedIterator for Items<T> {}

impl<T> Stream for Items<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.get_mut().poll(&mut (), Some(context.waker()))
    }
}

impl<T> FusedStream for Items<T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}

/// Carries the news that a function has returned an iterator, whose items travel by `C`.
pub struct Opened<C>(PhantomData<C>);

/// That encoding.
pub fn opened<C>(_: Choice<C>) -> Choice<Opened<C>> {
    Choice::NEW
}

impl<C: Returned> Encoding for Opened<C> {
    type Target = Items<C::Target>;
}

impl<C: Returned> Returned for Opened<C> {
    const HAS_DESCRIPTOR: bool = C::HAS_DESCRIPTOR;

    /// A sink has no `Items`, and answers with `()`.
    fn send(_: Self::Target, _: &mut Answer<'_>) -> Result<()> {
        Err(malformed())
    }

    fn receive(from: &mut Response<'_>) -> Result<Self::Target> {
        let cursor = from.outcome().and_then(Cursor::of).ok_or_else(malformed)?;
        let next_short_or = |items: &mut Self::Target, otherwise: Otherwise<'_, C::Target>| {
            match items.cursor().pop_short().map(receive_short::<C>) {
                Some(Ok(item)) => return Some(item),
                Some(Err(error)) => items.cursor().fail(&error),
                None => {}
            }
            otherwise(items)
        };
        let (cursor, receive_single) = (Mutex::new(cursor), receive_single::<C>);
        Ok(Items { cursor, next_short_or, receive_single, has_ended: false })
    }
}

/// Whether the function that is running on this thread has been told that its result is not wanted.
///
/// That is so soon after its handle's [`cancel`](crate::CallHandle::cancel) has been called, or the iterator
/// that it returned has been dropped. The function may then return early, and its sink lives. It is false on
/// the threads that a function starts, and in the source.
///
/// ```
/// use offload::{UserEvent, offload};
///
/// #[offload]
/// fn search(started: UserEvent) -> u64 {
///     started.signal();
///     (0..).find(|_| offload::is_cancelled()).unwrap()
/// }
///
/// let started = UserEvent::new();
/// let call = search_call(started.clone()).spawn();
/// started.event().wait()?;
/// assert!(!call.cancel()); // it had started
/// println!("it got as far as {}", call.wait()?);
/// # Ok::<(), offload::Error>(())
/// ```
pub fn is_cancelled() -> bool {
    generators::is_cancelled()
}
