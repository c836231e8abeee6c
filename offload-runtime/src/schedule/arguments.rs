//! A call as the scheduler takes it: its encoded arguments, and how it is to be made.
//!
//! It is one pointer wide, and a thread reuses the allocation behind it. A larger value would be
//! copied from frame to frame just after it was written, and such a copy stalls the CPU for longer
//! than the rest of a small call takes. If the call has to wait, that same allocation is its job.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part, try_copy};
use offload_sink::wire::object::{Access, ObjectName};
use offload_sink::wire::scratch::LARGEST_KEPT;

use super::automatic::{Automatic, DEFAULT};
use super::call::{Blocker, Job};
use super::event::Event;
use super::generator::Tenure;
use super::hold::Hold;
use super::locality::Locality;
use super::name::Name;
use super::object::{self, Object, Table};
use super::outgoing::{Blocking, Outgoing};
use super::place::{Destination, Target};
use super::process::Share;
use super::sink::Sink;
use super::{descriptors, route};
use crate::link::PartWriter;
use crate::{Error, ErrorKind, Result, trace};

/// A job keeps this much spare room for misc data. The thread's vector may have far more, and a million
/// calls may wait.
const SPARE_MISC: usize = 64;

/// Room for so many events and objects is kept from one call to the next.
const KEPT_ROOM: usize = 64;

thread_local! {
    static SPARE: Cell<Option<Box<Fields<'static>>>> = const { Cell::new(None) };
    /// A thread whose calls keep their jobs needs one more, to leave in their stead.
    static SECOND_SPARE: Cell<Option<Box<Fields<'static>>>> = const { Cell::new(None) };
}

/// The arguments of one call. They borrow its large shared slices for `'args`.
pub struct Arguments<'args>(ManuallyDrop<Box<Fields<'args>>>);

pub struct Fields<'args> {
    pub(super) outgoing: Outgoing<'args>,
    /// What the objects of the message's table stand for.
    pub(crate) objects: Table,
    /// Why the call cannot be made. It is reported when the call is run.
    pub(crate) failure: Option<Error>,
    pub(crate) place: Option<Target>,
    /// Where it goes if nothing names a place.
    pub(crate) automatic: &'static Automatic,
    pub(super) options: Options,
    /// Whether any of them may have been set, which is quicker to check.
    has_options: bool,
    pub(crate) after: Vec<Event>,
    /// For a function of a C library: its name, and the only process that has it.
    pub(crate) foreign: Option<(Name, Arc<Hold>)>,
    /// For a call that is not on its thread's pipeline, such as an `async fn`: its part in how busy its own is.
    pub(super) share: Option<Share>,
    /// For a function that returns an iterator: what takes over its objects when it has returned.
    pub(super) tenure: Option<Arc<Tenure>>,
}

/// The settings that few calls have.
#[derive(Default)]
pub(crate) struct Options {
    /// Gives the place that the function's attribute names, which may have to be started for that.
    pub(crate) declared_place: Option<fn() -> Destination>,
    pub(crate) retries: u32,
    pub(crate) kill_on_drop: bool,
    /// Whether it is to leave its thread's pipeline for one of its own.
    pub(crate) wants_own_pipeline: bool,
}

impl Options {
    /// Whether the call needs a slot from the start.
    #[inline]
    pub(super) fn need_slot(&self) -> bool {
        (self.retries > 0) | self.kill_on_drop | self.wants_own_pipeline
    }
}

impl<'args> Arguments<'args> {
    /// Starts a call to `function`, which is `None` if it is not registered.
    #[inline]
    pub(crate) fn new(function: Option<FunctionId>) -> Self {
        let mut fields = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Fields::another);
        match function {
            Some(function) => fields.function = function,
            None => fields.refuse_unregistered(),
        }
        Self(ManuallyDrop::new(fields))
    }

    /// Copies all that the call borrows, so that it can wait.
    pub(super) fn copy_borrowed(&mut self, returning: &[&[u8]]) -> Result<()> {
        let no_memory = |bytes: &[u8]| {
            let len = bytes.len();
            let text = format!(
                "there is no memory to keep {len} bytes of its arguments while it waits; \
                 send less, or use a `Buffer`"
            );
            Error::new(ErrorKind::Limit, text)
        };
        let copy = |bytes: &[u8]| try_copy(bytes).ok_or_else(|| no_memory(bytes));
        self.record = trace::if_wanted(|| self.name().text());
        for part in returning {
            self.returning.push(copy(part)?);
        }
        let Message { misc, parts, .. } = &mut self.message;
        for part in parts {
            if let Part::Borrowed(bytes) = part {
                *part = PartWriter::copy_of(bytes).ok_or_else(|| no_memory(bytes))?;
            }
        }
        if misc.capacity() > 2 * misc.len() + SPARE_MISC {
            *misc = copy(misc)?.into();
        }
        Ok(())
    }

    /// The call's job, once its borrowed parts have been copied or sent.
    pub(super) fn into_job(self) -> Box<dyn Job> {
        // SAFETY: the box is not used again.
        end_borrows(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) })
    }
}

