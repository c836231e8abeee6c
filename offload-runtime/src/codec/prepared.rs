//! A call whose arguments are encoded: where the typed half meets the scheduler.

use std::ops::DerefMut;
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::registry::FunctionId;

use super::encoding::{ByMut, ByRef, ByValue, Choice, Returned};
use super::response::Response;
use super::value::Rehearse;
use super::write_back::{Lent, WriteBack};
use crate::Result;
use crate::schedule::arguments::Arguments;
use crate::schedule::automatic::CrateSandbox;
use crate::schedule::call::Outcome;
use crate::schedule::descriptors;
use crate::schedule::place::Destination;

/// Decodes a reply whose status is `Done`, and then, only if all of it decodes, writes back.
pub(crate) type Unpack<R> = fn(&Outcome, &mut dyn WriteBack) -> Result<R>;

/// What a stub or a sibling hands over.
pub struct Prepared<'args, R, W> {
    pub(crate) arguments: Arguments<'args>,
    pub(crate) write_back: W,
    pub(crate) unpack: Unpack<R>,
}

/// Encodes the arguments of a call in order. It goes on after one that fails, since a failed call
/// must still poison the buffers that it was to write.
pub struct Builder<'args>(Arguments<'args>);

impl<'args> Builder<'args> {
    /// Starts a call to `function`, which is `None` if it is not registered.
    #[inline]
    pub fn new(function: Option<FunctionId>) -> Self {
        Self(Arguments::new(function))
    }

    /// The attribute's `on`.
    #[inline]
    pub fn on(&mut self, place: fn() -> Destination) {
        self.0.options_mut().declared_place = Some(place);
    }

    /// The attribute's `sandbox`.
    #[inline]
    pub fn sandbox(&mut self, sandbox: &CrateSandbox) {
        // In a forked child, a lock may be held by a thread that is not there.
        if role() != Role::Forked {
            self.0.automatic = sandbox.get();
        }
    }

    /// The attribute's `kill_after`.
    #[inline]
    pub fn kill_after(&mut self, limit: Duration) {
        self.0.kill_after = Some(limit);
    }

    /// Starts a call to a callback, which its stand-in knows the way to.
    #[inline]
    pub fn for_callback() -> Self {
        Self::new(Some(FunctionId::at(u32::MAX)))
    }

    /// Adds a `T`, and gives it back if it is still to be dropped.
    #[inline]
    pub fn by_value<'de, C: ByValue<'de>>(
        &mut self,
        name: &str,
        (_, rehearse): (Choice<C>, Rehearse),
        value: C::Target,
    ) -> Option<C::Target> {
        self.add(name, |to| C::send_value(value, rehearse, to))
    }

    /// Adds a `&T`.
    #[inline]
    pub fn by_ref<'de, C: ByRef<'de>>(
        &mut self,
        name: &str,
        (_, rehearse): (Choice<C>, Rehearse),
        value: &'args C::Target,
    ) {
        self.add(name, |to| C::send_ref(value, rehearse, to));
    }

    /// Adds the references in an `Option`, a `Vec` or a slice.
    pub fn each<'de, C: ByRef<'de, Target: 'args>>(
        &mut self,
        name: &str,
        (_, rehearse): (Choice<C>, Rehearse),
        values: &[&'args C::Target],
    ) {
        self.add(name, |to| {
            for value in values {
                to.message.misc.push(true.into());
                C::send_ref(value, rehearse, to)?;
            }
            to.message.misc.push(false.into());
            Ok(())
        });
    }

    /// Adds a `&mut T`, and returns what writes it back.
    #[inline]
    pub fn by_mut<'out, C: ByMut>(
        &mut self,
        name: &str,
        route: Choice<C>,
        target: &'out mut C::Target,
    ) -> Lent<&'out mut C::Target, C> {
        self.by_view(name, route, target)
    }

    /// Likewise for a mutable view.
    #[inline]
    pub fn by_view<C: ByMut, P: DerefMut<Target = C::Target>>(
        &mut self,
        name: &str,
        _: Choice<C>,
        mut view: P,
    ) -> Lent<P, C> {
        let kept = self.add(name, |to| C::send_mut(&mut view, to));
        Lent(view, kept)
    }

    /// Ends the arguments of a function whose result travels by `C`.
    #[inline]
    pub fn finish<C: Returned, W>(
        mut self,
        _: Choice<C>,
        write_back: W,
    ) -> Prepared<'args, C::Target, W> {
        self.0.refuse_aliases();
        if C::HAS_DESCRIPTOR {
            descriptors::require(&mut self.0.objects);
        }
        let unpack: Unpack<C::Target> =
            |outcome, write_back| unpack(outcome, write_back, C::receive);
        Prepared { arguments: self.0, write_back, unpack }
    }

    #[inline]
    fn add<T: Default>(
        &mut self,
        name: &str,
        send: impl FnOnce(&mut Arguments<'args>) -> Result<T>,
    ) -> T {
        send(&mut self.0).unwrap_or_else(|error| {
            self.0.fail(error.context(format_args!("cannot send `{name}`")));
            T::default()
        })
    }
}

/// Decodes a whole reply. Every result that reaches a caller passes through here.
#[inline]
pub(super) fn unpack<R>(
    outcome: &Outcome,
    write_back: &mut dyn WriteBack,
    receive: impl FnOnce(&mut Response<'_>) -> Result<R>,
) -> Result<R> {
    let lent = if outcome.reply.parts.is_empty() { 0 } else { count_lent(write_back) };
    let mut from = Response::new(outcome, lent)?;
    let result = receive(&mut from)?;
    write_back.apply(&mut from, &mut |from| from.finish())?;
    Ok(result)
}

fn count_lent(write_back: &dyn WriteBack) -> usize {
    let mut returning = Vec::new();
    write_back.lend(&mut returning);
    returning.len()
}
