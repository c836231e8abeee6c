//! A sink's `tracing` event, as it travels and as the source's subscriber gets it.

use std::array;
use std::fmt::Debug;

use offload_sink::wire::message::Message;
use tracing::field::{self, Field, Value, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, dispatcher};
use tracing_core::Callsite;

use super::callsites::{self, StandIn};
use super::span::{Caller, contain};
use crate::{Result, builtin};

/// Any further ones are left out.
const MOST_FIELDS: usize = 32;

/// A lane, and the number of a call there.
pub(crate) type Origin = (u32, u64);

/// A field's index, the kind of its value, and its bits or its text.
type Recorded = (usize, u8, u64, String);

const TEXT: u8 = 0;
const STRING: u8 = 1;
const SIGNED: u8 = 2;
const UNSIGNED: u8 = 3;
const FLOAT: u8 = 4;
const BOOLEAN: u8 = 5;

/// The number of the most verbose level that any subscriber of this process takes, if it has one.
pub(crate) fn wanted_level() -> Option<u8> {
    LevelFilter::current().into_level().map(callsites::number_of)
}

/// In a sink: the request that forwards `event`.
pub(crate) fn encode(event: &tracing::Event<'_>, origin: Option<Origin>) -> Message<'static> {
    let mut values = Recorder(Vec::new());
    event.record(&mut values);
    let callsite = builtin::message(&callsites::describe(event.metadata()));
    builtin::message(&(origin, &callsite.misc[..], values.0))
}

struct Recorder(Vec<Recorded>);

impl Recorder {
    fn number(&mut self, field: &Field, kind: u8, bits: u64) {
        self.0.push((field.index(), kind, bits, String::new()));
    }
}

impl Visit for Recorder {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.push((field.index(), TEXT, 0, format!("{value:?}")));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.index(), STRING, 0, value.to_owned()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.number(field, SIGNED, value.cast_unsigned());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.number(field, UNSIGNED, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.number(field, FLOAT, value.to_bits());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.number(field, BOOLEAN, value.into());
    }
}

/// An event that has arrived in the source.
pub(crate) struct Event {
    callsite: &'static StandIn,
    values: Vec<Recorded>,
}

impl Event {
    /// Takes the origin off the front of a request, or `None` if it was not made on a pipeline's thread.
    pub(crate) fn take_origin(misc: &mut &[u8]) -> Result<Option<Origin>> {
        builtin::take(misc)
    }

    /// Decodes the rest, or gives `None` if no event from its callsite is wanted.
    pub(crate) fn decode(mut misc: &[u8], caller: Option<&Caller>) -> Result<Option<Self>> {
        let (callsite, count): (&[u8], usize) = builtin::take(&mut misc)?;
        // A new callsite is shown to this thread's subscriber, if there is only one.
        let find = || StandIn::of(callsite).filter(|it| !it.is_unwanted());
        let Some(callsite) = caller.map_or_else(find, |caller| caller.with_subscriber(find)) else {
            return Ok(None);
        };
        let values = (0..count.min(MOST_FIELDS)).map(|_| builtin::take(&mut misc));
        Ok(Some(Self { callsite, values: values.collect::<Result<_>>()? }))
    }

    /// Gives it to the subscriber of `caller`, or else to the global one.
    pub(crate) fn emit(self, caller: Option<&Caller>) {
        match caller {
            Some(caller) => caller.in_scope(|parent| self.dispatch(parent)),
            None => _ = contain(|| self.dispatch(None)),
        }
    }

    fn dispatch(&self, parent: Option<tracing::Id>) {
        let metadata = self.callsite.metadata();
        let fields: Vec<_> = metadata.fields().iter().collect();
        let Some(any_field) = fields.first() else { return };
        let values: Vec<_> =
            self.values.iter().filter_map(|it| Some((fields.get(it.0)?, value(it)))).collect();
        let values: [_; MOST_FIELDS] = array::from_fn(|index| match values.get(index) {
            Some((field, value)) => (*field, Some(&**value as &dyn Value)),
            None => (any_field, None),
        });
        let values = metadata.fields().value_set(&values);
        let event = tracing::Event::new_child_of(parent, metadata, &values);
        let dispatch = dispatcher::get_default(Dispatch::clone);
        if dispatch.enabled(metadata) {
            dispatch.event(&event);
        }
    }
}

fn value((_, kind, bits, text): &Recorded) -> Box<dyn Value + '_> {
    match *kind {
        STRING => Box::new(text.as_str()),
        SIGNED => Box::new(bits.cast_signed()),
        UNSIGNED => Box::new(*bits),
        FLOAT => Box::new(f64::from_bits(*bits)),
        BOOLEAN => Box::new(*bits != 0),
        _ => Box::new(field::display(text)),
    }
}