impl Arguments<'_> {
    /// Like [`into_job`](Self::into_job), and leaves these arguments empty.
    pub(super) fn take_job(&mut self) -> Box<dyn Job> {
        mem::replace(self, Self::new(Some(Fields::UNREGISTERED))).into_job()
    }
}

/// Drops the parts that still borrow.
#[inline]
fn end_borrows(mut fields: Box<Fields<'_>>) -> Box<Fields<'static>> {
    if !fields.message.parts.is_empty() {
        fields.message.parts.retain(|part| !matches!(part, Part::Borrowed(_)));
    }
    // SAFETY: only parts borrow, and none that does is left.
    unsafe { mem::transmute::<Box<Fields<'_>>, Box<Fields<'static>>>(fields) }
}

impl Fields<'_> {
    const UNREGISTERED: FunctionId = FunctionId::at(u32::MAX);

    #[inline(never)]
    fn another() -> Box<Self> {
        SECOND_SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Fields::empty)
    }

    #[cold]
    fn empty() -> Box<Self> {
        Box::new(Self {
            outgoing: Outgoing::new(Self::UNREGISTERED, Message::default()),
            objects: Table::default(),
            failure: None,
            place: None,
            automatic: &DEFAULT,
            options: Options::default(),
            has_options: false,
            after: Vec::new(),
            foreign: None,
            share: None,
            tenure: None,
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
        self.foreign.as_ref().map_or(Name::function(self.function), |&(name, _)| name)
    }

    /// Adds `object` to the message's table, and returns its index there.
    #[inline(always)]
    pub(crate) fn attach(&mut self, object: Arc<dyn Object>, access: Access) -> usize {
        let (names, id, range) = (&mut self.outgoing.message.objects, object.id(), object.range());
        let index = names.len();
        names.push(ObjectName { id, access });
        if let Some(id) = range {
            names.push(ObjectName { id, access });
        }
        if let Some(maker) = object.maker() {
            self.after.push(maker);
        }
        self.objects.push(object, access);
        index
    }

    /// Likewise for one that lies inside a value, where no borrow vouches for its access.
    pub(crate) fn attach_nested(&mut self, object: Arc<dyn Object>, access: Access) {
        self.objects.has_nested = true;
        self.attach(object, access);
    }

    /// Fails the call if it would write something that it also uses under another name.
    #[inline]
    pub(crate) fn refuse_aliases(&mut self) {
        if self.objects.has_nested
            && self.objects.home().is_ok()
            && object::has_alias(&self.message.objects)
        {
            self.fail(Error::misuse(
                "its arguments hold one `Buffer` or `Resident` twice, and may write it; \
                 pass it once, or only behind `&`",
            ));
        }
    }

    /// Makes the call fail, with the first error that is given.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// The place that its function's attribute names, unless this thread overrides that.
    #[inline(always)]
    pub(super) fn declared_place(&self) -> Option<Target> {
        let declared = self.options.declared_place.filter(|_| !route::overrides_attributes())?;
        Some(declared().0)
    }

    #[inline]
    pub(crate) fn options_mut(&mut self) -> &mut Options {
        self.has_options = true;
        &mut self.options
    }

    pub(crate) fn has_stand_ins(&self) -> bool {
        self.is_exclusive
    }

    /// Whether it has nothing but misc data, and no setting but its place.
    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.objects.is_empty()
            & self.after.is_empty()
            & self.failure.is_none()
            & self.foreign.is_none()
            & !self.has_options
    }

    /// Whether it must start when it is sent: to count its time, not to sit on its claims, or so that its
    /// sink need not be asked whether it has.
    #[inline]
    pub(super) fn goes_alone(&self) -> bool {
        self.kill_after.is_some() | self.objects.is_ordered() | self.options.need_slot()
    }

    /// Whether it holds anything that must last until it has ended.
    #[inline]
    pub(super) fn outlasts_sending(&self) -> bool {
        !self.objects.is_empty() | self.share.is_some()
    }

    /// Passes its settings, which are now final, on to the iterator that it is to return.
    #[inline]
    pub(super) fn seal(&self) {
        self.tenure.as_ref().inspect(|tenure| tenure.set_limit(self.kill_after));
    }

    /// Gives up its claims and grants, or hands them on, now that it has ended.
    #[inline]
    pub(super) fn release(&mut self, failure: Option<&Error>) {
        match self.tenure.take() {
            None => self.objects.release(failure),
            Some(tenure) => tenure.take_over(&mut self.objects, failure),
        }
    }

    /// Lets go of all that a call no longer needs once it has been sent.
    #[inline(always)]
    fn shed(&mut self) {
        // Dropping even nothing is a function call.
        if self.place.is_some() {
            self.place = None;
        }
        if self.record.is_some() | !self.message.parts.is_empty() | !self.returning.is_empty() {
            (self.record, self.returning) = (None, Vec::new());
            self.message.parts.clear();
        }
        clear_and_bound(&mut self.after);
        clear_and_bound(&mut self.message.objects);
    }

    #[inline(never)]
    fn clear(&mut self) {
        self.shed();
        self.objects.clear();
        (self.options, self.has_options) = Default::default();
        (self.is_exclusive, self.encoder) = (false, None);
        if self.failure.is_some()
            | self.foreign.is_some()
            | self.share.is_some()
            | self.tenure.is_some()
        {
            (self.failure, self.foreign, self.share, self.tenure) = Default::default();
        }
    }
}

