//! A pool's choices, as plain data: which process takes a call, which to start, and when.
//!
//! A *seat* is for one process at a time, its *member*. Nothing here blocks, or reads a clock.

use std::mem;
use std::ops::Range;
use std::time::Duration;

/// The pause between tries to start a process doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// After so many failures in a row, calls no longer wait for a seat.
const TRIES: u32 = 4;

/// One process's time in a seat. What it reports once that is over is ignored.
#[derive(Clone, Copy)]
pub(super) struct Tenure {
    pub(super) seat: usize,
    number: u32,
}

impl Tenure {
    pub(super) fn to_bits(self) -> u64 {
        (self.seat as u64) << 32 | u64::from(self.number)
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        Self { seat: (bits >> 32) as usize, number: bits as u32 }
    }
}

/// Why a process did not start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// It may pass, so the pool goes on trying.
    Outage,
    /// The source lacks threads or memory. After a few tries, only a call brings another.
    Shortage,
    /// There is not even a thread to try with.
    NoThread,
    /// To try again would do harm.
    Refusal,
}

enum State<M> {
    /// The next call starts it.
    Dormant,
    /// A thread tries to start it, or pauses between tries.
    Starting,
    /// It is down, and waits for another seat of its recipe to start.
    Parked,
    Taken(M),
    Closed,
}

struct Seat<M> {
    recipe: usize,
    state: State<M>,
    tenure: u32,
    /// Whether its process only stands by.
    is_spare: bool,
    has_started: bool,
    /// Whether calls no longer wait for it.
    is_down: bool,
    /// How many tries in a row have failed.
    failures: u32,
    /// The next one. It grows too while processes die as soon as they have started.
    pause: Duration,
    /// Set while its member is free: the review in which that began.
    free_since: Option<u64>,
    /// Whether calls that were sent ahead wait in its member's lane.
    has_followers: bool,
}

impl<M> Seat<M> {
    fn member(&self) -> Option<&M> {
        match &self.state {
            State::Taken(member) => Some(member),
            _ => None,
        }
    }

    fn is_awaited(&self) -> bool {
        !self.is_down && matches!(self.state, State::Dormant | State::Starting)
    }

    fn is_untried(&self) -> bool {
        self.is_awaited() && !self.has_started
    }

    fn next_pause(&mut self) -> Duration {
        let next = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        mem::replace(&mut self.pause, next)
    }
}

pub(super) struct Roster<M> {
    seats: Vec<Seat<M>>,
    /// The seats whose members take calls.
    serving: Vec<usize>,
    /// Those of them that have none. The last is taken first, as it is the most likely to be awake.
    free: Vec<usize>,
    dormant: Vec<usize>,
    /// Where in `serving` the last call was sent ahead.
    turn: usize,
    /// How many seats have followers.
    leaders: usize,
    review: u64,
    restarts: u64,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        let (seats, serving, free, dormant) = Default::default();
        Self { seats, serving, free, dormant, turn: 0, leaders: 0, review: 0, restarts: 0 }
    }
}

/// Starting and replacing processes.
impl<M> Roster<M> {
    /// Adds seats, which are dormant.
    pub(super) fn add(&mut self, recipe: usize, count: usize, is_spare: bool) -> Range<usize> {
        let added = self.seats.len()..self.seats.len() + count;
        self.seats.resize_with(added.end, || Seat {
            recipe,
            state: State::Dormant,
            tenure: 0,
            is_spare,
            has_started: false,
            is_down: false,
            failures: 0,
            pause: FIRST_PAUSE,
            free_since: None,
            has_followers: false,
        });
        self.dormant.extend(added.clone());
        added
    }

    /// Gives up seats in which no process has started.
    pub(super) fn close(&mut self, seats: Range<usize>) {
        self.dormant.retain(|seat| !seats.contains(seat));
        self.seats[seats].iter_mut().for_each(|seat| seat.state = State::Closed);
    }

    /// The dormant seats, which the caller must now start.
    pub(super) fn rouse(&mut self) -> Vec<usize> {
        for &seat in &self.dormant {
            let seat = &mut self.seats[seat];
            (seat.state, seat.is_down) = (State::Starting, false);
            (seat.failures, seat.pause) = (0, FIRST_PAUSE);
        }
        mem::take(&mut self.dormant)
    }

    /// The recipe and the tenure of the process that is wanted for `seat`, if one is.
    pub(super) fn wanted(&self, seat: usize) -> Option<(usize, Tenure)> {
        let it = self.seats.get(seat).filter(|it| matches!(it.state, State::Starting))?;
        Some((it.recipe, Tenure { seat, number: it.tenure }))
    }

