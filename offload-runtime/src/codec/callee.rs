//! The typed side of a run function: decoding a request, and encoding the reply.

use offload_sink::function::Incoming;
use offload_sink::wire::message::{Failure, Message};

use super::encoding::{ByMut, ByRef, ByValue, Choice, Returned};
use super::malformed;
use super::number::Number;
use super::request::{Answer, Request};
use super::sharing::Output;
use crate::{Error, Result};

impl<'de> Request<'de> {
    /// Takes a `T`.
    #[inline]
    pub fn by_value<C: ByValue<'de>>(&mut self, _: Choice<C>) -> Result<C::Target, Failure> {
        C::receive_value(self).map_err(unreadable)
    }

    /// Takes what a `&T` points at.
    #[inline]
    pub fn by_ref<C: ByRef<'de>>(&mut self, _: Choice<C>) -> Result<C::Held, Failure> {
        C::receive_ref(self).map_err(unreadable)
    }

    /// Takes what the references in an `Option`, a `Vec` or a slice point at.
    pub fn each<C: ByRef<'de>>(&mut self, route: Choice<C>) -> Result<Vec<C::Held>, Failure> {
        let mut all = Vec::new();
        while bool::take(&mut self.misc).map_err(unreadable)? {
            all.push(self.by_ref(route)?);
        }
        Ok(all)
    }

    /// Takes what a `&mut T` points at.
    #[inline]
    pub fn by_mut<C: ByMut>(&mut self, _: Choice<C>) -> Result<C::HeldMut<'de>, Failure> {
        C::receive_mut(self).map_err(unreadable)
    }

    /// Checks that no argument is left over, and turns to the reply.
    #[inline(always)]
    pub fn finish<'r>(
        &'r mut self,
        message: &'r mut Message<'static>,
    ) -> Result<Answer<'r>, Failure> {
        let Self { incoming: Incoming { caller, misc, returning, objects, .. }, loans, .. } = self;
        if misc.is_empty() && returning.is_empty() {
            let (residents, output) = (Default::default(), Output::among(objects));
            Ok(Answer { caller: *caller, message, loans, residents, output, outcome: Ok(()) })
        } else {
            Err(unreadable(malformed()))
        }
    }
}

/// A step that fails skips those after it, and the last reports that. Generated code then needs no `?`,
/// which is slow to compile.
impl Answer<'_> {
    /// Encodes the result, which the arguments then follow. Every result that leaves a callee passes
    /// through here.
    #[inline]
    pub fn send<C: Returned>(&mut self, _: Choice<C>, result: C::Target) {
        self.step(|to| match to.output {
            None => Ok(C::send(result, to).map_err(|it| it.context("cannot send the result"))?),
            Some(output) => output.keep(result, C::into_owned, to.message),
        });
    }

    /// Ends a `&T`.
    #[inline]
    pub fn by_ref<'de, C: ByRef<'de>>(&mut self, _: Choice<C>, held: C::Held) {
        self.step(|_| C::release(held));
    }

    /// Ends the references in an `Option`, a `Vec` or a slice.
    pub fn each<'de, C: ByRef<'de>>(&mut self, _: Choice<C>, held: Vec<C::Held>) {
        self.step(|_| held.into_iter().try_for_each(C::release));
    }

    /// Ends a `&mut T`, and sends its new value.
    #[inline]
    pub fn by_mut<C: ByMut>(&mut self, _: Choice<C>, held: C::HeldMut<'_>) {
        self.step(|to| C::send_back(held, to));
    }

    /// Ends the loans of the arguments, and completes the reply.
    #[inline]
    pub fn end(self) -> Result<(), Failure> {
        self.outcome?;
        self.loans.end()?;
        self.residents.keep(self.message);
        Ok(())
    }

    /// Likewise after a [`stream`](Self::stream), whose reply has gone already.
    pub fn end_stream(self) -> Result<(), Failure> {
        self.outcome?;
        Ok(self.loans.end()?)
    }

    #[inline(always)]
    fn step<E: Into<Failure>>(&mut self, step: impl FnOnce(&mut Self) -> Result<(), E>) {
        if self.outcome.is_ok()
            && let Err(error) = step(self)
        {
            self.outcome = Err(error.into());
        }
    }
}

#[cold]
fn unreadable(error: Error) -> Failure {
    error.context("cannot receive an argument").into_failure()
}
