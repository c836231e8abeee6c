//! The run function: COI's seven-parameter entry point, with a safe view on either side of it.
//!
//! [`RunFunction::call`] lowers an [`Incoming`] to the seven parameters, and `run` raises them
//! again. The parts of a call are COI's buffers. The return area holds a `ReturnArea`, which has the
//! call's objects, and room for a result of any size.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{mem, ptr, slice};

use crate::process::panics;
use crate::wire::message::{Failure, Layout, MISC_LIMIT, Message, Status};
use crate::wire::object::{Access, ObjectId, ObjectName};

/// The C type of a COI run function.
pub type CoiFunction = unsafe extern "C" fn(
    buffer_count: u32,
    buffers: *mut *mut c_void,
    buffer_lengths: *mut u64,
    misc: *mut c_void,
    misc_len: u16,
    return_area: *mut c_void,
    return_len: u16,
);

/// The safe body of a run function. Its type must be zero-sized: a `fn` item or a bare closure.
pub trait Serve: Fn(Incoming<'_>, &mut Message<'static>) -> Result<(), Failure> + Copy {}

impl<F: Fn(Incoming<'_>, &mut Message<'static>) -> Result<(), Failure> + Copy> Serve for F {}

/// An object of a request.
pub struct Object {
    /// Its name, which is quicker to copy in this form.
    words: [u64; ObjectName::WORDS],
    /// A buffer's bytes, until they are taken.
    memory: Memory,
}

#[derive(Clone, Copy)]
enum Memory {
    None,
    /// It stays where it is until the source has the sink forget the buffer.
    Lasting(*mut [u8]),
    /// The link takes it back with the reply.
    Transient(*mut [u8]),
}

// SAFETY: a buffer's bytes belong to no thread.
unsafe impl Send for Object {}

impl Object {
    /// One that is not a buffer.
    #[inline]
    pub(crate) fn new(name: ObjectName) -> Self {
        Self { words: name.to_words(), memory: Memory::None }
    }

    /// # Safety
    /// While this lives, the [bytes in use](crate::wire::object::bytes_in_use) of `memory` are valid, and
    /// nothing else uses them in a way that its access forbids. That holds past the reply if the source
    /// keeps its claim, as it does for a [retained](crate::retained) request.
    #[inline]
    pub(crate) unsafe fn with_memory(name: ObjectName, memory: *mut [u8]) -> Self {
        Self { words: name.to_words(), memory: Memory::Lasting(memory) }
    }

    /// # Safety
    /// As for [`with_memory`](Self::with_memory), but only until the reply.
    pub(crate) unsafe fn with_transient_memory(name: ObjectName, memory: *mut [u8]) -> Self {
        Self { words: name.to_words(), memory: Memory::Transient(memory) }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.memory, Memory::Transient(_))
    }

    /// All of a buffer's bytes, unless they have been taken.
    #[inline]
    pub(crate) fn memory(&self) -> Option<*mut [u8]> {
        match self.memory {
            Memory::None => None,
            Memory::Lasting(bytes) | Memory::Transient(bytes) => Some(bytes),
        }
    }

    /// Leaves an entry that names nothing.
    pub fn erase(&mut self) {
        *self = Self { words: [0; ObjectName::WORDS], memory: Memory::None };
    }

    /// Another entry, which has its memory from now on.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        Self { words: self.words, memory: mem::replace(&mut self.memory, Memory::None) }
    }

    /// Which object it is, and what the call does with it.
    #[inline]
    pub fn name(&self) -> Option<ObjectName> {
        ObjectName::from_words(self.words)
    }

    /// Which object it is, if the source sent it for this access.
    #[inline]
    pub fn id(&self, access: Access) -> Option<ObjectId> {
        self.name().filter(|name| name.access == access).map(|name| name.id)
    }

    /// The bytes in use of the buffer at `index` in `table`, once. They are valid for as long as its
    /// entry lives, for the access in its name.
    #[inline]
    pub fn take_memory(table: &mut [Self], index: usize) -> Option<*mut [u8]> {
        let whole = table.get_mut(index)?.take().memory()?;
        let Some(ObjectId::Range { at, len }) =
            table.get(index + 1).and_then(Self::name).map(|it| it.id)
        else {
            return Some(whole);
        };
        let part = ptr::slice_from_raw_parts_mut(
            whole.cast::<u8>().wrapping_add(at as usize),
            len as usize,
        );
        (at.checked_add(len)? <= whole.len() as u64).then_some(part)
    }
}

