//! A call whose arguments are encoded: where the typed half meets the scheduler.

use offload_sink::registry::FunctionId;

use super::encoding::{ByMut, ByRef, ByValue, Choice, Encoding, Returned};
use super::nested;
use super::response::unpack;
use super::value::Rehearse;
use super::write_back::{Lent, WriteBack};
use crate::Result;
use crate::link::Reply;
use crate::schedule::arguments::Arguments;

/// Decodes a reply whose status is `Done`, and then, only if all of it decodes, writes back.
pub(crate) type Unpack<R> = fn(&Reply, &mut dyn WriteBack) -> Result<R>;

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

    /// Adds a `T`, and gives it back if it is still to be dropped.
    #[inline]
    pub fn by_value<'de, C: ByValue<'de>>(
        &mut self,
        name: &str,
        _: Choice<C>,
        value: C::Target,
        rehearse: Rehearse,
    ) -> Option<C::Target> {
        let mut spent = None;
        self.add::<C>(name, |to| C::send_value(value, rehearse, to).map(|left| spent = left));
        spent
    }

    /// Adds a `&T`.
    #[inline]
    pub fn by_ref<'de, C: ByRef<'de>>(
        &mut self,
        name: &str,
        _: Choice<C>,
        value: &'args C::Target,
        rehearse: Rehearse,
    ) {
        self.add::<C>(name, |to| C::send_ref(value, rehearse, to));
    }

    /// Adds the references in an `Option`, a `Vec` or a slice.
    pub fn each<'de, C: ByRef<'de, Target: 'args>>(
        &mut self,
        name: &str,
        _: Choice<C>,
        values: &[&'args C::Target],
        rehearse: Rehearse,
    ) {
        self.add::<C>(name, |to| {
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
        _: Choice<C>,
        target: &'out mut C::Target,
    ) -> Lent<'out, C> {
        self.add::<C>(name, |to| C::send_mut(target, to));
        Lent(target)
    }

    /// Ends the arguments of a function whose result travels by `C`.
    #[inline]
    pub fn finish<C: Returned, W>(
        self,
        _: Choice<C>,
        write_back: W,
    ) -> Prepared<'args, C::Target, W> {
        let unpack: Unpack<C::Target> = |reply, write_back| unpack(reply, write_back, C::receive);
        Prepared { arguments: self.0, write_back, unpack }
    }

    #[inline]
    fn add<C: Encoding>(
        &mut self,
        name: &str,
        send: impl FnOnce(&mut Arguments<'args>) -> Result<()>,
    ) {
        let sent =
            if C::NESTS { nested::in_argument(&mut self.0, send) } else { send(&mut self.0) };
        if let Err(error) = sent {
            self.0.fail(error.context(format_args!("cannot send `{name}`")));
        }
    }
}
