//! Handles inside serde values: `UserEvent`s in arguments, and `Resident`s in results. Each is written as
//! its index in the message's table.
//!
//! serde passes no context along, so their `Serialize` and `Deserialize` reach that table through this
//! thread's state. It has no destructor, so that those of other thread-locals can make calls.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use offload_sink::function::Object;
use offload_sink::pipeline::current_call;
use offload_sink::wire::message::Message;
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use crate::schedule::arguments::Arguments;
use crate::schedule::resident::ResidentValue;
use crate::schedule::user_event::Trigger;
use crate::sink_side::residents;
use crate::{Error, Result};

pub(crate) const ONLY_FROM_THE_SOURCE: &str =
    "only the arguments of a call to a sink can hold a `UserEvent`";
pub(crate) const ONLY_FROM_A_SINK: &str =
    "only the result of a call to a sink can hold a `Resident`";

/// A handle that is being sent.
#[derive(Clone)]
pub(crate) enum Departure {
    UserEvent(Arc<Trigger>),
    Resident(Rc<dyn Any>),
}

/// A handle that is being received.
#[derive(Clone)]
pub(crate) enum Arrival {
    UserEvent(u64),
    Resident(Arc<ResidentValue>),
}

type Table = Vec<Option<Arrival>>;

/// What one encoding has come across.
#[derive(Default)]
struct Found {
    handles: Vec<Departure>,
    /// Their positions, by address. The codec may serialize a value more than once.
    positions: HashMap<*const (), usize>,
    /// Set by a handle where none may be.
    misuse: Option<&'static str>,
}

thread_local! {
    /// During an encoding, the index that its first handle gets.
    static FIRST: Cell<Option<usize>> = const { Cell::new(None) };
    static FOUND: ManuallyDrop<Cell<Option<Box<Found>>>> = const { ManuallyDrop::new(Cell::new(None)) };
    /// The tables of the messages that are being decoded, innermost last.
    static ARRIVALS: ManuallyDrop<Cell<Vec<Table>>> =
        const { ManuallyDrop::new(Cell::new(Vec::new())) };
}

/// Whether this thread is encoding a call or a reply.
pub(crate) fn is_encoding() -> bool {
    FIRST.get().is_some()
}

/// Runs `change` with the first index and the findings, if something is being encoded.
fn with_found<T>(change: impl FnOnce(usize, &mut Found) -> T) -> Option<T> {
    let first = FIRST.get()?;
    let mut found = FOUND.with(|found| found.take()).unwrap_or_default();
    let result = change(first, &mut found);
    FOUND.with(|cell| cell.set(Some(found)));
    Some(result)
}

/// Adds a handle to what is being encoded, if anything is, and returns its index.
pub(crate) fn depart(handle: Departure) -> Option<u64> {
    let address = match &handle {
        Departure::UserEvent(trigger) => Arc::as_ptr(trigger).cast(),
        Departure::Resident(value) => Rc::as_ptr(value).cast(),
    };
    with_found(|first, Found { handles, positions, .. }| {
        let position = positions.entry(address).or_insert_with(|| {
            handles.push(handle);
            handles.len() - 1
        });
        (first + *position) as u64
    })
}

/// The handle that got `index`, for the codec's check that a value will arrive equal.
pub(crate) fn departure(index: u64) -> Option<Departure> {
    let index = usize::try_from(index).ok()?;
    with_found(|first, found| found.handles.get(index.checked_sub(first)?).cloned())?
}

