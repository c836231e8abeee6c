//! The typed side of a run function: decoding a request, and encoding the reply.

use offload_sink::function::Incoming;
use offload_sink::wire::message::{Failure, Layout, Message};

use super::encoding::{ByMut, ByRef, ByValue, Choice, Returned};
use super::nested::Arrivals;
use super::number::Number;
use super::{malformed, nested};
use crate::{Error, Result};

/// What is left of a request. Arguments come off it in order.
pub struct Request<'de>(Incoming<'de>, #[expect(dead_code, reason = "it is a guard")] Arrivals);

impl<'de> Request<'de> {
    /// Starts on the first argument.
    #[inline]
    pub fn new(incoming: Incoming<'de>) -> Self {
        let arrivals = Arrivals::of_request(incoming.objects);
        Self(incoming, arrivals)
    }

    /// Takes a `T`.
    #[inline]
    pub fn by_value<C: ByValue<'de>>(
        &mut self,
        _: Choice<C>,
        room: &'de mut C::Room,
    ) -> Result<C::Target, Failure> {
        C::receive_value(&mut self.0, room).map_err(unreadable)
    }

    /// Takes what a `&T` points at.
    #[inline]
    pub fn by_ref<C: ByRef<'de>>(&mut self, _: Choice<C>) -> Result<C::Held, Failure> {
        C::receive_ref(&mut self.0).map_err(unreadable)
    }

    /// Takes what the references in an `Option`, a `Vec` or a slice point at.
    pub fn each<C: ByRef<'de>>(&mut self, route: Choice<C>) -> Result<Vec<C::Held>, Failure> {
        let mut all = Vec::new();
        while bool::take(&mut self.0.misc).map_err(unreadable)? {
            all.push(self.by_ref(route)?);
        }
        Ok(all)
    }

    /// Takes what a `&mut T` points at.
    #[inline]
    pub fn by_mut<C: ByMut>(&mut self, _: Choice<C>) -> Result<C::HeldMut<'de>, Failure> {
        C::receive_mut(&mut self.0).map_err(unreadable)
    }

    /// Checks that no argument is left over, and turns to the reply.
    #[inline(always)]
    pub fn finish<'r>(self, reply: &'r mut Message<'static>) -> Result<Answer<'r>, Failure> {
        let Incoming { caller, misc, returning, .. } = self.0;
        if misc.is_empty() && returning.is_empty() {
            Ok(Answer { caller, message: reply })
        } else {
            Err(unreadable(malformed()))
        }
    }
}

/// A reply being written: the result, and then the new value of each `&mut` argument.
pub struct Answer<'r> {
    pub(super) caller: Layout,
    pub(super) message: &'r mut Message<'static>,
}

impl Answer<'_> {
    /// Encodes the whole reply: `result`, and then whatever `settle` does with the arguments. Every
    /// result that leaves a callee passes through here.
    #[inline]
    pub fn send<C: Returned>(
        self,
        _: Choice<C>,
        result: C::Target,
        settle: impl FnOnce(&mut Answer<'_>) -> Result<()>,
    ) -> Result<(), Failure> {
        let caller = self.caller;
        let encode = |message: &mut Message<'static>| {
            let mut answer = Answer { caller, message };
            C::send(result, &mut answer).map_err(|e| e.context("cannot send the result"))?;
            settle(&mut answer)
        };
        Ok(nested::in_reply(self.message, encode)?)
    }

    /// Ends a `&T`.
    #[inline]
    pub fn by_ref<'de, C: ByRef<'de>>(&mut self, _: Choice<C>, held: C::Held) -> Result<()> {
        C::release(held)
    }

    /// Ends the references in an `Option`, a `Vec` or a slice.
    pub fn each<'de, C: ByRef<'de>>(&mut self, _: Choice<C>, held: Vec<C::Held>) -> Result<()> {
        held.into_iter().try_for_each(C::release)
    }

    /// Ends a `&mut T`, and sends its new value.
    #[inline]
    pub fn by_mut<C: ByMut>(&mut self, _: Choice<C>, held: C::HeldMut<'_>) -> Result<()> {
        C::send_back(held, self)
    }
}

#[cold]
fn unreadable(error: Error) -> Failure {
    error.context("cannot receive an argument").into_failure()
}
