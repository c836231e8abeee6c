//! A call as the scheduler takes it: its encoded arguments, and how it is to be made.
//!
//! It is one pointer wide, and a thread reuses the allocation behind it. A larger value would be
//! copied from frame to frame just after it was written, and such a copy stalls the CPU for longer
//! than the rest of a small call takes.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::Message;
use offload_sink::wire::scratch::LARGEST_KEPT;

use super::handles::Handles;
use super::route::Target;
use super::task::{Name, Task};
use crate::Error;

thread_local! {
    static SPARE: Cell<Option<Box<Fields<'static>>>> = const { Cell::new(None) };
}

/// The arguments of one call. They borrow its large shared slices for `'args`.
pub struct Arguments<'args>(ManuallyDrop<Box<Fields<'args>>>);

pub struct Fields<'args> {
    pub(crate) function: FunctionId,
    pub(crate) message: Message<'args>,
    pub(crate) handles: Option<Box<Handles>>,
    /// Why the call cannot be made. It is reported when the call is run.
    pub(crate) failure: Option<Error>,
    pub(crate) place: Option<Target>,
    pub(crate) after: Vec<Arc<Task>>,
    pub(crate) kill_after: Option<Duration>,
}

impl Arguments<'_> {
    /// Starts a call to `function`, which is `None` if it is not registered.
    #[inline]
    pub(crate) fn new(function: Option<FunctionId>) -> Self {
        let mut fields = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Fields::empty);
        match function {
            Some(function) => fields.function = function,
            None => fields.refuse_unregistered(),
        }
        Self(ManuallyDrop::new(fields))
    }
}

impl Fields<'_> {
    const UNREGISTERED: FunctionId = FunctionId(u32::MAX);

    #[cold]
    fn empty() -> Box<Self> {
        Box::new(Self {
            function: Self::UNREGISTERED,
            message: Message::default(),
            handles: None,
            failure: None,
            place: None,
            after: Vec::new(),
            kill_after: None,
        })
    }

    #[cold]
    fn refuse_unregistered(&mut self) {
        self.function = Self::UNREGISTERED;
        self.fail(Error::misuse(
            "an offloaded function was called before it was registered; \
             call it from `main` or later, and not from a static constructor",
        ));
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

    /// Whether nothing but its line can hold up the call.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.after.is_empty()
            && self.kill_after.is_none()
            && self.handles.is_none()
            && self.failure.is_none()
    }

    #[inline(never)]
    fn clear(&mut self) {
        self.message.parts.clear();
        (self.handles, self.failure, self.place, self.kill_after) = (None, None, None, None);
        self.after = Vec::new();
    }
}

impl<'args> Deref for Arguments<'args> {
    type Target = Fields<'args>;

    #[inline]
    fn deref(&self) -> &Fields<'args> {
        &self.0
    }
}

impl<'args> DerefMut for Arguments<'args> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Fields<'args> {
        &mut self.0
    }
}

impl Drop for Arguments<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the box is not used again.
        recycle(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

fn recycle(mut fields: Box<Fields<'_>>) {
    if !(fields.is_plain() && fields.place.is_none() && fields.message.parts.is_empty()) {
        fields.clear();
    }
    fields.message.misc.clear();
    if fields.message.misc.capacity() <= LARGEST_KEPT {
        // SAFETY: only the parts borrow, and there are none.
        let fields = unsafe { mem::transmute::<Box<Fields<'_>>, Box<Fields<'static>>>(fields) };
        let _ = SPARE.try_with(|spare| spare.set(Some(fields)));
    }
}
