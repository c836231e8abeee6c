//! The scope of one value's encoding or decoding. serde passes no context along, so handles find it through
//! a thread-local. That has no destructor, so that those of other thread-locals can make calls.

use std::any::Any;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use offload_sink::function;
use offload_sink::wire::object::{Access, ObjectId};

use super::marker::Marker;
use super::new_residents::NewResidents;
use crate::codec::loan::Loans;
use crate::schedule::object::Object;
use crate::schedule::resident::ResidentValue;
use crate::{Error, Result};

/// Where a value is on its way. `lent` is what an earlier stage found in the same `&mut` argument.
pub(crate) enum Stage<'a> {
    /// The source encodes an argument, which holds the addresses in `exclusive` by `&mut` or by value. Its
    /// first object will have the index `first`.
    Lending { access: Access, exclusive: Range<usize>, first: usize },
    /// A sink decodes one.
    Borrowing { table: &'a mut [function::Object], loans: &'a mut Loans },
    /// A sink encodes a result, or the new value of a `&mut` argument.
    Returning { lent: Option<&'a Found>, residents: &'a mut NewResidents },
    /// The source decodes that.
    Receiving { lent: Option<&'a Found>, residents: &'a [Arc<ResidentValue>] },
    /// Any stage of a reverse call, in which no handle can cross.
    Reverse,
}

/// What one stage has come across in one value.
#[derive(Default)]
pub struct Found(Option<Box<Findings>>);

#[derive(Default)]
pub(super) struct Findings {
    pub(super) markers: BTreeMap<ObjectId, Marker>,
    /// In an encoding, a handle for each marker.
    pub(super) handles: BTreeMap<Marker, Box<dyn Any + Send + Sync>>,
    /// What the call must take, in the order of their indices.
    pub(super) objects: Vec<(Arc<dyn Object>, Access)>,
    pub(super) has_shared: bool,
    /// The `Shared`s that were written, and that no rehearsal has read as such. `None` is any value of one.
    pub(super) unread: BTreeSet<Option<Marker>>,
    /// Why a handle could not cross. User code may replace the error that serde passes on.
    pub(super) refusal: Option<Error>,
}

impl Found {
    pub(super) fn get(&self) -> Option<&Findings> {
        self.0.as_deref()
    }

    pub(super) fn get_mut(&mut self) -> &mut Findings {
        self.0.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn take_objects(&mut self) -> impl Iterator<Item = (Arc<dyn Object>, Access)> {
        self.get_mut().objects.drain(..)
    }

    /// The indices of the objects in the message's table.
    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        self.get().into_iter().flat_map(|found| found.markers.values().map(|marker| marker.index))
    }

    pub(crate) fn has_unread_shared(&self) -> bool {
        self.get().is_some_and(|found| !found.unread.is_empty())
    }
}

pub(crate) struct Scope<'a> {
    pub(super) stage: Stage<'a>,
    /// Whether a `Shared` is written as a marker, and not as its plain value.
    pub(crate) marks_shared: bool,
    pub(crate) found: Found,
}

thread_local! {
    static CURRENT: Cell<Option<NonNull<Scope<'static>>>> = const { Cell::new(None) };
}

/// Makes another scope the current one, until it is dropped.
struct Replaced(Option<NonNull<Scope<'static>>>);

impl Drop for Replaced {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl<'a> Scope<'a> {
    #[inline]
    pub(crate) fn new(stage: Stage<'a>) -> Self {
        let marks_shared = match &stage {
            Stage::Lending { .. } | Stage::Borrowing { .. } => true,
            Stage::Returning { lent, .. } | Stage::Receiving { lent, .. } => lent.is_some(),
            Stage::Reverse => false,
        };
        Self { stage, marks_shared, found: Found::default() }
    }

    /// Encodes or decodes the value.
    #[inline]
    pub(crate) fn enter<T>(&mut self, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        let replaced = Replaced(CURRENT.replace(Some(NonNull::from(&mut *self).cast())));
        let outcome = pass();
        drop(replaced);
        outcome.map_err(|error| self.explain(error))
    }

    #[cold]
    fn explain(&mut self, error: Error) -> Error {
        self.found.get_mut().refusal.take().unwrap_or(error)
    }
}

/// Runs `work` on the current scope, if there is one. Meanwhile there is none.
pub(super) fn with<T>(work: impl FnOnce(&mut Scope<'_>) -> T) -> Option<T> {
    let replaced = Replaced(CURRENT.take());
    // SAFETY: `enter` borrows the scope exclusively for as long as it is current, and it has just been taken
    // out of reach of any other `with`. `work` cannot know its lifetime, so it can store no shorter borrow.
    replaced.0.map(|mut scope| work(unsafe { scope.as_mut() }))
}

/// Runs `work` as if no value of a call were being encoded or decoded.
pub(crate) fn outside<T>(work: impl FnOnce() -> T) -> T {
    let _replaced = Replaced(CURRENT.take());
    work()
}
