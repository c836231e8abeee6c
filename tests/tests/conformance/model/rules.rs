//! The sequential model: the rules of order and failure, applied in the order of queueing.
//!
//! Only a sink's death races with other steps. There the model allows each outcome that some timing
//! would give, and carries on from the one that was recorded.

use std::collections::BTreeSet;
use std::iter;

use offload::Engine;
use offload::ErrorKind::{self, Cancelled, Panicked, ProcessDied};

use super::script::{BUFFER_LENS, Call, LINES_EACH, PROCESSES, Part, Round, Step, Where};
use super::work::{Ending, compute, digest};
use super::world::{Record, engine};

/// The index of the pool, among those of the processes.
const POOL: usize = PROCESSES;

#[derive(Clone, Copy, Default)]
struct Element {
    value: u64,
    poisoned: bool,
    /// The process that may have the only current copy.
    keeper: Option<usize>,
    /// Whether such a process has died, or dies in this round.
    at_risk: bool,
}

#[derive(Clone, Copy, Default)]
struct Line {
    trail: u64,
    dead: bool,
}

pub struct Model {
    buffers: [Vec<Element>; BUFFER_LENS.len()],
    lines: [[Line; LINES_EACH]; PROCESSES],
    /// The processes that die at some time in this round.
    dying: BTreeSet<usize>,
    /// Those of them that are known to be dead by this step.
    killed: BTreeSet<usize>,
}

/// The outcomes that the rules allow a step.
#[derive(Debug, Default)]
struct Allowed {
    must_fail: bool,
    errors: Vec<ErrorKind>,
}

impl Allowed {
    fn may(&mut self, applies: bool, kind: ErrorKind) {
        self.errors.extend(applies.then_some(kind));
    }

    fn must(&mut self, applies: bool, kind: ErrorKind) {
        self.must_fail |= applies;
        self.may(applies, kind);
    }

    fn uses(&mut self, elements: &[Element]) {
        self.must(elements.iter().any(|element| element.poisoned), Cancelled);
        self.may(elements.iter().any(|element| element.at_risk), Cancelled);
    }
}

impl Model {
    pub fn new() -> Self {
        Self {
            buffers: BUFFER_LENS.map(|len| vec![Element::default(); len]),
            lines: Default::default(),
            dying: BTreeSet::new(),
            killed: BTreeSet::new(),
        }
    }

    /// A process is replaced. An orderly shutdown has fetched what only it had.
    pub fn renew(&mut self, process: usize, was_orderly: bool) {
        assert_eq!(was_orderly, !self.dying.remove(&process), "process {process}'s shutdown");
        self.lines[process] = Default::default();
        for element in self.buffers.iter_mut().flatten() {
            element.keeper.take_if(|keeper| *keeper == process);
        }
    }

    /// Returns the processes that died.
    pub fn judge(&mut self, round: &Round, record: &Record) -> Result<Vec<usize>, String> {
        let died = |at| matches!(&record.outcomes[&at], Err(error) if error.kind() == ProcessDied);
        let death = |(at, step): (usize, &Step)| match step {
            Step::Kill(process) => Some(*process),
            Step::Call(call) if call.orders.ending == Ending::Exit && died(at) => {
                Some(process_of(call))
            }
            _ => None,
        };
        self.dying = round.steps.iter().enumerate().filter_map(death).collect();
        self.killed.clear();
        for element in self.buffers.iter_mut().flatten() {
            element.at_risk |= element.keeper.is_some_and(|keeper| self.dying.contains(&keeper));
        }

        for (at, step) in round.steps.iter().enumerate() {
            if let Step::Kill(process) = step {
                self.killed.insert(*process);
            }
            let Some(outcome) = record.outcomes.get(&at) else { continue };
            let allowed = self.allowed(at, step, record);
            let verdict = match outcome {
                Ok(_) if allowed.must_fail => Err(format!("it succeeded, against {allowed:?}")),
                Ok(seen) => self.succeed(step, seen),
                Err(error) if allowed.errors.contains(&error.kind()) => {
                    self.fail(step, error.kind());
                    Ok(())
                }
                Err(error) => Err(format!("it gave {error:?}, against {allowed:?}")),
            };
            let verdict = verdict.and_then(|()| check_report(round, at, record));
            verdict.map_err(|why| format!("step {at}: {why}"))?;
        }
        Ok(self.dying.range(..POOL).copied().collect())
    }

    fn allowed(&self, at: usize, step: &Step, record: &Record) -> Allowed {
        let error = |at: usize| record.outcomes[&at].as_ref().err().map(|error| error.kind());
        let mut allowed = Allowed::default();
        let runs_in = |process, allowed: &mut Allowed| {
            allowed.may(self.dying.contains(&process), ProcessDied);
            allowed.must(self.killed.contains(&process), ProcessDied);
        };
        match *step {
            Step::Call(ref call) => {
                allowed.must(record.cancelled.contains(&at), Cancelled);
                allowed.must(call.after.iter().any(|&event| error(event).is_some()), Cancelled);
                call.reads.iter().chain(&call.writes).for_each(|part| allowed.uses(self.of(part)));
                let may_start = !allowed.must_fail;
                allowed.must(may_start && call.orders.ending == Ending::Panic, Panicked);
                allowed.must(may_start && call.orders.ending == Ending::Exit, ProcessDied);
                // In a pool, a death costs only the call that was running.
                if let Where::Line { process, line } = call.place {
                    runs_in(process, &mut allowed);
                    allowed.must(self.lines[process][line].dead, ProcessDied);
                }
            }
            Step::SinkSignal => {
                allowed.must(error(at - 1) == Some(Cancelled), Cancelled);
                allowed.may(error(at - 1) == Some(ProcessDied), Cancelled);
            }
            Step::Gate { signalled } => allowed.must(!signalled, Cancelled),
            Step::Write { buffer, ref range, .. } | Step::Map { buffer, ref range, .. } => {
                allowed.uses(self.of(&Part::claimed(buffer, range)));
            }
            Step::Copy { buffer, at, from, ref range } => {
                allowed.uses(self.of(&Part::claimed(buffer, &(at..at + range.len()))));
                allowed.uses(self.of(&Part::claimed(from, range)));
            }
            Step::Prefetch { ref part, process } => {
                allowed.uses(self.of(part));
                runs_in(process, &mut allowed);
            }
            Step::Clear(_) => {}
            Step::Open(_) | Step::Cancel(_) | Step::Wait(_) | Step::Kill(_) => unreachable!(),
        }
        allowed
    }

