//! How far a `map` runs ahead of its results, as plain data.

use std::time::Duration;

/// What a map may hold beyond one call for each process.
const BUDGET: usize = 32 << 20;

/// What a call costs beside its arguments or its result: its job, its slot and its handle.
const OVERHEAD: usize = 1 << 10;

/// No lane takes more.
const LONGEST_LEAD: u16 = 1024;

/// Beyond this, a link gets one more for each microsecond of its round trip. On a short one, more would
/// only crowd the CPU's caches.
const LONGEST_NEAR_LEAD: u16 = 128;

/// The lead with calls that cannot be sent ahead: one runs, and one is ready in the source.
const LEAD_OF_HELD: u16 = 2;

/// The lead after the first result, and the most by which one sample multiplies it.
const FIRST_LEAD: u16 = 4;
const FASTEST_GROWTH: f32 = 16.0;

/// Calls may wait for this long in a lane beyond two round trips, so that waking a thread is rare.
const SLACK: Duration = Duration::from_micros(500);

pub(crate) struct Window {
    /// How many calls one process may have at once.
    lead: u16,
    /// The most that is of use, going by the last call.
    useful_lead: u16,
    /// The least time that a call has taken from its making to its result.
    quickest: Duration,
    /// The calls that have no result yet, and those together with the results that are still held.
    running: u32,
    held: u32,
    bytes: usize,
    last_charge: usize,
    /// How large a result may well be. It follows a rise at once, and a fall slowly.
    result_size: usize,
}

/// What one call counts for.
#[derive(Clone, Copy)]
pub(crate) struct Charge(usize);

/// Nothing is sent ahead before the first result, which may be huge.
impl Default for Window {
    fn default() -> Self {
        let (running, held, bytes, last_charge, result_size) = Default::default();
        let quickest = Duration::MAX;
        Self {
            lead: 1,
            useful_lead: LONGEST_LEAD,
            quickest,
            running,
            held,
            bytes,
            last_charge,
            result_size,
        }
    }
}

impl Window {
    #[inline]
    pub(crate) fn lead(&self) -> u16 {
        self.lead
    }

    /// Whether to make another call, for so many processes.
    #[inline]
    pub(crate) fn has_room(&self, processes: usize) -> bool {
        let (calls, next) = (self.held as usize + 1, self.expected(self.last_charge));
        let fits = || {
            let bytes = self.bytes + next;
            bytes <= BUDGET || bytes / calls * (calls - processes) <= BUDGET
        };
        (self.running as usize) < processes * usize::from(self.lead.min(self.useful_lead))
            && (calls <= processes || fits())
    }

    /// Counts a call whose arguments have so many bytes. Both the call and its link keep a copy.
    #[inline]
    pub(crate) fn start(&mut self, arguments: usize) -> Charge {
        self.last_charge = 2 * arguments + OVERHEAD;
        let charge = self.expected(self.last_charge);
        (self.running, self.held) = (self.running + 1, self.held + 1);
        self.bytes += charge;
        Charge(charge)
    }

    /// Notes whether the last call was of a kind that can be sent ahead. Others may hold files open.
    #[inline]
    pub(crate) fn note_kind(&mut self, may_follow: bool) {
        self.useful_lead = if may_follow { LONGEST_LEAD } else { LEAD_OF_HELD };
    }

    /// Counts a call's result in its stead.
    #[inline]
    pub(crate) fn finish(&mut self, call: Charge, result: usize) -> Charge {
        self.result_size = result.max(self.result_size - self.result_size / 16);
        self.running -= 1;
        self.bytes = self.bytes - call.0 + result + OVERHEAD;
        Charge(result + OVERHEAD)
    }

    #[inline]
    pub(crate) fn hand_over(&mut self, result: Charge) {
        (self.held, self.bytes) = (self.held - 1, self.bytes - result.0);
    }

    /// Whether the next call will be the last in a full lane, and so is worth timing.
    #[inline]
    pub(crate) fn is_nearly_full(&self, processes: usize) -> bool {
        self.running as usize + 1 >= processes * usize::from(self.lead)
    }

    /// Adapts the lead to how long such a call took, which had this `lead`. What it took beyond the
    /// quickest is the time of the calls ahead of it.
    pub(crate) fn sample(&mut self, lead: u16, latency: Duration) {
        self.quickest = self.quickest.min(latency);
        let (wanted, waited) = (2 * self.quickest + SLACK, latency - self.quickest);
        let ratio = wanted.div_duration_f32(waited).min(FASTEST_GROWTH);
        let longest =
            (self.quickest.as_micros() + u128::from(LONGEST_NEAR_LEAD)).min(LONGEST_LEAD.into());
        self.lead = match lead {
            1 => self.lead.max(FIRST_LEAD),
            _ => ((f32::from(lead) * ratio) as u16).clamp(2, longest as u16),
        };
    }

    #[inline]
    fn expected(&self, charge: usize) -> usize {
        charge + self.result_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lead after each of so many rounds.
    fn leads(window: &mut Window, trip: Duration, call: Duration, rounds: usize) -> Vec<u16> {
        let round = |_| {
            window.sample(window.lead, (trip + call).max(call * window.lead.into()));
            window.lead
        };
        (0..rounds).map(round).collect()
    }

    fn fill(window: &mut Window, processes: usize, arguments: usize) -> Vec<Charge> {
        std::iter::from_fn(|| window.has_room(processes).then(|| window.start(arguments))).collect()
    }

    #[test]
    fn the_lead_grows_to_fill_a_long_link_and_shrinks_when_calls_get_slow() {
        let (mut window, trip) = (Window::default(), Duration::from_millis(10));
        assert_eq!(leads(&mut window, trip, Duration::from_micros(1), 3), [4, 64, LONGEST_LEAD]);
        assert_eq!(leads(&mut window, trip, Duration::from_secs(1), 2), [2, 2]);
    }

    #[test]
    fn it_settles_where_the_link_is_full() {
        let (trip, call) = (Duration::from_millis(10), Duration::from_millis(1));
        let leads = leads(&mut Window::default(), trip, call, 20);
        assert!(leads[10..].iter().all(|lead| (25..40).contains(lead)), "{leads:?}");
    }

    #[test]
    fn slow_calls_are_hardly_sent_ahead() {
        let leads = leads(&mut Window::default(), Duration::ZERO, Duration::from_secs(1), 20);
        assert!(leads.iter().all(|lead| (2..=4).contains(lead)), "{leads:?}");
    }

    #[test]
    fn large_arguments_and_results_are_bounded_but_every_process_gets_a_call() {
        let open = || Window { lead: LONGEST_LEAD, ..Window::default() };
        assert_eq!(fill(&mut Window::default(), 4, 8).len(), 4);
        assert_eq!(fill(&mut open(), 4, 100 << 20).len(), 4);
        assert_eq!(fill(&mut open(), 4, 1 << 20).len(), 4 + 15);
        let mut window = open();
        let call = window.start(8);
        let result = window.finish(call, 10 << 20);
        window.hand_over(result);
        assert_eq!(fill(&mut window, 4, 8).len(), 4 + 3);
    }

    #[test]
    fn results_that_wait_behind_a_slow_call_stop_the_others_only_at_the_bound() {
        let (mut window, mut results) = (Window::default(), 0);
        window.start(8);
        while let [call] = fill(&mut window, 2, 8)[..] {
            window.finish(call, 8);
            results += 1;
        }
        assert!((BUDGET / OVERHEAD / 2..=BUDGET / OVERHEAD + 2).contains(&results), "{results}");
    }
}