    /// Seats a process, unless it is not wanted any more. Returns the seats to start now that its recipe
    /// is known to work.
    pub(super) fn started(&mut self, seat: usize, member: M) -> Result<Vec<usize>, M> {
        let Some((recipe, _)) = self.wanted(seat) else { return Err(member) };
        let it = &mut self.seats[seat];
        (it.state, it.has_started, it.is_down, it.failures) =
            (State::Taken(member), true, false, 0);
        match it.is_spare {
            true => self.promote(),
            false => self.serve(seat),
        }
        let mut unparked = Vec::new();
        for (index, it) in self.seats.iter_mut().enumerate() {
            if it.recipe == recipe && matches!(it.state, State::Parked) {
                it.state = State::Starting;
                unparked.push(index);
            }
        }
        Ok(unparked)
    }

    /// Notes a failed try. Returns the pause before the next, if the caller is to make one.
    pub(super) fn failed(&mut self, seat: usize, fault: Fault) -> Option<Duration> {
        let (recipe, _) = self.wanted(seat)?;
        let probes = |it: &Seat<M>| {
            it.recipe == recipe && it.failures >= TRIES && matches!(it.state, State::Starting)
        };
        let is_probed =
            self.seats.iter().enumerate().any(|(index, it)| index != seat && probes(it));
        let it = &mut self.seats[seat];
        it.failures = it.failures.saturating_add(1);
        let is_persistent = it.failures >= TRIES || !it.has_started;
        it.state = match fault {
            Fault::Refusal => State::Closed,
            Fault::NoThread => State::Dormant,
            Fault::Shortage if is_persistent => State::Dormant,
            _ if is_probed && it.failures >= TRIES => State::Parked,
            _ => State::Starting,
        };
        let goes_on = matches!(it.state, State::Starting);
        it.is_down |= is_persistent || !goes_on;
        it.pause = it.pause.max(FIRST_PAUSE);
        let pause = goes_on.then(|| it.next_pause());
        self.dormant.extend(matches!(it.state, State::Dormant).then_some(seat));
        self.promote();
        pause
    }

    /// Takes a member out of its seat. The caller must start another, after the pause. One that was not
    /// `sound` died young, having done nothing.
    pub(super) fn vacate(&mut self, tenure: Tenure, was_sound: bool) -> Option<(M, Duration)> {
        self.note_followers(tenure, false);
        self.occupy(tenure);
        let it = self.held(tenure)?;
        let State::Taken(member) = mem::replace(&mut it.state, State::Starting) else {
            unreachable!("a seat that is held is taken")
        };
        it.tenure = it.tenure.wrapping_add(1);
        if was_sound {
            it.pause = Duration::ZERO;
        }
        let pause = it.next_pause();
        self.serving.retain(|&seat| seat != tenure.seat);
        self.restarts += 1;
        self.promote();
        Some((member, pause))
    }

    /// Has spare processes serve for the seats that have none, which become the spare ones. Each seat
    /// gets one of its own recipe if it can.
    fn promote(&mut self) {
        let seats = |test: fn(&Seat<M>) -> bool| -> Vec<_> {
            (0..self.seats.len()).filter(|&seat| test(&self.seats[seat])).collect()
        };
        let mut spares = seats(|it| it.is_spare && it.member().is_some());
        if spares.is_empty() {
            return;
        }
        let mut vacancies = seats(|it| !it.is_spare && it.member().is_none() && !it.is_untried());
        // A spare is not spent on an engine that never worked, unless nothing else does.
        vacancies.retain(|&seat| self.seats[seat].has_started || self.serving.is_empty());
        for vacant in vacancies {
            let recipe = self.seats[vacant].recipe;
            spares.sort_by_key(|&spare| self.seats[spare].recipe == recipe);
            let Some(spare) = spares.pop() else { return };
            (self.seats[vacant].is_spare, self.seats[spare].is_spare) = (true, false);
            self.serve(spare);
        }
    }

    fn serve(&mut self, seat: usize) {
        self.serving.push(seat);
        self.release(Tenure { seat, number: self.seats[seat].tenure });
    }

    fn held(&mut self, tenure: Tenure) -> Option<&mut Seat<M>> {
        let it = self.seats.get_mut(tenure.seat)?;
        (it.tenure == tenure.number && it.member().is_some()).then_some(it)
    }
}

/// Handing out calls.
impl<M> Roster<M> {
    pub(super) fn is_serving(&mut self, tenure: Tenure) -> bool {
        self.held(tenure).is_some_and(|it| !it.is_spare)
    }

    /// Notes that a member has nothing to do.
    pub(super) fn release(&mut self, tenure: Tenure) {
        let review = self.review;
        if let Some(it) = self.held(tenure).filter(|it| !it.is_spare && it.free_since.is_none()) {
            it.free_since = Some(review);
            self.free.push(tenure.seat);
        }
    }