/// Makes the failure of what is being encoded a `Misuse`, and returns its text.
pub(crate) fn refuse(text: &'static str) -> &'static str {
    with_found(|_, found| _ = found.misuse.get_or_insert(text));
    text
}

/// One encoding. It holds the state of the one around it, if there is any.
struct Scope(Option<usize>, ManuallyDrop<Option<Box<Found>>>);

impl Scope {
    #[inline(always)]
    fn enter(first: usize) -> Self {
        Self(FIRST.replace(Some(first)), ManuallyDrop::new(FOUND.with(|found| found.take())))
    }

    #[inline(always)]
    fn leave(self) -> Option<Box<Found>> {
        FOUND.with(|found| found.take())
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        FIRST.set(self.0);
        // Only a panic leaves anything.
        if let Some(left) = FOUND.with(|found| found.replace(self.1.take())) {
            discard(left);
        }
    }
}

#[cold]
fn discard(_: Box<Found>) {}

/// Encodes an argument, and attaches the `UserEvent`s in it.
#[inline]
pub(super) fn in_argument<'a>(
    arguments: &mut Arguments<'a>,
    encode: impl FnOnce(&mut Arguments<'a>) -> Result<()>,
) -> Result<()> {
    let scope = Scope::enter(arguments.message.objects.len());
    let encoded = encode(arguments);
    match scope.leave() {
        None => encoded,
        Some(found) => attach_events(arguments, *found).and(encoded),
    }
}

#[inline(never)]
fn attach_events(arguments: &mut Arguments<'_>, found: Found) -> Result<()> {
    found.misuse.map_or(Ok(()), |text| Err(Error::misuse(text)))?;
    found.handles.into_iter().try_for_each(|handle| match handle {
        Departure::UserEvent(trigger) => Ok(_ = arguments.attach(trigger, Access::Read)),
        Departure::Resident(_) => Err(Error::misuse(ONLY_FROM_A_SINK)),
    })
}

/// Encodes a reply, and keeps and attaches the `Resident`s in it.
#[inline]
pub(super) fn in_reply(
    reply: &mut Message<'static>,
    encode: impl FnOnce(&mut Message<'static>) -> Result<()>,
) -> Result<()> {
    let scope = Scope::enter(0);
    let encoded = encode(reply);
    match scope.leave() {
        None => encoded,
        Some(found) => keep_residents(reply, *found, encoded),
    }
}

#[inline(never)]
fn keep_residents(reply: &mut Message<'_>, found: Found, encoded: Result<()>) -> Result<()> {
    found.misuse.map_or(Ok(()), |text| Err(Error::misuse(text)))?;
    let resident = |handle| match handle {
        Departure::Resident(value) => Ok(value),
        Departure::UserEvent(_) => Err(Error::misuse(ONLY_FROM_THE_SOURCE)),
    };
    let values = found.handles.into_iter().map(resident).collect::<Result<Vec<_>>>()?;
    encoded?;
    for (index, value) in (0..).zip(values) {
        let id = ObjectId::Resident { call: current_call(), index };
        reply.objects.push(ObjectName { id, access: Access::Move });
        residents::keep(current_call(), index, value);
    }
    Ok(())
}

/// While this lives, the values that this thread decodes find their handles in one message's table.
pub(crate) struct Arrivals {
    has_table: bool,
}

impl Arrivals {
    /// For a reply.
    pub(crate) fn of_residents(residents: Vec<Arc<ResidentValue>>) -> Self {
        Self::enter(residents.into_iter().map(|value| Some(Arrival::Resident(value))).collect())
    }

    /// For a request.
    #[inline]
    pub(super) fn of_request(objects: &[Object]) -> Self {
        let event = |object: &Object| match object.id(Access::Read) {
            Some(ObjectId::UserEvent(id)) => Some(Arrival::UserEvent(id)),
            _ => None,
        };
        let is_event =
            |object: &Object| matches!(object.id(Access::Read), Some(ObjectId::UserEvent(_)));
        match objects.iter().any(is_event) {
            true => Self::enter(objects.iter().map(event).collect()),
            false => Self { has_table: false },
        }
    }

    fn enter(table: Table) -> Self {
        with_tables(|tables| tables.push(table));
        Self { has_table: true }
    }

    #[cold]
    fn leave() {
        with_tables(Vec::pop);
    }
}

impl Drop for Arrivals {
    #[inline]
    fn drop(&mut self) {
        if self.has_table {
            Self::leave();
        }
    }
}

fn with_tables<T>(change: impl FnOnce(&mut Vec<Table>) -> T) -> T {
    ARRIVALS.with(|cell| {
        let mut tables = cell.take();
        let result = change(&mut tables);
        if !tables.is_empty() {
            cell.set(tables);
        }
        result
    })
}

/// The handle at `index` in the table of the message that is being decoded.
pub(crate) fn arrival(index: u64) -> Option<Arrival> {
    with_tables(|tables| tables.last()?.get(usize::try_from(index).ok()?)?.clone())
}
