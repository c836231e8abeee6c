//! A call whose arguments are encoded: where the typed half meets the scheduler.

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::Message;

use super::carrier::{ByMut, ByRef, ByValue, Returned, Route};
use super::nested;
use super::response::unpack;
use super::value::Rehearse;
use super::write_back::{Slot, WriteBack};
use crate::link::Reply;
use crate::schedule::handles::Handles;
use crate::schedule::task::Name;
use crate::{Error, Result};

/// The encoded arguments of one call. They borrow its large shared slices for `'args`.
pub struct Arguments<'args> {
    pub(crate) function: FunctionId,
    pub(crate) message: Message<'args>,
    pub(crate) handles: Option<Box<Handles>>,
    /// Why the call cannot be made. It is reported when the call is run.
    pub(crate) failure: Option<Error>,
}

impl Arguments<'_> {
    /// Starts a call to `function`, which is `None` if it is not registered.
    #[inline]
    pub(crate) fn new(function: Option<FunctionId>) -> Self {
        let failure = function.is_none().then(unregistered);
        let function = function.unwrap_or(FunctionId(u32::MAX));
        Self { function, message: Message::default(), handles: None, failure }
    }

    #[inline]
    pub(crate) fn name(&self) -> Name {
        let foreign = self.handles.as_ref().and_then(|handles| handles.foreign.as_ref());
        foreign.map_or(Name::Function(self.function), |(name, _)| Name::Other(name))
    }

    pub(crate) fn handles(&mut self) -> &mut Handles {
        self.handles.get_or_insert_default()
    }

    /// Makes the call fail, with the first error that is given.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }
}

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

    /// Adds a `T`.
    #[inline]
    pub fn by_value<'de, C: ByValue<'de>>(
        &mut self,
        name: &str,
        _: Route<C>,
        value: C::Target,
        rehearse: Rehearse,
    ) {
        self.add(name, |to| C::send_value(value, rehearse, to));
    }

    /// Adds a `&T`.
    #[inline]
    pub fn by_ref<'de, C: ByRef<'de>>(
        &mut self,
        name: &str,
        _: Route<C>,
        value: &'args C::Target,
        rehearse: Rehearse,
    ) {
        self.add(name, |to| C::send_ref(value, rehearse, to));
    }

    /// Adds the references in an `Option`, a `Vec` or a slice.
    pub fn each<'de, C: ByRef<'de, Target: 'args>>(
        &mut self,
        name: &str,
        _: Route<C>,
        values: &[&'args C::Target],
        rehearse: Rehearse,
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
        _: Route<C>,
        target: &'out mut C::Target,
    ) -> Slot<'out, C> {
        self.add(name, |to| C::send_mut(target, to));
        Slot(target)
    }

    /// Ends the arguments of a function whose result travels by `C`.
    #[inline]
    pub fn finish<C: Returned, W>(
        self,
        _: Route<C>,
        write_back: W,
    ) -> Prepared<'args, C::Target, W> {
        let unpack: Unpack<C::Target> = |reply, write_back| unpack(reply, write_back, C::receive);
        Prepared { arguments: self.0, write_back, unpack }
    }

    #[inline]
    fn add(&mut self, name: &str, send: impl FnOnce(&mut Arguments<'args>) -> Result<()>) {
        if let Err(error) = nested::in_argument(&mut self.0, send) {
            self.0.fail(error.context(format_args!("cannot send `{name}`")));
        }
    }
}

#[cold]
fn unregistered() -> Error {
    Error::misuse(
        "an offloaded function was called before it was registered; \
         call it from `main` or later, and not from a static constructor",
    )
}
