//! The stubs of functions that have stand-ins, or that return an iterator.

use std::future;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::call::{finish, lend, run, run_async, spawn_async};
use super::call_handle::unpack;
use super::items::Items;
use crate::codec::{Prepared, WriteBack};
use crate::schedule::call::Outcome;
use crate::schedule::generator::Generator;
use crate::schedule::hosting::{Hosting, Hosts};
use crate::schedule::{conversation, submit};
use crate::{Error, Result};

impl<'args, R, W> Prepared<'args, R, W> {
    /// For a sibling: has a helper thread answer its next stand-in, with the host that it makes.
    pub fn with_helper<H: Hosts + 'static>(
        mut self,
        hosts: impl FnOnce() -> H + Send + 'static,
    ) -> Self {
        conversation::for_stand_ins(&mut self.arguments, Some(Box::new(|| Box::new(hosts()))));
        self
    }

    /// For the sibling of a function that returns an iterator.
    pub fn with_iterator(mut self) -> Prepared<'args, R, (W, Arc<Generator>)> {
        self.arguments.options_mut().wants_own_pipeline = self.arguments.has_stand_ins();
        let generator = conversation::for_iterator(&mut self.arguments, false);
        let Self { arguments, write_back, unpack } = self;
        Prepared { arguments, write_back: (write_back, generator), unpack }
    }
}

/// The stub of a function that has stand-ins.
pub fn run_hosting<R, W: WriteBack>(
    mut call: Prepared<'_, R, W>,
    mut hosts: impl Hosts,
) -> Result<R> {
    let mut hosting = Hosting::new(conversation::for_stand_ins(&mut call.arguments, None));
    host(call, &mut hosting, &mut hosts)
}

/// Likewise for an `async fn`.
pub async fn run_hosting_async<R, W: WriteBack>(
    mut call: Prepared<'_, R, W>,
    mut hosts: impl Hosts,
) -> Result<R> {
    let mut hosting = Hosting::new(conversation::for_stand_ins(&mut call.arguments, None));
    host_async(call, &mut hosting, &mut hosts).await
}

fn host<R, W: WriteBack>(
    mut call: Prepared<'_, R, W>,
    hosting: &mut Hosting,
    hosts: &mut dyn Hosts,
) -> Result<R> {
    let pending = submit::spawn(call.arguments, &lend(&call.write_back), false);
    let _ = hosting.serve(&pending, hosts, None);
    finish(pending, &mut call.write_back, call.unpack)
}

async fn host_async<R, W: WriteBack>(
    call: Prepared<'_, R, W>,
    hosting: &mut Hosting,
    hosts: &mut impl Hosts,
) -> Result<R> {
    let Prepared { arguments, mut write_back, unpack: decode } = call;
    let pending = spawn_async(arguments, &mut write_back).await;
    // If this future is dropped, the function fails for want of its stand-ins, which is no news.
    pending.mark_seen();
    future::poll_fn(|context| {
        ready!(hosting.serve(&pending, hosts, Some(context.waker())));
        let mut outcome = Outcome::default();
        pending.take_outcome(&mut outcome)?;
        Poll::Ready(unpack(pending.name(), &mut outcome, &mut write_back, decode))
    })
    .await
}

/// What the stub of a function that returns an iterator has, beside the result of the call.
pub struct Opening<K> {
    /// The hosts that the iterator may go on using.
    kept: K,
    /// Set if the function has stand-ins.
    hosting: Option<Hosting>,
    runs_ahead: bool,
}

impl<K: Hosts> Opening<K> {
    /// The hosts of type `E` are for the call alone.
    fn new<E, R, W>(call: &mut Prepared<'_, R, W>, kept: K, runs_ahead: bool) -> Self {
        let generator = conversation::for_iterator(&mut call.arguments, size_of::<K>() > 0);
        let hosting = (size_of::<(E, K)>() > 0)
            .then(|| conversation::share_with_stand_ins(&mut call.arguments, &generator));
        Self { kept, hosting: hosting.map(Hosting::new), runs_ahead }
    }

    /// What the stub returns. `lift` makes an item of a failure, or panics.
    #[track_caller]
    pub fn into_iterator<B: Iterator>(
        self,
        items: Result<Items<B::Item>>,
        lift: fn(Error) -> B::Item,
    ) -> Returned<B, K> {
        Returned(match items {
            Ok(mut items) => {
                if let Some(hosting) = self.hosting {
                    items.cursor().take_over(hosting, self.runs_ahead);
                }
                Side::Source { items, hosts: self.kept, lift }
            }
            Err(error) => {
                // A panic belongs to the call, and not to the first `next`.
                drop(lift(error.clone()));
                Side::Failed(Some(error), lift)
            }
        })
    }
}

/// The stub of a function that returns an iterator.
pub fn open<R, W: WriteBack, E: Hosts, K: Hosts>(
    mut call: Prepared<'_, R, W>,
    (mut early, kept): (E, K),
) -> (Result<R>, Opening<K>) {
    let runs_ahead = size_of::<K>() == 0 || conversation::isolate(&mut call.arguments);
    let mut opening = Opening::new::<E, _, _>(&mut call, kept, runs_ahead);
    let result = match &mut opening.hosting {
        Some(hosting) => host(call, hosting, &mut (&mut early, &mut opening.kept)),
        None => run((call, ())),
    };
    (result, opening)
}

/// Likewise for an `async fn`.
pub async fn open_async<R, W: WriteBack, E: Hosts, K: Hosts>(
    mut call: Prepared<'_, R, W>,
    (mut early, kept): (E, K),
) -> (Result<R>, Opening<K>) {
    let mut opening = Opening::new::<E, _, _>(&mut call, kept, size_of::<K>() == 0);
    let result = match &mut opening.hosting {
        Some(hosting) => host_async(call, hosting, &mut (&mut early, &mut opening.kept)).await,
        None => run_async(call).await,
    };
    (result, opening)
}

/// The iterator that a stub returns: in a sink that of the body, which is a `B`.
pub struct Returned<B: Iterator, K>(Side<B, K>);

#[expect(clippy::large_enum_variant, reason = "a box would cost each item an indirection")]
enum Side<B: Iterator, K> {
    Sink(B),
    Source { items: Items<B::Item>, hosts: K, lift: fn(Error) -> B::Item },
    Failed(Option<Error>, fn(Error) -> B::Item),
}

/// In a sink: what the stub returns.
pub fn in_sink<B: Iterator, K>(body: B) -> Returned<B, K> {
    Returned(Side::Sink(body))
}

impl<B: Iterator, K: Hosts> Iterator for Returned<B, K> {
    type Item = B::Item;

    #[inline]
    fn next(&mut self) -> Option<B::Item> {
        match &mut self.0 {
            Side::Sink(body) => body.next(),
            Side::Source { items, hosts, lift } => {
                items.next_short_or(&mut |items| next_in_source(items, hosts, *lift))
            }
            Side::Failed(error, lift) => error.take().map(lift),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        if let Side::Sink(body) = &self.0 { body.size_hint() } else { (0, None) }
    }
}

#[inline(never)]
fn next_in_source<T>(
    items: &mut Items<T>,
    hosts: &mut dyn Hosts,
    lift: fn(Error) -> T,
) -> Option<T> {
    match items.next_with(hosts) {
        Some(Ok(item)) => Some(item),
        ended => {
            let failure = ended.and_then(Result::err);
            items.cursor().resume_panic(failure.as_ref());
            failure.map(lift)
        }
    }
}