/// A use of buffers. The source orders these, and this repeats that order within the sink, where
/// ThreadSanitizer can see it.
pub(crate) struct BufferFence(());

static FENCES: AtomicU8 = AtomicU8::new(0);

impl BufferFence {
    pub(crate) fn enter() -> Self {
        FENCES.load(Acquire);
        Self(())
    }

    #[inline]
    fn around(objects: &[Object]) -> Option<Self> {
        objects.iter().any(|object| object.memory().is_some()).then(Self::enter)
    }
}

impl Drop for BufferFence {
    fn drop(&mut self) {
        FENCES.fetch_add(1, Release);
    }
}

/// A request, as the callee sees it.
pub struct Incoming<'a> {
    /// The caller's layout.
    pub caller: Layout,
    /// The encoded arguments.
    pub misc: &'a [u8],
    /// The parts that only travel here.
    pub parts: Vec<&'a [u8]>,
    /// The parts that go back to the caller, as the function leaves them, if it succeeds.
    pub returning: Vec<&'a mut [u8]>,
    /// The objects that the call names. One that is only read may repeat.
    pub objects: &'a mut [Object],
    /// The open files that came with it, until they are taken.
    pub descriptors: &'a mut [Option<OwnedFd>],
}

impl<'a> Incoming<'a> {
    /// A request of misc data alone.
    #[inline]
    pub fn new(caller: Layout, misc: &'a [u8]) -> Self {
        let (parts, returning) = (Vec::new(), Vec::new());
        Self { caller, misc, parts, returning, objects: &mut [], descriptors: &mut [] }
    }
}

/// What one of the COI buffers of a call stands for.
#[derive(Clone, Copy)]
enum Role {
    Misc,
    Part,
    Returning,
}

/// What a call has beside its misc data.
struct Table<'a> {
    roles: &'a [Role],
    objects: &'a mut [Object],
    /// Each also counts as a part.
    descriptors: &'a mut [Option<OwnedFd>],
}

/// What the return area holds.
struct ReturnArea<'a> {
    caller: Layout,
    /// One word, since most calls have none, and wider copies of fresh writes stall the CPU.
    table: Option<&'a mut Table<'a>>,
    reply: &'a mut Message<'static>,
    status: Status,
}

/// A run function that was made from a [`Serve`].
#[derive(Clone, Copy, Debug)]
pub struct RunFunction(CoiFunction);

impl RunFunction {
    /// The run function whose body is `F`.
    ///
    /// # Safety
    /// It is sound to make a value of the zero-sized type `F` out of nothing.
    pub(crate) const unsafe fn of<F: Serve>() -> Self {
        const { assert!(size_of::<F>() == 0, "the body of a run function must capture nothing") };
        Self(run::<F>)
    }

    /// Runs the function, and leaves its result or its failure in `reply`, which must be empty.
    #[inline(always)]
    pub fn call(self, request: Incoming<'_>, reply: &mut Message<'static>) -> Status {
        let Incoming { caller, misc, parts, returning, objects, descriptors } = request;
        if misc.len() > MISC_LIMIT || parts.len() + returning.len() > 0 {
            let request = Incoming { caller, misc, parts, returning, objects, descriptors };
            return self.call_with_buffers(request, reply);
        }
        let _fence = BufferFence::around(objects);
        let mut table = Table { roles: &[], objects, descriptors: &mut [] };
        let table = (!table.objects.is_empty()).then_some(&mut table);
        let mut area = ReturnArea { caller, table, reply, status: Status::Done };
        // SAFETY: there are no roles, and the misc data is within the limit.
        unsafe { self.enter(&mut area, misc, &mut [], &mut []) }
    }