    /// Notes that a member is busy, if it was thought free.
    pub(super) fn occupy(&mut self, tenure: Tenure) {
        if self.held(tenure).is_some_and(|it| it.free_since.take().is_some()) {
            self.free.retain(|&seat| seat != tenure.seat);
        }
    }

    /// A member that was free, and now counts as busy.
    #[inline]
    pub(super) fn take_free(&mut self) -> Option<&M> {
        let it = &mut self.seats[self.free.pop()?];
        it.free_since = None;
        it.member()
    }

    /// Likewise for the one of the greatest `weight`, and of equal ones that which was freed last.
    pub(super) fn take_heaviest(&mut self, weight: impl Fn(&M) -> usize) -> Option<&M> {
        let weight = |&at: &usize| self.seats[self.free[at]].member().map(&weight);
        let heaviest = (0..self.free.len()).max_by_key(weight)?;
        self.free[heaviest..].rotate_left(1);
        self.take_free()
    }

    /// The next member in turn that `has_room` for a call to be sent ahead.
    #[inline]
    pub(super) fn take_turn(&mut self, has_room: impl Fn(&M) -> bool) -> Option<&M> {
        let next = (self.turn + 1).min(self.serving.len());
        let member = |turn: usize| self.seats[self.serving[turn]].member();
        let mut turns = (next..self.serving.len()).chain(0..next);
        self.turn = turns.find(|&turn| member(turn).is_some_and(&has_room))?;
        member(self.turn)
    }

    #[inline]
    pub(super) fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    #[inline]
    pub(super) fn has_choice(&self) -> bool {
        self.free.len() > 1
    }

    pub(super) fn note_followers(&mut self, tenure: Tenure, any: bool) {
        if let Some(it) = self.held(tenure) {
            let had = mem::replace(&mut it.has_followers, any);
            self.leaders = self.leaders + usize::from(any) - usize::from(had);
        }
    }

    /// Whether calls wait in one process while another has none.
    #[inline]
    pub(super) fn is_unbalanced(&self) -> bool {
        self.leaders > 0 && self.has_free()
    }

    /// The members to take calls back from, if another has been free since before the last review. A
    /// member that is fed quick calls is often free for a moment.
    pub(super) fn review(&mut self) -> impl Iterator<Item = &M> {
        let is_due = |&seat: &usize| self.seats[seat].free_since < Some(self.review);
        let is_due = self.free.first().is_some_and(is_due);
        self.review += 1;
        self.leaders().filter(move |_| is_due)
    }

    pub(super) fn leaders(&self) -> impl Iterator<Item = &M> {
        self.seats.iter().filter(|it| it.has_followers).filter_map(Seat::member)
    }
}

/// Questions.
impl<M> Roster<M> {
    pub(super) fn member(&self, tenure: Tenure) -> Option<&M> {
        self.seats.get(tenure.seat).filter(|it| it.tenure == tenure.number)?.member()
    }

    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = &M> {
        self.serving
            .iter()
            .map(|&seat| self.seats[seat].member().expect("a seat that serves is taken"))
    }

    #[inline]
    pub(super) fn has_dormant(&self) -> bool {
        !self.dormant.is_empty()
    }

    /// Whether it has processes, of which none is free, and none to start.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        !self.serving.is_empty() && !self.has_free() && !self.has_dormant()
    }

    /// Whether there is no process, and none that a call should wait for.
    pub(super) fn is_hopeless(&self) -> bool {
        self.serving.is_empty() && !self.seats.iter().any(Seat::is_awaited)
    }

    /// How many processes will take a call as soon as they have started.
    pub(super) fn awaited(&self) -> usize {
        self.seats.iter().filter(|it| !it.is_spare && it.is_awaited()).count()
    }

    pub(super) fn is_down(&self, seat: usize) -> bool {
        self.seats.get(seat).is_some_and(|it| it.is_down)
    }

    pub(super) fn has_started(&self, seats: Range<usize>) -> bool {
        self.seats[seats].iter().any(|it| it.has_started)
    }

    /// Whether one of `seats` is at its first try.
    pub(super) fn is_untried(&self, seats: Range<usize>) -> bool {
        self.seats[seats].iter().any(Seat::is_untried)
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.seats.len()
    }

    /// How many processes serve when all is well.
    pub(super) fn size(&self) -> usize {
        self.seats.iter().filter(|it| !it.is_spare && !matches!(it.state, State::Closed)).count()
    }

    /// How many processes it is trying to start, spare ones included.
    pub(super) fn starting(&self) -> usize {
        self.seats.iter().filter(|it| matches!(it.state, State::Starting | State::Parked)).count()
    }

    pub(super) fn restarts(&self) -> u64 {
        self.restarts
    }
}

#[cfg(test)]
mod tests;
