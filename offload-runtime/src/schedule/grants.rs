//! The objects that one sink may name in a message to the source. Any other is refused.
//!
//! An object is granted while a call that carries it is in the sink, and for as long after that as the
//! sink says that it keeps it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::{Arc, Mutex};

use crate::sync::Lock;

/// An object that a sink can act on.
pub(super) trait Granted: Send + Sync {
    fn signal(&self);
}

#[derive(Default)]
pub(super) struct Grants(Mutex<HashMap<u64, Holders>>);

struct Holders {
    object: Arc<dyn Granted>,
    calls: u64,
    kept: u64,
}

/// A call's part in a grant, which ends when this is dropped.
pub(crate) struct Grant(Arc<Grants>, u64);

impl Grants {
    pub(super) fn lend(self: &Arc<Self>, id: u64, object: Arc<dyn Granted>) -> Grant {
        self.0.locked().entry(id).or_insert(Holders { object, calls: 0, kept: 0 }).calls += 1;
        Grant(self.clone(), id)
    }

    pub(super) fn get(&self, id: u64) -> Option<Arc<dyn Granted>> {
        self.0.locked().get(&id).map(|holders| holders.object.clone())
    }

    /// Notes that the sink has one more handle on an object that it may name.
    pub(super) fn keep(&self, id: u64) -> Option<()> {
        self.change(id, |holders| holders.kept.checked_add(1).map(|kept| holders.kept = kept))
    }

    /// Undoes one [`keep`](Self::keep).
    pub(super) fn release(&self, id: u64) -> Option<()> {
        self.change(id, |holders| holders.kept.checked_sub(1).map(|kept| holders.kept = kept))
    }

    /// For a sink that has died.
    pub(super) fn clear(&self) {
        let all = mem::take(&mut *self.0.locked());
        drop(all);
    }

    fn change(&self, id: u64, change: impl FnOnce(&mut Holders) -> Option<()>) -> Option<()> {
        let mut all = self.0.locked();
        let Entry::Occupied(mut entry) = all.entry(id) else { return None };
        change(entry.get_mut())?;
        // The object's destructor may end calls, so it runs after the lock.
        let ended = (entry.get().calls + entry.get().kept == 0).then(|| entry.remove());
        drop((all, ended));
        Some(())
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.0.change(self.1, |holders| holders.calls.checked_sub(1).map(|n| holders.calls = n));
    }
}
