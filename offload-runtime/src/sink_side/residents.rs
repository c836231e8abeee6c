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
    let entry = entry(id, access)?;
    let value = entry.0.take()?;
    if access == Access::Read {
        entry.0.set(Some(value.clone()));
    }
    Some((value, (access == Access::Write).then_some(entry)))
}

#[inline]
fn entry(id: ObjectId, access: Access) -> Option<Entry> {
    let ObjectId::Resident { call, index } = id else { return None };
    // A value may hold handles, which are dropped with it when the thread ends.
    let entry = ENTRIES.try_with(|entries| match access {
        Access::Move => entries.borrow_mut().remove(&(call, index)),
        _ => entries.borrow().get(&(call, index)).cloned(),
    });
    entry.ok()?
}

/// Returns the value of a handle that lay inside an argument, unless its entry has gone or has another.
pub(crate) fn put_back(id: ObjectId, value: Rc<dyn Any>) {
    if let Some(entry) = entry(id, Access::Write) {
        entry.0.set(entry.0.take().or(Some(value)));
    }
}

/// Removes an entry, and drops its value unless a function has that.
pub(crate) fn forget(id: ObjectId) {
    drop(entry(id, Access::Move));
}

builtin!(pub(crate) DROP, "Resident::drop", serve_drop);

fn serve_drop(request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    request.objects.iter().filter_map(|object| object.id(Access::Move)).for_each(forget);
    Ok(())
}
