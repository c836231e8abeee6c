//! A call that has not been made yet, and the stubs' ways to make one.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;
use std::{fmt, future, mem};

use offload_sink::registry::FunctionId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call_handle::{CallHandle, unpack};
use super::event::Event;
use super::place::Place;
use super::shared::Shared;
use crate::codec::sharing::{encoder, ok_encoder};
use crate::codec::{Arguments, Boxed, Prepared, Unpack, WriteBack};
use crate::schedule::call::Outcome;
use crate::schedule::name::Name;
use crate::schedule::pending::Pending;
use crate::schedule::shared::SharedValue;
use crate::schedule::{sharing, submit};
use crate::sink_side::reverse;
use crate::{Error, Result};

/// A call with its arguments, as the `_call` sibling of an offloaded function returns it.
///
/// It does nothing until [`run`](Self::run), [`spawn`](Self::spawn), [`enqueue`](Self::enqueue) or
/// `.await`. It borrows its shared arguments for `'args`, and its `&mut` arguments for `'out`.
///
/// ```
/// use std::time::Duration;
/// use offload::{ErrorKind, offload};
///
/// #[offload]
/// fn nap(seconds: u64) -> u64 {
///     std::thread::sleep(Duration::from_secs(seconds));
///     seconds
/// }
///
/// assert_eq!(nap_call(0).run()?, 0);
/// let late = nap_call(60).kill_after(Duration::from_millis(50)).run();
/// assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), offload::Error>(())
/// ```
#[must_use = "a call does nothing until `run`, `spawn`, `enqueue` or `.await`"]
pub struct Call<'args, 'out, R> {
    arguments: Arguments<'args>,
    write_back: Boxed<'out>,
    unpack: Unpack<R>,
}

