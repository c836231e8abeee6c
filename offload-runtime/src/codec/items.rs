//! How the items of a returned iterator cross: each as a result would, in a message of its own.

use std::mem;

use offload_sink::channel::{Arrived, Request};
use offload_sink::wire::message::Failure;
use offload_sink::wire::scratch::LARGEST_KEPT;

use super::encoding::{Choice, Returned};
use super::prepared::unpack;
use super::request::Answer;
use super::response::Response;
use crate::link::Reply;
use crate::schedule::call::Outcome;
use crate::sink_side::generators::{Outlet, pause};
use crate::{Error, ErrorKind, Result};

/// Splits the result of a function into its reply and its iterator.
pub fn split<I, E>(result: Result<I, E>) -> (Result<(), E>, Option<I>) {
    result.map_or_else(|error| (Err(error), None), |iterator| (Ok(()), Some(iterator)))
}

impl Answer<'_> {
    /// Answers the call with `reply`, and then sends the items, for as long as `outlet` wants them.
    pub async fn stream<O: Returned, C: Returned>(
        &mut self,
        _: (Choice<O>, Choice<C>),
        (reply, iterator): (O::Target, Option<impl Iterator<Item = C::Target>>),
        outlet: &Outlet,
    ) -> Result<(), Failure> {
        O::send(reply, self).map_err(|error| error.context("cannot send the result"))?;
        mem::take(&mut self.residents).keep(self.message);
        outlet.set_reply(mem::take(self.message));
        let Some(mut iterator) = iterator else { return Ok(()) };
        loop {
            pause().await;
            if self.send_some::<C>(&mut iterator, outlet)? {
                return Ok(());
            }
            self.message.misc.shrink_to(LARGEST_KEPT);
        }
    }

    /// Returns whether the iterator has ended.
    fn send_some<C: Returned>(
        &mut self,
        iterator: &mut impl Iterator<Item = C::Target>,
        outlet: &Outlet,
    ) -> Result<bool, Failure> {
        for item in iterator {
            C::send(item, self).map_err(|error| error.context("cannot send an item"))?;
            if !self.residents.is_empty() {
                return Err(resident_in_item());
            }
            let must_pause = outlet.send(self.message)?;
            self.message.clear();
            if must_pause {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cold]
fn resident_in_item() -> Failure {
    Error::misuse("an item cannot hold a `Resident`; return those in a `Vec`").into()
}

/// Decodes an item that is only misc data.
#[inline]
pub(crate) fn receive_short<C: Returned>(misc: &[u8]) -> Result<C::Target> {
    let mut from = Response::of_misc(misc);
    let item = C::receive(&mut from)?;
    from.finish().map(|()| item)
}

/// Decodes any item.
pub(crate) fn receive_single<C: Returned>(item: Arrived<Request>) -> Result<C::Target> {
    if !item.is_whole {
        return Err(Error::new(
            ErrorKind::Limit,
            "the source has no memory or descriptor for it, or it is larger than its sandbox may return",
        ));
    }
    let mut outcome = Outcome::default();
    *outcome.reply = Reply::of(item.misc, item.parts, item.descriptors);
    unpack(&outcome, &mut (), C::receive)
}
