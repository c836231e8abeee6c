//! Telling the source which ranges this process has unmapped, so that it can use them again.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::sync::Lock;
use crate::wire::shm::control;
use crate::wire::shm::ring::Doorbell;

pub(super) struct Receipts {
    doorbell: Arc<Doorbell>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    open: BTreeSet<u64>,
}

/// Stands for one message that says "forget". Dropping it tells the source that this has been done.
pub(super) struct Receipt(Arc<Receipts>, u64);

impl Receipts {
    pub(super) fn new(doorbell: Arc<Doorbell>) -> Arc<Self> {
        Arc::new(Self { doorbell, state: Mutex::default() })
    }

    pub(super) fn issue(self: &Arc<Self>) -> Receipt {
        let mut state = self.state();
        let number = state.issued;
        state.issued += 1;
        state.open.insert(number);
        Receipt(self.clone(), number)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.open.remove(&self.1);
        control::receipts(&self.0.doorbell)
            .store(*state.open.first().unwrap_or(&state.issued), Release);
    }
}