#[inline(always)]
fn clear_and_bound<T>(items: &mut Vec<T>) {
    if items.capacity() > KEPT_ROOM {
        *items = Vec::new();
    } else if !items.is_empty() {
        items.clear();
    }
}

impl Job for Fields<'static> {
    fn outgoing(&mut self) -> &mut Outgoing<'static> {
        &mut self.outgoing
    }

    fn stage(&mut self, sink: &Arc<Sink>, blocking: Blocking) -> Result<bool> {
        if self.objects.is_empty() { Ok(true) } else { self.objects.stage(sink, blocking) }
    }

    fn hold_up(&self, blocker: &Blocker) {
        self.objects.hold_up(blocker);
    }

    fn locality(&self) -> Locality {
        self.objects.locality()
    }

    fn size_of_objects(&self) -> usize {
        self.objects.size_since(0)
    }

    fn takes_descriptor(&self) -> bool {
        descriptors::are_required(&self.objects)
    }

    fn after_sending(mut self: Box<Self>) -> Option<Box<dyn Job>> {
        if !self.outlasts_sending() {
            self.clear();
            recycle(self);
            return None;
        }
        self.shed();
        if self.message.misc.capacity() > SPARE_MISC {
            self.message.misc = Vec::new().into();
        }
        Some(self)
    }

    fn finish(mut self: Box<Self>, failure: Option<&Error>) {
        self.after.iter().for_each(Event::lose_dependent);
        self.release(failure);
        self.clear();
        recycle(self);
    }
}

impl<'args> Deref for Fields<'args> {
    type Target = Outgoing<'args>;

    #[inline]
    fn deref(&self) -> &Outgoing<'args> {
        &self.outgoing
    }
}

impl<'args> DerefMut for Fields<'args> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Outgoing<'args> {
        &mut self.outgoing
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
        discard(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

fn discard(mut fields: Box<Fields<'_>>) {
    let Message { parts, objects, .. } = &fields.message;
    if !(fields.is_bare() & fields.place.is_none() & parts.is_empty() & objects.is_empty()) {
        fields.clear();
    }
    recycle(end_borrows(fields));
}

/// Keeps fields that have been cleared for this thread's next call.
#[inline(always)]
fn recycle(mut fields: Box<Fields<'static>>) {
    (fields.kill_after, fields.automatic) = (None, &DEFAULT);
    fields.message.misc.clear();
    if fields.message.misc.capacity() <= LARGEST_KEPT {
        let mut fields = Some(fields);
        let _ = SPARE.try_with(|spare| fields = spare.replace(fields.take()));
        if let Some(replaced) = fields {
            keep_second(replaced);
        }
    }
}

#[inline(never)]
fn keep_second(fields: Box<Fields<'static>>) {
    if fields.message.misc.capacity() <= SPARE_MISC {
        let _ = SECOND_SPARE.try_with(|spare| spare.set(Some(fields)));
    }
}
