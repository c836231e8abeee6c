//! Calls that wait in the source, in order.

use std::collections::VecDeque;

use super::call::Call;

/// Room for so many calls is kept.
const KEPT_ROOM: usize = 1024;

/// A call that ends here stays until it is first, or until half have.
#[derive(Default)]
pub(super) struct Backlog {
    calls: VecDeque<Call>,
    dropouts: usize,
    /// How many of them [serve an iterator](super::call::Label::serves_iterator).
    overtakers: usize,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// With those that have ended here.
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    /// Without them.
    pub(super) fn count(&mut self) -> usize {
        if self.dropouts > 0 {
            self.sweep();
        }
        self.calls.len()
    }

    pub(super) fn front(&self) -> Option<&Call> {
        self.calls.front()
    }

    pub(super) fn push_back(&mut self, call: Call) {
        self.overtakers += usize::from(call.label.serves_iterator);
        self.calls.push_back(call);
    }

    pub(super) fn push_front(&mut self, call: Call) {
        self.overtakers += usize::from(call.label.serves_iterator);
        self.calls.push_front(call);
    }

    pub(super) fn pop_front(&mut self) -> Option<Call> {
        self.shrink();
        let call = self.calls.pop_front()?;
        self.overtakers -= usize::from(call.label.serves_iterator);
        Some(call)
    }

    /// Takes out one that is near the front, and serves no iterator.
    pub(super) fn remove(&mut self, call: &Call) -> Option<Call> {
        self.calls.remove(self.calls.iter().position(|it| it.is(call))?)
    }

    pub(super) fn has_overtaker(&self) -> bool {
        self.overtakers > 0
    }

    /// The first call that may overtake the others, if it is ready. They are looked for from the back, which
    /// is never far.
    pub(super) fn pop_overtaker(&mut self) -> Option<Call> {
        let all =
            self.calls.iter().enumerate().rev().filter(|(_, call)| call.label.serves_iterator);
        let (at, first) = all.take(self.overtakers).last()?;
        self.overtakers -= (first.is_ready() || first.has_ended()).then_some(1)?;
        self.calls.remove(at)
    }

    /// Notes that a call has ended here.
    pub(super) fn note_dropout(&mut self) {
        self.dropouts += 1;
        if 2 * self.dropouts > self.calls.len() {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.dropouts = 0;
        self.calls.retain(|call| !call.has_ended());
        self.overtakers = self.calls.iter().filter(|call| call.label.serves_iterator).count();
        self.shrink();
    }

    fn shrink(&mut self) {
        let wanted = (2 * self.calls.len()).max(KEPT_ROOM);
        if self.calls.capacity() > 2 * wanted {
            self.calls.shrink_to(wanted);
        }
    }
}

impl IntoIterator for Backlog {
    type Item = Call;
    type IntoIter = std::collections::vec_deque::IntoIter<Call>;

    fn into_iter(self) -> Self::IntoIter {
        self.calls.into_iter()
    }
}
