//! A request that outlasts its reply, as the arguments of a function that returns an iterator do.

use std::os::fd::OwnedFd;
use std::ptr;
use std::rc::Rc;

use crate::function::{Incoming, Object};
use crate::wire::message::{Failure, Layout, Status, try_copy};
use crate::wire::object::{Access, ObjectName, bytes_in_use};
use crate::wire::stream::{Allocator, Mapping};

/// A copy of a request. The source keeps the claims on its objects until it is told that this is gone.
pub struct Retained {
    caller: Layout,
    misc: Vec<u8>,
    parts: Vec<Vec<u8>>,
    objects: Vec<Object>,
    descriptors: Vec<Option<OwnedFd>>,
    _copies: Rc<Copies>,
}

/// The copies of those buffers whose memory the link takes back with each reply, by their places in the table.
pub struct Copies {
    all: Vec<(usize, Mapping)>,
    are_written: bool,
}

impl Retained {
    /// Copies `request`, which has no returning parts.
    pub fn new(request: &mut Incoming<'_>) -> Result<(Self, Rc<Copies>), Failure> {
        let Incoming { caller, misc, parts, objects, descriptors, .. } = request;
        let names: Vec<_> = objects.iter().filter_map(Object::name).collect();
        let mut copies = Vec::new();
        let keep = |(index, object): (usize, &mut Object)| {
            if !object.is_transient() {
                return Some(object.take());
            }
            let copy = Allocator::default().map(object.memory()?.len().max(1) as u64)?;
            let memory =
                ptr::slice_from_raw_parts_mut(copy.as_ptr().cast(), object.memory()?.len());
            // SAFETY: the request is valid while it is borrowed here, and the copy is new and as long.
            unsafe { copy_in_use(&names, index, object.memory()?, memory) };
            copies.push((index, copy));
            // SAFETY: the copy lives as long as this request, and only this entry has it.
            Some(unsafe { Object::with_memory(object.name()?, memory) })
        };
        let objects = objects.iter_mut().enumerate().map(keep).collect::<Option<_>>();
        let parts = parts.iter().copied().map(try_copy).collect::<Option<_>>();
        let (Some(objects), Some(parts), Some(misc)) = (objects, parts, try_copy(misc)) else {
            let text = "the sink has no memory to keep its arguments for the iterator; send less";
            return Err(Failure::new(Status::Limit, text));
        };
        let descriptors = descriptors.iter_mut().map(Option::take).collect();
        let are_written = copies.iter().any(|&(index, _)| names[index].access != Access::Read);
        let copies = Rc::new(Copies { all: copies, are_written });
        Ok((
            Self { caller: *caller, misc, parts, objects, descriptors, _copies: copies.clone() },
            copies,
        ))
    }

    /// The request again.
    pub fn request(&mut self) -> Incoming<'_> {
        Incoming {
            parts: self.parts.iter().map(Vec::as_slice).collect(),
            objects: &mut self.objects,
            descriptors: &mut self.descriptors,
            ..Incoming::new(self.caller, &self.misc)
        }
    }
}

impl Copies {
    /// Whether any must be written back.
    pub fn are_written(&self) -> bool {
        self.are_written
    }

    /// Gives a later request, which names the same objects, what has been written to the copies.
    pub fn write_back(self, objects: &mut [Object]) {
        let names: Vec<_> = objects.iter().filter_map(Object::name).collect();
        for (index, copy) in self.all {
            let written = objects.get(index).filter(|object| object.id(Access::Write).is_some());
            if let Some(memory) = written.and_then(Object::memory) {
                // SAFETY: owning the copies shows that their request is gone, and this one may write.
                unsafe { copy_in_use(&names, index, copy.as_ptr(), memory) };
            }
        }
    }
}

/// # Safety
/// The bytes in use of the buffer at `index` are valid for reading in `from`, and for writing in `to`.
unsafe fn copy_in_use(names: &[ObjectName], index: usize, from: *mut [u8], to: *mut [u8]) {
    let fits = |used: &std::ops::Range<u64>| used.end <= from.len().min(to.len()) as u64;
    if let Some(used) = bytes_in_use(names, index).filter(fits) {
        let (at, len) = (used.start as usize, (used.end - used.start) as usize);
        // SAFETY: the range lies in both, and the caller promises the rest.
        unsafe { ptr::copy_nonoverlapping(from.cast::<u8>().add(at), to.cast::<u8>().add(at), len) }
    }
}