impl<'args, 'out, R> Call<'args, 'out, R> {
    #[doc(hidden)]
    #[inline]
    pub fn __new<W: WriteBack + Send + 'out>(prepared: Prepared<'args, R, W>) -> Self {
        let Prepared { arguments, write_back, unpack } = prepared;
        Self { arguments, write_back: Boxed::new(write_back), unpack }
    }

    /// Runs the call at `place`, whatever is installed or the default.
    pub fn on(mut self, place: &impl Place) -> Self {
        self.arguments.place = Some(place.target().0);
        self
    }

    /// Holds the call, and those behind it in its pipeline, until `event` has fired. If the event
    /// fails, the call fails with [`Cancelled`](crate::ErrorKind::Cancelled). It may be given any
    /// number of times.
    pub fn after(mut self, event: &Event) -> Self {
        self.arguments.after.push(event.inner.clone());
        self
    }

    /// Kills the process if the call runs for longer than `limit`, counted from its start to the arrival
    /// of its result.
    ///
    /// The call then fails with [`TimedOut`](crate::ErrorKind::TimedOut), and the other calls in that
    /// process with [`ProcessDied`](crate::ErrorKind::ProcessDied).
    pub fn kill_after(mut self, limit: Duration) -> Self {
        self.arguments.kill_after = Some(limit);
        self
    }

    /// Makes the call again, up to `count` times, if it fails with
    /// [`ProcessDied`](crate::ErrorKind::ProcessDied). The function may then run more than once.
    ///
    /// It takes a place that replaces its processes: a [`Pool`](crate::Pool), or the default process. A call
    /// that writes a [`Buffer`](crate::Buffer) is never retried. Nor is one that takes a
    /// [`Resident`](crate::Resident), a callback, an iterator, a reader or a file, or returns an iterator.
    pub fn retries(mut self, count: u32) -> Self {
        self.arguments.options_mut().retries = count;
        self
    }

    /// Has dropping the call's handle [kill](CallHandle::kill) it. A [shared](Self::share) call has none.
    pub fn kill_on_drop(mut self) -> Self {
        self.arguments.options_mut().kill_on_drop = true;
        self
    }

    /// Makes the call, waits for it, and writes its `&mut` arguments back.
    ///
    /// # Errors
    /// Any [`ErrorKind`](crate::ErrorKind). A failed call leaves its plain `&mut` arguments unchanged.
    #[inline]
    pub fn run(mut self) -> Result<R> {
        run_with(self.arguments, self.write_back.get(), self.unpack)
    }

    /// Queues the call, without waiting for it. The arguments are copied, so shared borrows end here.
    /// The `&mut` arguments are written back by the handle's `wait` or `.await`.
    #[inline]
    pub fn spawn(mut self) -> CallHandle<'out, R> {
        if !self.write_back.is_empty() {
            let pending = submit::spawn(self.arguments, &lend(self.write_back.get()), false);
            return CallHandle::new(pending, self.write_back, self.unpack);
        }
        // Made in each arm, so that the handle's words go straight from registers to their place.
        match submit::send_now(&mut self.arguments, &[], false) {
            Some(sent) => CallHandle::new(sent.into(), Boxed::new(()), self.unpack),
            None => {
                CallHandle::new(submit::enqueue(self.arguments, &[]), Boxed::new(()), self.unpack)
            }
        }
    }

    /// Like [`spawn`](Self::spawn), but all borrows end here, so that several calls that write one
    /// [`Buffer`](crate::Buffer) can be queued.
    ///
    /// Nothing could write a plain `&mut` argument back, so a call that has one fails with
    /// [`Misuse`](crate::ErrorKind::Misuse).
    #[inline]
    pub fn enqueue(mut self) -> CallHandle<'static, R> {
        self.refuse_write_back("enqueue");
        let generator = self.write_back.get().generator().cloned();
        let kept = generator.map_or_else(|| Boxed::new(()), Boxed::new);
        let pending = submit::spawn(self.arguments, &[], false);
        pending.detach();
        CallHandle::new(pending, kept, self.unpack)
    }

    /// Like [`enqueue`](Self::enqueue), but the result stays in the sink, where later calls can take it.
    ///
    /// Such a call waits for this one, and is [`Cancelled`](crate::ErrorKind::Cancelled) if this fails. With
    /// [`retries`](Self::retries), it is made again if the result's only copy is lost.
    ///
    /// ```
    /// use offload::{Shared, offload};
    ///
    /// #[offload]
    /// fn count_to(end: u64) -> Vec<u64> {
    ///     (1..=end).collect()
    /// }
    ///
    /// #[offload]
    /// fn sum(numbers: &Shared<Vec<u64>>) -> u64 {
    ///     numbers.iter().sum()
    /// }
    ///
    /// let numbers = count_to_call(1000).share();
    /// assert_eq!(sum(&numbers), 500_500); // the numbers have not left the sink
    /// ```
    pub fn share(self) -> Shared<R>
    where
        R: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        Shared::of_call(self.leave_result(encoder::<R>()))
    }

    fn leave_result(mut self, encoder: Option<FunctionId>) -> Arc<SharedValue> {
        self.refuse_write_back("share");
        sharing::share(self.arguments, encoder)
    }

    #[inline]
    fn refuse_write_back(&mut self, method: &str) {
        if self.write_back.get().has_plain() {
            let text = format!(
                "`{method}` cannot write a `&mut` argument back; use `spawn`, or a `Buffer`"
            );
            self.arguments.fail(Error::misuse(text));
        }
    }
}

impl<T, E> Call<'_, '_, Result<T, E>> {
    /// Like [`share`](Self::share), for the value in an `Ok`. An `Err` fails the call with its text, as
    /// [`Returned`](crate::ErrorKind::Returned).
    pub fn share_ok(self) -> Shared<T>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
        E: fmt::Display + 'static,
    {
        Shared::of_call(self.leave_result(ok_encoder::<T, E>()))
    }
}

