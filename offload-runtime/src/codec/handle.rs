//! Parameters that travel by handle: `Buffer`, `Shared` and `Resident`.

use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::wire::object::{Access, ObjectId};

use super::malformed;
use super::number::Number;
use crate::Result;
use crate::schedule::arguments::Arguments;
use crate::schedule::object::Object;

/// A type that crosses by handle when it is a whole parameter.
pub trait Handle: Sized {
    /// What the sink remembers about the parameter while the function runs.
    type Receipt;

    /// In the source: adds the handle to a call, with [`put_object`].
    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()>;

    /// In the sink: takes what `attach` added off the front of the request, with [`take_object`].
    ///
    /// # Safety
    /// Unless `access` is `Move`, the handle may point into the request. It must go to `give_back`
    /// before the run function returns, and until then be lent only as `access` says.
    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, Self::Receipt)>;

    /// In the sink: ends a `Read` or a `Write`, also after a panic. An error fails the call.
    fn give_back(self, receipt: Self::Receipt) -> Result<()>;
}

/// A handle that may be a `&mut` parameter.
pub trait WriteHandle: Handle {
    /// In the source: adds the handle to a call that writes it.
    #[inline(always)]
    fn attach_mut(&mut self, arguments: &mut Arguments<'_>) -> Result<()> {
        self.attach(Access::Write, arguments)
    }
}

/// A handle that may be a parameter by value.
pub trait MoveHandle: Handle {}

/// Adds `object` to the call's table, and its index there to the misc data.
#[inline(always)]
pub(crate) fn put_object(
    object: Arc<impl Object + 'static>,
    access: Access,
    to: &mut Arguments<'_>,
) {
    to.attach(object, access).put(&mut to.message.misc);
}

/// Takes an index off the misc data, and returns it with the id of its object.
#[inline(always)]
pub(crate) fn take_object(access: Access, from: &mut Incoming<'_>) -> Result<(usize, ObjectId)> {
    let index = usize::take(&mut from.misc)?;
    let id = from.objects.get(index).and_then(|object| object.id(access));
    Ok((index, id.ok_or_else(malformed)?))
}
