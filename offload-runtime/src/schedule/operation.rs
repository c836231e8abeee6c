//! Work that the source does itself, in order with the calls that use the same objects.

use std::sync::{Arc, Mutex, Weak};

use super::call::{Blocker, Call, Label, Slot, Venue};
use super::cascade;
use super::event::Event;
use super::name::Name;
use super::object::Table;
use super::workers::Workers;
use crate::Result;
use crate::sync::Lock;

type Work = Box<dyn FnOnce() -> Result<()> + Send>;

struct Operation {
    workers: Arc<Workers>,
    /// Taken when it starts.
    work: Mutex<Option<(Work, Table)>>,
}

/// Has one of `workers` do `work`, once it has the claims on `objects`.
pub(super) fn queue(
    name: Name,
    mut objects: Table,
    workers: &Arc<Workers>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Event {
    let (call, _) = Call::staging(Slot::new(Label::new(name, true)));
    let operation = Arc::new(Operation { workers: workers.clone(), work: Mutex::default() });
    let blocker = Blocker::first(call.clone(), operation.clone());
    objects.claim(Some(&blocker), || ());
    *operation.work.locked() = Some((Box::new(work), objects));
    blocker.remove();
    Event::new(call, Weak::new())
}

impl Venue for Operation {
    fn take_ready(self: Arc<Self>, call: Call) {
        let Some((work, mut objects)) = self.work.locked().take() else { return };
        let mut finish = move |result: Result<()>| {
            let result = result.map_err(|error| error.in_call(call.name()));
            call.finish(result.clone().map(|()| None), None);
            objects.release(result.as_ref().err());
        };
        match self.workers.reserve() {
            Ok(thread) => thread.run(move || finish(work())),
            Err(error) => cascade::run(move || finish(Err(error))),
        }
    }

    /// Nothing can cancel an operation.
    fn note_dropout(self: Arc<Self>) {}
}