    #[inline(never)]
    fn call_with_buffers(self, request: Incoming<'_>, reply: &mut Message<'static>) -> Status {
        let Incoming { caller, mut misc, parts, returning, objects, descriptors } = request;
        let _fence = BufferFence::around(objects);
        let (mut roles, mut pointers, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        let mut push = |role, bytes: *const [u8]| {
            roles.push(role);
            pointers.push(bytes.cast::<c_void>().cast_mut());
            lengths.push(bytes.len() as u64);
        };
        if misc.len() > MISC_LIMIT {
            push(Role::Misc, misc);
            misc = &[];
        }
        parts.into_iter().for_each(|bytes| push(Role::Part, bytes));
        returning.into_iter().for_each(|bytes| push(Role::Returning, ptr::from_mut(bytes)));
        let table = Some(&mut Table { roles: &roles, objects, descriptors });
        let mut area = ReturnArea { caller, table, reply, status: Status::Done };
        // SAFETY: each role has its entries, which come from slices that are borrowed as it says.
        unsafe { self.enter(&mut area, misc, &mut pointers, &mut lengths) }
    }

    /// # Safety
    /// `misc` is within [`MISC_LIMIT`], and the arrays are what [`raise`] needs for the area's roles.
    #[inline(always)]
    unsafe fn enter(
        self,
        area: &mut ReturnArea<'_>,
        misc: &[u8],
        pointers: &mut [*mut c_void],
        lengths: &mut [u64],
    ) -> Status {
        // SAFETY: the function is an instance of `run`, and these are the arguments that it needs.
        unsafe {
            (self.0)(
                pointers.len() as u32,
                pointers.as_mut_ptr(),
                lengths.as_mut_ptr(),
                misc.as_ptr().cast_mut().cast(),
                misc.len() as u16,
                ptr::from_mut(area).cast(),
                size_of::<ReturnArea>() as u16,
            );
        }
        area.status
    }
}

/// # Safety
/// The arguments come from [`RunFunction::call`], and `F` from [`RunFunction::of`].
unsafe extern "C" fn run<F: Serve>(
    _buffer_count: u32,
    buffers: *mut *mut c_void,
    buffer_lengths: *mut u64,
    misc: *mut c_void,
    misc_len: u16,
    return_area: *mut c_void,
    _return_len: u16,
) {
    // SAFETY: the caller's promise.
    unsafe { run_any(serve::<F>, (buffers, buffer_lengths), (misc, misc_len), return_area) }
}

/// # Safety
/// `F` comes from [`RunFunction::of`].
#[inline(always)]
unsafe fn serve<F: Serve>(
    request: Incoming<'_>,
    reply: &mut Message<'static>,
) -> Result<(), Failure> {
    // SAFETY: `of` was promised that `F` can be made out of nothing.
    let body: F = const { unsafe { mem::zeroed() } };
    body(request, reply)
}

/// Not generic, so that a debug build has one copy for all functions.
///
/// # Safety
/// `serve` is safe to call, and the other arguments come from [`RunFunction::call`].
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn run_any(
    serve: unsafe fn(Incoming<'_>, &mut Message<'static>) -> Result<(), Failure>,
    (buffers, buffer_lengths): (*mut *mut c_void, *mut u64),
    (misc, misc_len): (*mut c_void, u16),
    return_area: *mut c_void,
) {
    // SAFETY: `call` passes a `ReturnArea` and a slice that it borrows until this returns.
    let (area, misc) = unsafe {
        (
            &mut *return_area.cast::<ReturnArea>(),
            slice::from_raw_parts(misc.cast::<u8>(), misc_len.into()),
        )
    };
    let mut request = Incoming::new(area.caller, misc);
    if let Some(Table { roles, objects, descriptors }) = &mut area.table {
        request.objects = objects;
        if !roles.is_empty() {
            request.descriptors = descriptors;
            // SAFETY: `call` made both arrays, with one entry for each role.
            request = unsafe { raise(request, roles, buffers, buffer_lengths) };
        }
    }
    // SAFETY: the caller's promise.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe { serve(request, area.reply) }));
    if let Err(failure) = outcome.unwrap_or_else(|payload| Err(panics::failure(payload))) {
        area.status = fail(area.reply, &failure);
    }
}

/// # Safety
/// For each role, the arrays describe a slice that lives as long as `request`, and that is borrowed
/// exclusively where the role writes.
unsafe fn raise<'a>(
    mut request: Incoming<'a>,
    roles: &[Role],
    pointers: *const *mut c_void,
    lengths: *const u64,
) -> Incoming<'a> {
    for (index, role) in roles.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            let (start, len) = (pointers.add(index).read(), lengths.add(index).read());
            let bytes = ptr::slice_from_raw_parts_mut(start.cast::<u8>(), len as usize);
            match role {
                Role::Misc => request.misc = &*bytes,
                Role::Part => request.parts.push(&*bytes),
                Role::Returning => request.returning.push(&mut *bytes),
            }
        }
    }
    request
}

/// Replaces whatever `reply` holds by the failure's text, and returns its status.
#[cold]
pub fn fail(reply: &mut Message<'static>, failure: &Failure) -> Status {
    reply.clear();
    reply.misc.extend_from_slice(failure.text.as_bytes());
    failure.status
}
