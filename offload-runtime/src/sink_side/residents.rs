//! The values of `Resident`s, on the pipeline thread that made them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use offload_sink::function::Incoming;
use offload_sink::wire::message::Message;
use offload_sink::wire::object::{Access, ObjectId};

use crate::builtin::{Served, builtin};

/// Where a value is kept. It is empty while a function has the value by `&mut`.
#[derive(Clone)]
pub struct Entry(Rc<Cell<Option<Rc<dyn Any>>>>);

impl Entry {
    #[inline]
    pub(crate) fn put_back(self, value: Rc<dyn Any>) {
        self.0.set(Some(value));
    }
}

thread_local! {
    /// By the numbers of their ids.
    static ENTRIES: RefCell<BTreeMap<(u64, u32), Entry>> = const { RefCell::new(BTreeMap::new()) };
}

pub(crate) fn keep(call: u64, index: u32, value: Rc<dyn Any>) {
    let entry = Entry(Rc::new(Cell::new(Some(value))));
    let _replaced = ENTRIES.with_borrow_mut(|entries| entries.insert((call, index), entry));
}

/// The value for a function that takes it with this access, and the entry that wants it back.
#[inline(always)]
pub(crate) fn lend(id: ObjectId, access: Access) -> Option<(Rc<dyn Any>, Option<Entry>)> {
    let ObjectId::Resident { call, index } = id else { return None };
    let entry = entry(call, index, access)?;
    let value = entry.0.take()?;
    if access == Access::Read {
        entry.0.set(Some(value.clone()));
    }
    Some((value, (access == Access::Write).then_some(entry)))
}

fn entry(call: u64, index: u32, access: Access) -> Option<Entry> {
    ENTRIES.with_borrow_mut(|entries| match access {
        Access::Move => entries.remove(&(call, index)),
        _ => entries.get(&(call, index)).cloned(),
    })
}

builtin!(pub(crate) DROP, "Resident::drop", serve_drop);

fn serve_drop(request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    request
        .objects
        .iter()
        .filter_map(|object| object.id(Access::Move))
        .for_each(|id| _ = lend(id, Access::Move));
    Ok(())
}
