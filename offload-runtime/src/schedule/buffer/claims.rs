//! Who may use a buffer, in the order in which they asked: readers together, a writer alone.

use std::collections::BTreeMap;

use crate::Error;
use crate::schedule::call::Blocker;
use crate::schedule::object::Claim;

#[derive(Default)]
pub(super) struct Claims {
    /// The claims that have been granted.
    readers: usize,
    writer: bool,
    /// The others, by number.
    waiting: BTreeMap<u64, Waiting>,
    next: u64,
    /// How many of those are not readers.
    waiting_writers: usize,
    /// Why the contents cannot be trusted.
    pub(super) poison: Option<Error>,
    /// How many threads wait to map the buffer.
    pub(super) sleepers: usize,
}

enum Waiting {
    Reader(Option<Blocker>),
    Writer(Option<Blocker>),
    /// A writer that has failed. It poisons the buffer only in its turn, as earlier calls may still read it.
    Poison(Error),
}

/// The blockers that a release sets free, for its caller to see to after the lock.
#[derive(Default)]
pub(super) struct Freed {
    pub(super) granted: Vec<Blocker>,
    _given_up: Option<Blocker>,
}

impl Claims {
    /// Joins the users. A claim that must wait holds up the call of `waiter`.
    #[inline]
    pub(super) fn join(&mut self, writes: bool, waiter: Option<&Blocker>) -> Claim {
        if self.waiting.is_empty() && self.try_grant(writes) {
            return Claim::Granted;
        }
        let waiting = if writes { Waiting::Writer } else { Waiting::Reader };
        self.next += 1;
        self.insert(self.next, waiting(waiter.map(Blocker::another)));
        Claim::Queued(self.next)
    }

    /// Gives up a claim, granted or not.
    #[inline]
    pub(super) fn release(&mut self, writes: bool, claim: Claim, failure: Option<&Error>) -> Freed {
        if failure.is_none() && self.waiting.is_empty() {
            (self.writer, self.readers) = (false, self.readers - usize::from(!writes));
            return Freed::default();
        }
        self.release_among_others(writes, claim, failure)
    }

    fn release_among_others(
        &mut self,
        writes: bool,
        claim: Claim,
        failure: Option<&Error>,
    ) -> Freed {
        let (failure, mut freed) = (failure.filter(|_| writes).cloned(), Freed::default());
        match claim {
            Claim::Queued(number) if self.waiting.contains_key(&number) => {
                freed._given_up = self.remove(number).ok().flatten();
                failure.into_iter().for_each(|error| self.insert(number, Waiting::Poison(error)));
                self.merge_poisons(number);
            }
            _ if writes => (self.writer, self.poison) = (false, self.poison.take().or(failure)),
            _ => self.readers -= 1,
        }
        while let Some((&number, next)) = self.waiting.first_key_value() {
            let is_its_turn = match next {
                Waiting::Reader(_) => self.try_grant(false),
                Waiting::Writer(_) => self.try_grant(true),
                Waiting::Poison(_) => !self.writer && self.readers == 0,
            };
            match is_its_turn.then(|| self.remove(number)) {
                Some(Ok(blocker)) => freed.granted.extend(blocker),
                Some(Err(error)) => _ = self.poison.get_or_insert(error),
                None => break,
            }
        }
        freed
    }

    /// Whether the source must wait before it reads, or before it writes.
    pub(super) fn hold_up(&self, writes: bool) -> bool {
        self.writer || self.waiting_writers > 0 || (writes && self.readers > 0)
    }

    fn try_grant(&mut self, writes: bool) -> bool {
        let may = !self.writer && (!writes || self.readers == 0);
        if may {
            (self.writer, self.readers) = (writes, self.readers + usize::from(!writes));
        }
        may
    }

    /// Keeps only the first of the poisons that lie together at `number`, so that any number of cancelled
    /// writers take no room.
    fn merge_poisons(&mut self, number: u64) {
        let is_poison = |(_, waiting): &(&u64, &Waiting)| matches!(waiting, Waiting::Poison(_));
        let before = self.waiting.range(..number).next_back().filter(is_poison);
        let run = before.into_iter().chain(self.waiting.range(number..).take_while(is_poison));
        for later in Vec::from_iter(run.skip(1).map(|(&later, _)| later)) {
            let _ = self.remove(later);
        }
    }

    fn insert(&mut self, number: u64, waiting: Waiting) {
        self.waiting_writers += usize::from(!matches!(waiting, Waiting::Reader(_)));
        self.waiting.insert(number, waiting);
    }

    /// The blocker of a claim, or the error of a poison.
    fn remove(&mut self, number: u64) -> Result<Option<Blocker>, Error> {
        let waiting = self.waiting.remove(&number).expect("it was just seen");
        self.waiting_writers -= usize::from(!matches!(waiting, Waiting::Reader(_)));
        match waiting {
            Waiting::Reader(blocker) | Waiting::Writer(blocker) => Ok(blocker),
            Waiting::Poison(error) => Err(error),
        }
    }
}
