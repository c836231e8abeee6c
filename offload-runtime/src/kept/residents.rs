//! The values of `Resident`s, on the pipeline thread that made them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use offload_sink::function::Incoming;
use offload_sink::wire::message::Message;

use crate::builtin::{Served, builtin, take};

thread_local! {
    static VALUES: RefCell<HashMap<u64, Rc<dyn Any>>> = RefCell::default();
    static NEXT_ID: Cell<u64> = const { Cell::new(0) };
}

/// An id that no other value of this thread has had.
pub(crate) fn new_id() -> u64 {
    NEXT_ID.replace(NEXT_ID.get() + 1)
}

pub(crate) fn keep(id: u64, value: Rc<dyn Any>) {
    let replaced = VALUES.with_borrow_mut(|values| values.insert(id, value));
    drop(replaced);
}

pub(crate) fn get(id: u64) -> Option<Rc<dyn Any>> {
    VALUES.with_borrow(|values| values.get(&id).cloned())
}

pub(crate) fn remove(id: u64) -> Option<Rc<dyn Any>> {
    VALUES.with_borrow_mut(|values| values.remove(&id))
}

builtin!(pub(crate) DROP, "Resident::drop", serve_drop);

fn serve_drop(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    remove(take(&mut request.misc)?);
    Ok(())
}