    fn succeed(&mut self, step: &Step, seen: &[u64]) -> Result<(), String> {
        let expected = match step.clone() {
            Step::Call(call) => vec![self.run(&call)],
            Step::Write { buffer, range, value } => {
                self.store(&Part { buffer, range }, iter::repeat(value));
                Vec::new()
            }
            Step::Copy { buffer, at, from, range } => {
                let to = Part { buffer, range: at..at + range.len() };
                self.store(&to, self.values(&Part { buffer: from, range }));
                Vec::new()
            }
            Step::Map { buffer, range, fill } => {
                let part = Part { buffer, range };
                let before = self.values(&part);
                fill.into_iter().for_each(|value| self.store(&part, iter::repeat(value)));
                before
            }
            Step::Clear(buffer) => {
                // The rules do not say what poison leaves behind, but all must see the same from now.
                for (old, &seen) in self.buffers[buffer].iter_mut().zip(seen) {
                    let value = if old.poisoned || old.at_risk { seen } else { old.value };
                    *old = Element { value, ..Element::default() };
                }
                self.values(&Part::whole(buffer))
            }
            _ => Vec::new(),
        };
        let wrong = || format!("it gave {}, and not {}", digest(seen), digest(&expected));
        (seen == expected).then_some(()).ok_or_else(wrong)
    }

    fn fail(&mut self, step: &Step, kind: ErrorKind) {
        let spoiled = match *step {
            Step::Call(ref call) => {
                if kind == Panicked {
                    self.run(call);
                }
                if let Where::Line { process, line } = call.place {
                    self.lines[process][line].dead |= kind == ProcessDied;
                }
                self.hand_over(call);
                call.writes.clone()
            }
            Step::Write { buffer, ref range, .. } => Some(Part::claimed(buffer, range)),
            Step::Copy { buffer, at, ref range, .. } => {
                Some(Part::claimed(buffer, &(at..at + range.len())))
            }
            _ => None,
        };
        spoiled
            .iter()
            .for_each(|part| self.of_mut(part).for_each(|element| element.poisoned = true));
    }

    fn run(&mut self, call: &Call) -> u64 {
        self.hand_over(call);
        let [input, mut output] = [&call.reads, &call.writes]
            .map(|part| part.as_ref().map_or(Vec::new(), |part| self.values(part)));
        let trail = match call.place {
            Where::Line { process, line } => &mut self.lines[process][line].trail,
            Where::Pool => &mut 0,
        };
        let result = compute(&call.orders, trail, &input, &mut output);
        call.writes.iter().for_each(|part| self.store(part, output.iter().copied()));
        result
    }

    /// Notes that a call may have written its output. An unconfined local sink shares the source's copy.
    fn hand_over(&mut self, call: &Call) {
        let (process, is_dying) = (process_of(call), self.dying.contains(&process_of(call)));
        if let Some(part) = &call.writes
            && (engine(if process == POOL { 0 } else { process }) != Engine::local()
                || offload_tests::in_sandbox())
        {
            for element in self.of_mut(part) {
                (element.keeper, element.at_risk) = (Some(process), element.at_risk || is_dying);
            }
        }
    }

    fn of(&self, part: &Part) -> &[Element] {
        &self.buffers[part.buffer][part.range.clone()]
    }

    fn of_mut(&mut self, part: &Part) -> impl Iterator<Item = &mut Element> {
        self.buffers[part.buffer][part.range.clone()].iter_mut()
    }

    fn values(&self, part: &Part) -> Vec<u64> {
        self.of(part).iter().map(|element| element.value).collect()
    }

    fn store(&mut self, part: &Part, values: impl IntoIterator<Item = u64>) {
        self.of_mut(part).zip(values).for_each(|(element, value)| element.value = value);
    }
}

fn process_of(call: &Call) -> usize {
    match call.place {
        Where::Line { process, .. } => process,
        Where::Pool => POOL,
    }
}

/// A call runs at most once, never if it was cancelled, and not before the calls that it follows.
fn check_report(round: &Round, at: usize, record: &Record) -> Result<(), String> {
    let Step::Call(call) = &round.steps[at] else { return Ok(()) };
    let times = record.ran.iter().filter(|&&step| step == at).count();
    let expected = usize::from(call.orders.reports);
    let right = match record.outcomes[&at].as_ref().map_err(|error| error.kind()) {
        Err(Cancelled) => times == 0,
        Err(ProcessDied) => times <= expected,
        _ => times == expected,
    };
    if !right {
        return Err(format!("it reported {times} times"));
    }
    let later = record.ran.iter().skip_while(|&&step| step != at);
    let mut overtaken = later.filter(|step| call.after.contains(step));
    overtaken.next().map_or(Ok(()), |step| Err(format!("it ran before step {step}")))
}