/// Awaiting a call [spawns](Call::spawn) it. It works under any executor.
impl<'out, R> IntoFuture for Call<'_, 'out, R> {
    type Output = Result<R>;
    type IntoFuture = CallHandle<'out, R>;

    fn into_future(self) -> Self::IntoFuture {
        self.spawn()
    }
}

impl<R> fmt::Debug for Call<'_, '_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("function", &self.arguments.name().text())
            .finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn lend<W: WriteBack + ?Sized>(write_back: &W) -> Vec<&[u8]> {
    let mut returning = Vec::new();
    write_back.lend(&mut returning);
    returning
}

#[inline]
fn run_with<R>(
    arguments: Arguments<'_>,
    write_back: &mut dyn WriteBack,
    decode: Unpack<R>,
) -> Result<R> {
    let (name, mut outcome) = (Name::function(arguments.function), Outcome::default());
    submit::run(arguments, &lend(write_back), &mut outcome)?;
    unpack(name, &mut outcome, write_back, decode)
}

/// With so much misc data, dropping the arguments takes microseconds, and is worth doing while the sink
/// works. With more, the memory that they hold meanwhile counts for more than the time.
const WORTH_OVERLAPPING: Range<usize> = 4 << 10..16 << 20;

/// The stub of a function. `spent` holds the arguments that it took by value.
#[inline]
pub fn run<R, W: WriteBack, S>((mut call, spent): (Prepared<'_, R, W>, S)) -> Result<R> {
    if mem::needs_drop::<S>() && WORTH_OVERLAPPING.contains(&call.arguments.message.misc.len()) {
        let pending = submit::spawn(call.arguments, &lend(&call.write_back), true);
        drop(spent);
        return finish(pending, &mut call.write_back, call.unpack);
    }
    drop(spent);
    run_with(call.arguments, &mut call.write_back, call.unpack)
}

#[inline(never)]
pub(super) fn finish<R>(
    mut pending: Pending,
    write_back: &mut dyn WriteBack,
    decode: Unpack<R>,
) -> Result<R> {
    let (name, mut outcome) = (pending.name(), Outcome::default());
    pending.wait(&mut outcome)?;
    unpack(name, &mut outcome, write_back, decode)
}

/// The stub of an `async fn`.
pub async fn run_async<R, W: WriteBack>(call: Prepared<'_, R, W>) -> Result<R> {
    let Prepared { arguments, mut write_back, unpack: decode } = call;
    let pending = spawn_async(arguments, &mut write_back).await;
    let mut watcher = None;
    future::poll_fn(|context| {
        let mut outcome = Outcome::default();
        ready!(pending.poll(&mut watcher, context, &mut outcome))?;
        Poll::Ready(unpack(pending.name(), &mut outcome, &mut write_back, decode))
    })
    .await
}

/// Queues the call of an `async fn`. It takes `&mut`, so that the future needs no `Sync` of the arguments.
pub(super) async fn spawn_async(
    mut arguments: Arguments<'_>,
    write_back: &mut impl WriteBack,
) -> Pending {
    loop {
        let spawned = submit::spawn_unordered(arguments, &lend(write_back));
        match spawned {
            Ok(pending) => return pending,
            Err(unsent) => arguments = unsent,
        }
        Event::new(arguments.automatic.start_in_background())
            .await
            .unwrap_or_else(|error| arguments.fail(error));
    }
}

/// The stub of an `#[offload(source)]` function, in a sink.
pub fn run_in_source<R, W: WriteBack>(mut call: Prepared<'_, R, W>) -> Result<R> {
    let function = call.arguments.function;
    if let Some(error) = call.arguments.failure.take() {
        return Err(error.in_call(function.name()));
    }
    let mut outcome = Outcome::default();
    *outcome.reply = reverse::call(function, &call.arguments.message, &lend(&call.write_back))?;
    unpack(Name::function(function), &mut outcome, &mut call.write_back, call.unpack)
}
