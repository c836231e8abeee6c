//! The `Resident`s that a reply leaves in the sink.

use std::any::Any;
use std::collections::BTreeMap;
use std::rc::Rc;

use offload_sink::pipeline::current_call;
use offload_sink::wire::message::Message;
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use crate::sink_side::residents;

pub(crate) struct NewResident {
    pub(crate) value: Rc<dyn Any>,
    /// The id that it has had so far, and now gives up.
    pub(crate) former: Option<ObjectId>,
}

/// Each with its index in the reply's table, by its address. The codec may serialize a value more than once.
#[derive(Default)]
pub(crate) struct NewResidents(Option<Box<ByAddress>>);

type ByAddress = BTreeMap<*const (), (usize, NewResident)>;

impl NewResidents {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns its index.
    pub(super) fn add(&mut self, resident: NewResident) -> usize {
        let all = self.0.get_or_insert_default();
        let next = all.len();
        all.entry(Rc::as_ptr(&resident.value).cast()).or_insert((next, resident)).0
    }

    /// Keeps them on this thread, and names them in `reply`, which must be complete.
    #[inline]
    pub(crate) fn keep(self, reply: &mut Message<'_>) {
        if let Some(all) = self.0 {
            keep_each(*all, reply);
        }
    }
}

#[inline(never)]
fn keep_each(all: ByAddress, reply: &mut Message<'_>) {
    let mut in_order = Vec::from_iter((0..all.len()).map(|_| None));
    all.into_values().for_each(|(index, resident)| in_order[index] = Some(resident));
    for (index, NewResident { value, former }) in (0..).zip(in_order.into_iter().flatten()) {
        former.into_iter().for_each(residents::forget);
        let id = ObjectId::Resident { call: current_call(), index };
        reply.objects.push(ObjectName { id, access: Access::Move });
        residents::keep(current_call(), index, value);
    }
}
