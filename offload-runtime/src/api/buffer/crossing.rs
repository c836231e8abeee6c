//! How a buffer crosses: as a parameter, and inside one.

use bytemuck::Pod;
use offload_sink::function::{Incoming, Object};
use offload_sink::pipeline::{ThisLane, current_call};
use offload_sink::wire::object::{Access, ObjectId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Buffer;
use super::memory::{Backing, Memory, Origin};
use crate::codec::nested::{self, Entry, Kind, Lent, Nested};
use crate::codec::number::Number;
use crate::codec::{
    Arguments, Handle, NoEncoding, Pick, Probe, WriteHandle, loan, malformed, put_object,
    take_object,
};
use crate::schedule::object::Object as _;
use crate::{Error, ErrorKind, Result};

impl<T: Pod> Buffer<T> {
    /// `bytes`, if they are `len` elements.
    #[inline(always)]
    fn fitting(bytes: Option<*mut [u8]>, len: usize) -> Result<*mut [u8]> {
        let fits = |bytes: &*mut [u8]| {
            Some(bytes.len()) == len.checked_mul(size_of::<T>())
                && (bytes.is_empty() || bytes.cast::<T>().is_aligned())
        };
        let unlike =
            || Error::new(ErrorKind::Encoding, "a buffer's elements have another size in the sink");
        bytes.filter(fits).ok_or_else(unlike)
    }
}

impl<T: Pod> Handle for Buffer<T> {
    type Receipt = Origin;

    #[inline]
    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()> {
        put_object(self.memory.region()?, access, arguments);
        self.len.put(&mut arguments.message.misc);
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, Self::Receipt)> {
        let (index, _) = take_object(access, request)?;
        let len = usize::take(&mut request.misc)?;
        let bytes = Self::fitting(Object::take_memory(request.objects, index), len)?;
        let lane = ThisLane::with(|lane| lane.number).ok_or_else(malformed)?;
        let parameter = Origin::Parameter { lane, call: current_call(), index: index as u16 };
        // SAFETY: the request gives the bytes once, and `give_back` ends the sink if they could outlive it.
        let memory = unsafe { Memory::lent(bytes, access == Access::Write, parameter, None) };
        Ok((Self::new(memory, len), parameter))
    }

    /// If every parameter holds a parameter of the same call, no handle on their bytes is anywhere else.
    #[inline(always)]
    fn give_back(self, parameter: Self::Receipt) -> Result<()> {
        match self.memory.backing {
            _ if self.memory.has_lent_a_part() => loan::escaped(),
            Backing::Lent(_, found) if found == parameter => Ok(()),
            Backing::Lent(_, found) if found.call() == parameter.call() => Err(Error::misuse(
                "it swapped two `Buffer`s; swap them in the caller, or swap their contents",
            )),
            _ => loan::escaped(),
        }
    }
}

impl<T: Pod> WriteHandle for Buffer<T> {
    #[inline]
    fn attach_mut(&mut self, arguments: &mut Arguments<'_>) -> Result<()> {
        put_object(self.memory.region_mut()?.clone(), Access::Write, arguments);
        self.len.put(&mut arguments.message.misc);
        Ok(())
    }
}

/// A bare buffer that is moved or returned can only be a mistake, so its serde is not picked for that.
impl<T: Pod> Probe<Buffer<T>, 1> {
    pub fn offload_value(&self) -> Pick<Buffer<T>, NoEncoding> {
        Pick::REFUSED
    }

    pub fn offload_result(&self) -> Pick<Buffer<T>, NoEncoding> {
        Pick::REFUSED
    }
}

/// Works only in the arguments of a call to a sink.
impl<T: Pod> Serialize for Buffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        nested::serialize(self, serializer)
    }
}

/// Works only in the arguments of a call to a sink.
impl<'de, T: Pod> Deserialize<'de> for Buffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        nested::deserialize(deserializer)
    }
}

impl<T: Pod> Nested for Buffer<T> {
    const KIND: Kind = Kind::Buffer;
    const NAME: &str = "Buffer";

    fn id(&self) -> Option<ObjectId> {
        match &self.memory.backing {
            Backing::Whole(owner) => Some(owner.region().id()),
            Backing::Lent(_, Origin::Nested(id)) if !self.memory.has_ended() => {
                Some(ObjectId::Buffer { id: *id, len: (self.len * size_of::<T>()) as u64 })
            }
            _ => None,
        }
    }

    fn len(&self) -> usize {
        self.len
    }

    fn lend(&self, access: Access, is_exclusive: bool) -> Result<Lent<Self>> {
        self.memory.region()?;
        let Backing::Whole(owner) = &self.memory.backing else {
            return Err(Error::misuse(
                "a part of a `Buffer` cannot lie inside a value; give it a parameter of its own",
            ));
        };
        let access = if access == Access::Read { access } else { Access::Write };
        let (object, owner) = owner.lend(access, is_exclusive)?;
        Ok(Lent { object, access, handle: Self::new(Memory::whole(owner), self.len) })
    }

    fn borrow(Entry { id, access, len, index, table, loans }: Entry<'_>) -> Result<Self> {
        let ObjectId::Buffer { id, .. } = id else { return Err(malformed()) };
        let (bytes, loan) = loans.lend(table, index)?;
        let bytes = Self::fitting(Some(bytes), len)?;
        // SAFETY: `loans` lends writable bytes to one handle at a time, and ends before the request does.
        let memory =
            unsafe { Memory::lent(bytes, access == Access::Write, Origin::Nested(id), Some(loan)) };
        Ok(Self::new(memory, len))
    }

    fn alias(&self) -> Self {
        match &self.memory.backing {
            Backing::Whole(owner) => Self::new(Memory::whole(owner.alias()), self.len),
            _ => self.stand_in(),
        }
    }

    fn stand_in(&self) -> Self {
        let text = "this `Buffer` stands in for one while its `Deserialize` is tried out, and has no contents";
        Self::new(Memory::refused(Error::misuse(text)), self.len)
    }
}
