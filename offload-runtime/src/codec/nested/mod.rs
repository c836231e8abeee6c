//! Handles inside serde values. Each is written as a [marker](marker) with its index in the message's table.

mod marker;
mod new_residents;
mod scope;

use std::any::{TypeId, type_name};
use std::ptr;
use std::sync::Arc;

use offload_sink::function;
use offload_sink::wire::object::{Access, ObjectId};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub(crate) use self::marker::Kind;
use self::marker::{Marked, Marker, type_hash};
pub(crate) use self::new_residents::{NewResident, NewResidents};
pub use self::scope::Found;
pub(crate) use self::scope::{Scope, Stage, outside};
use super::loan::Loans;
use super::malformed;
use super::value::Fault;
use crate::schedule::object::{Object, check_same_home};
use crate::schedule::resident::ResidentValue;
use crate::{Error, ErrorKind, Result};

/// A handle that may lie inside a value.
pub(crate) trait Nested: Send + Sync + Sized + 'static {
    const KIND: Kind;

    /// The type's name, for messages.
    const NAME: &str;

    /// The object that it stands for, if that is the source's.
    fn id(&self) -> Option<ObjectId>;

    /// The length that its receiver is told.
    fn len(&self) -> usize {
        0
    }

    /// In the source: what the call takes. `access` is the argument's, and `is_exclusive` says that the
    /// argument holds this very handle by `&mut` or by value.
    fn lend(&self, access: Access, is_exclusive: bool) -> Result<Lent<Self>>;

    /// In a sink: the handle on an object of the request.
    fn borrow(entry: Entry<'_>) -> Result<Self>;

    /// In the source: another handle like the one that `lend` gave, for the new value of a `&mut` argument.
    fn alias(&self) -> Self;

    /// What a rehearsal gets in its place.
    fn stand_in(&self) -> Self {
        self.alias()
    }

    /// In a sink: what stays there if a reply holds this, and the call was not lent it.
    fn leave(&self) -> Result<NewResident> {
        Err(Error::misuse(format!(
            "a `{}` is only lent to a call, so it can come back only in the `&mut` argument that brought it",
            Self::NAME
        )))
    }

    /// In the source: the handle on that.
    fn adopt(_value: &Arc<ResidentValue>) -> Option<Self> {
        None
    }
}

/// An object that a call takes, and a handle on it.
pub(crate) struct Lent<H> {
    pub(crate) object: Arc<dyn Object>,
    pub(crate) access: Access,
    pub(crate) handle: H,
}

/// An object of a request.
pub(crate) struct Entry<'a> {
    pub(crate) id: ObjectId,
    pub(crate) access: Access,
    pub(crate) len: usize,
    pub(crate) index: usize,
    pub(crate) table: &'a mut [function::Object],
    pub(crate) loans: &'a mut Loans,
}

pub(crate) fn serialize<H: Nested, S: Serializer>(
    handle: &H,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    in_call::<H, _>(|scope| write(scope, handle)).map_err(ser::Error::custom)?.serialize(serializer)
}

pub(crate) fn deserialize<'de, H: Nested, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<H, D::Error> {
    in_call::<H, _>(|_| Ok(())).map_err(de::Error::custom)?;
    let marked = Marked::<()>::deserialize(deserializer)?;
    let handle = in_call::<H, _>(|scope| match marked {
        Marked::Handle(marker) => read(scope, marker),
        Marked::Value(()) => Err(malformed()),
    });
    handle.map_err(de::Error::custom)
}

/// Writes a `Shared`: as a marker if that can be, and otherwise as its `value`.
pub(crate) fn serialize_shared<'v, H: Nested, T: Serialize + 'v, S: Serializer>(
    handle: &H,
    value: impl FnOnce() -> Result<&'v T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mark = |scope: &mut Scope<'_>| {
        let marker = write(scope, handle).ok();
        let found = scope.found.get_mut();
        found.has_shared = true;
        found.unread.insert(marker);
        marker
    };
    let value = || {
        let refuse =
            |error: &Error| _ = scope::with(|it| it.found.get_mut().refusal = Some(error.clone()));
        outside(value).inspect_err(refuse).map_err(ser::Error::custom)
    };
    match marks_shared::<S::Error>().then(|| scope::with(mark)).flatten() {
        Some(Some(marker)) => marker.serialize(serializer),
        Some(None) => Kind::Value.serialize(value()?, serializer),
        None => value()?.serialize(serializer),
    }
}

/// Reads a `Shared`, or its value, which it gives to `share`.
pub(crate) fn deserialize_shared<'de, H: Nested, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    share: impl FnOnce(T) -> Result<H>,
) -> Result<H, D::Error> {
    if !marks_shared::<D::Error>() {
        return share(T::deserialize(deserializer)?).map_err(de::Error::custom);
    }
    let (marker, handle) = match Marked::deserialize(deserializer)? {
        Marked::Handle(marker) => (Some(marker), in_call::<H, _>(|scope| read(scope, marker))),
        Marked::Value(value) => (None, share(value)),
    };
    scope::with(|scope| scope.found.get_mut().unread.remove(&marker));
    handle.map_err(de::Error::custom)
}

/// Whether the value that is being encoded has marked a `Shared`, which its receiver may not expect.
pub(super) fn has_shared() -> bool {
    scope::with(|scope| scope.found.get().is_some_and(|found| found.has_shared)) == Some(true)
}

/// Whether a `Shared` is marked for the format whose error is `E`. In any but ours it is outside the call,
/// even if a `Serialize` of the call's argument uses that format.
fn marks_shared<E>() -> bool {
    typeid::of::<E>() == TypeId::of::<Fault>()
        && scope::with(|scope| scope.marks_shared) == Some(true)
}

fn in_call<H: Nested, T>(work: impl FnOnce(&mut Scope<'_>) -> Result<T>) -> Result<T> {
    let outcome = scope::with(|scope| {
        work(scope).inspect_err(|error| scope.found.get_mut().refusal = Some(error.clone()))
    });
    outcome.unwrap_or_else(|| {
        Err(Error::misuse(format!(
            "a `{}` has serde only in the arguments and the result of an offloaded call",
            H::NAME
        )))
    })
}

fn write<H: Nested>(scope: &mut Scope<'_>, handle: &H) -> Result<Marker> {
    let known = |found: &Found| found.get()?.markers.get(&handle.id()?).copied();
    let marker =
        |kind, index| Marker { kind, index, len: handle.len(), type_hash: type_hash::<H>() };
    let (marker, kept) = match &mut scope.stage {
        // Lending it again would count the first time as another handle.
        Stage::Lending { .. }
            if H::KIND == Kind::Buffer
                && let Some(marker) = known(&scope.found) =>
        {
            return Ok(marker);
        }
        Stage::Lending { access, exclusive, first } => {
            let is_exclusive = exclusive.contains(&ptr::from_ref(handle).addr());
            let Lent { object, access, handle } = handle.lend(*access, is_exclusive)?;
            let found = scope.found.get_mut();
            let next = marker(H::KIND, *first + found.objects.len());
            let marker = *found.markers.entry(object.id()).or_insert(next);
            match found.objects.get(marker.index - *first) {
                Some((known, _)) => check_same_home(&**known, &*object)?,
                None => found.objects.push((object, access)),
            }
            (marker, handle)
        }
        Stage::Returning { lent, residents } => match lent.and_then(known) {
            Some(marker) => (marker, handle.stand_in()),
            None => {
                let index = residents.add(handle.leave()?);
                (marker(Kind::NewResident, index), handle.stand_in())
            }
        },
        // A value that has just been read is written again, to check the names of its fields.
        Stage::Borrowing { .. } | Stage::Receiving { .. } => {
            return known(&scope.found).ok_or_else(malformed);
        }
        Stage::Reverse => return Err(super::stays_in_the_sink()),
    };
    scope.found.get_mut().handles.insert(marker, Box::new(kept));
    Ok(marker)
}

fn read<H: Nested>(scope: &mut Scope<'_>, marker: Marker) -> Result<H> {
    fn kept<H: Nested>(found: &Found, marker: Marker) -> Option<&H> {
        found.get()?.handles.get(&marker)?.downcast_ref()
    }
    let Marker { kind, index, len, .. } = marker;
    if marker.type_hash != type_hash::<H>() {
        let text = format!(
            "a handle is read as a `{}`, and was written as another type",
            type_name::<H>()
        );
        return Err(Error::new(ErrorKind::Encoding, text));
    }
    let handle = match &mut scope.stage {
        Stage::Lending { .. } | Stage::Returning { .. } => {
            return kept(&scope.found, marker).map(H::stand_in).ok_or_else(malformed);
        }
        Stage::Borrowing { table, loans } => {
            match table.get(index).and_then(function::Object::name) {
                Some(name) if kind == H::KIND => Some(H::borrow(Entry {
                    id: name.id,
                    access: name.access,
                    len,
                    index,
                    table,
                    loans,
                })?),
                _ => None,
            }
        }
        Stage::Receiving { residents, .. } if kind == Kind::NewResident => {
            residents.get(index).and_then(H::adopt)
        }
        Stage::Receiving { lent, .. } => lent.and_then(|lent| kept(lent, marker)).map(H::alias),
        Stage::Reverse => None,
    };
    let handle = handle.ok_or_else(malformed)?;
    scope.found.get_mut().markers.extend(handle.id().map(|id| (id, marker)));
    Ok(handle)
}
