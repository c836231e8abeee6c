//! Plays rounds on real sinks, and records what came of each step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, mem};

use offload::{Buffer, CallHandle, Engine, Event, Pipeline, Pool, Process, Result, UserEvent};

use super::script::{BUFFER_LENS, Call, LINES_EACH, PROCESSES, Part, Round, Step, Where};
use super::work::{self, RAN};

/// The engine of a process. The pool has a process like each of the first two.
pub fn engine(process: usize) -> Engine {
    let mut engines = Engine::all().unwrap();
    // An image for another CPU cannot run on this one.
    if env::var_os("OFFLOAD_IMAGE").is_none() {
        engines.insert(1, Engine::local());
    }
    engines[process % engines.len()].clone()
}

/// What one round showed.
#[derive(Default)]
pub struct Record {
    /// By step: a call's result, what a map saw, or nothing.
    pub outcomes: BTreeMap<usize, Result<Vec<u64>>>,
    /// The calls for which `cancel` returned true.
    pub cancelled: Vec<usize>,
    /// The calls that reported, in order.
    pub ran: Vec<usize>,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (step, outcome) in &self.outcomes {
            writeln!(f, "{step:3} {:?}", outcome.as_ref().map(|values| work::digest(values)))?;
        }
        write!(f, "cancelled {:?}, ran {:?}", self.cancelled, self.ran)
    }
}

struct Sink {
    process: Process,
    pipelines: [Pipeline; LINES_EACH - 1],
}

impl Sink {
    fn start(index: usize) -> Self {
        let process = Process::new(&engine(index)).unwrap();
        Self { pipelines: std::array::from_fn(|_| Pipeline::new(&process).unwrap()), process }
    }
}

pub struct World {
    sinks: [Sink; PROCESSES],
    pool: Pool,
    buffers: [Arc<Buffer<u64>>; BUFFER_LENS.len()],
}

/// The handles of a round's steps, by index.
#[derive(Default)]
struct Handles {
    calls: BTreeMap<usize, CallHandle<'static, u64>>,
    events: BTreeMap<usize, Event>,
    gates: BTreeMap<usize, UserEvent>,
}

impl World {
    pub fn new() -> Self {
        Self {
            sinks: std::array::from_fn(Sink::start),
            pool: Pool::new(&[engine(0), engine(1)], 1).unwrap(),
            buffers: BUFFER_LENS.map(|len| Arc::new(Buffer::zeroed(len).unwrap())),
        }
    }

    /// Replaces a process. Returns whether the old one shut down in order.
    pub fn renew(&mut self, index: usize) -> bool {
        let old = mem::replace(&mut self.sinks[index], Sink::start(index));
        old.process.shutdown(Duration::MAX).is_ok_and(|status| status.success())
    }

    /// Fails if something shows that the record would not.
    pub fn play(&mut self, round: &Round) -> Result<Record, String> {
        let (mut handles, mut record) = (Handles::default(), Record::default());
        for at in 0..round.steps.len() {
            self.take_step(round, at, &mut handles, &mut record)?;
        }
        for (step, event) in handles.events {
            let outcome = match handles.calls.remove(&step) {
                Some(call) => call.wait().map(|result| vec![result]),
                None => event.wait().map(|()| Vec::new()),
            };
            if event.wait_timeout(Duration::ZERO).ok() != outcome.is_ok().then_some(true) {
                return Err(format!("the event of step {step} disagrees with {outcome:?}"));
            }
            record.outcomes.insert(step, outcome);
        }
        record.ran = mem::take(&mut RAN.lock().unwrap());
        Ok(record)
    }

    fn take_step(
        &mut self,
        round: &Round,
        at: usize,
        handles: &mut Handles,
        record: &mut Record,
    ) -> Result<(), String> {
        let mut note = |event| drop(handles.events.insert(at, event));
        match round.steps[at].clone() {
            Step::Call(call) => self.queue(at, &call, handles),
            Step::SinkSignal => {}
            Step::Gate { .. } => note(handles.gates.entry(at).or_default().event()),
            Step::Open(gate) => {
                handles.check_held(round, gate)?;
                let event = handles.gates.remove(&gate).expect("a gate is opened once");
                if matches!(round.steps[gate], Step::Gate { signalled: true }) {
                    event.signal();
                }
            }
            Step::Cancel(step) => {
                let Step::Call(call) = &round.steps[step] else { unreachable!() };
                let held = call.after.iter().any(|event| handles.gates.contains_key(event));
                if handles.calls[&step].cancel() {
                    record.cancelled.push(step);
                } else if held && handles.events[&step].wait_timeout(Duration::ZERO).is_ok() {
                    return Err(format!(
                        "step {step} cannot have started, yet it is not cancelled"
                    ));
                }
            }
            Step::Wait(step) => drop(handles.events[&step].wait()),
            Step::Kill(process) => self.sinks[process].process.kill(),
            Step::Write { buffer, range, value } => {
                note(own(&mut self.buffers[buffer]).write(range.start, &vec![value; range.len()]));
            }
            Step::Copy { buffer, at, from, range } => {
                let [to, from] = self.buffers.get_disjoint_mut([buffer, from]).unwrap();
                note(own(to).copy_from(at, from, range));
            }
            Step::Prefetch { part, process } => {
                note(
                    self.buffers[part.buffer]
                        .slice(part.range)
                        .prefetch(&self.sinks[process].process),
                );
            }
            Step::Map { buffer, range, fill } => {
                let seen = match fill {
                    None => self.buffers[buffer].try_map(range).map(<[u64]>::to_vec),
                    Some(value) => {
                        own(&mut self.buffers[buffer]).try_map_mut(range).map(|values| {
                            values.iter_mut().map(|old| mem::replace(old, value)).collect()
                        })
                    }
                };
                record.outcomes.insert(at, seen);
            }
            Step::Clear(buffer) => {
                let mut clear = || {
                    own(&mut self.buffers[buffer]).clear_poison();
                    self.buffers[buffer].try_map(..).map(<[u64]>::to_vec)
                };
                // Each process, the pool's two included, may die between the clearing and the map.
                record.outcomes.insert(
                    at,
                    (0..PROCESSES + 2).fold(clear(), |seen, _| seen.or_else(|_| clear())),
                );
            }
        }
        Ok(())
    }

    fn queue(&mut self, at: usize, step: &Call, handles: &mut Handles) {
        let (orders, signal) = (step.orders, step.signals.then(UserEvent::new));
        handles.events.extend(signal.iter().map(|signal| (at + 1, signal.event())));
        if step.nests {
            let [input, output] = [&step.reads, &step.writes]
                .map(|part| Some(self.buffers[part.as_ref()?.buffer].clone()));
            let call = work::nested_call(&input, output, orders, signal);
            return Self::enqueue(call, (&self.sinks, &self.pool), at, step, handles);
        }
        let (mut input, mut output) = (None, None);
        for (index, buffer) in self.buffers.iter_mut().enumerate() {
            let range = |part: &Option<Part>| {
                part.clone().filter(|part| part.buffer == index).map(|part| part.range)
            };
            if let Some(range) = range(&step.reads) {
                input = Some(buffer.slice(range));
            } else if let Some(range) = range(&step.writes) {
                output = Some(own(buffer).slice_mut(range));
            }
        }
        let output =
            output.as_deref_mut().map(|part| if orders.overwrites { part.discard() } else { part });
        let call = match (input.as_deref(), output) {
            (None, None) => work::plain_call(orders, signal),
            (Some(input), None) => work::read_call(input, orders, signal),
            (None, Some(output)) => work::write_call(output, orders, signal),
            (Some(input), Some(output)) => work::read_and_write_call(input, output, orders, signal),
        };
        Self::enqueue(call, (&self.sinks, &self.pool), at, step, handles);
    }

    fn enqueue(
        call: offload::Call<'_, '_, u64>,
        (sinks, pool): (&[Sink], &Pool),
        at: usize,
        step: &Call,
        handles: &mut Handles,
    ) {
        let call = match step.place {
            Where::Pool => call.on(pool),
            Where::Line { process, line } => match sinks[process].pipelines.get(line) {
                Some(pipeline) => call.on(pipeline),
                None => call.on(&sinks[process].process),
            },
        };
        let call = step.after.iter().fold(call, |call, event| call.after(&handles.events[event]));
        let call = call.enqueue();
        handles.events.insert(at, call.event());
        handles.calls.insert(at, call);
    }
}

fn own(buffer: &mut Arc<Buffer<u64>>) -> &mut Buffer<u64> {
    Arc::get_mut(buffer).unwrap()
}

impl Handles {
    /// No call that waits for a closed gate has succeeded.
    fn check_held(&self, round: &Round, gate: usize) -> Result<(), String> {
        let escaped = |&&at: &&usize| {
            matches!(&round.steps[at], Step::Call(call) if call.after.contains(&gate))
                && matches!(self.events[&at].wait_timeout(Duration::ZERO), Ok(true))
        };
        let escaped = self.calls.keys().find(escaped);
        escaped.map_or(Ok(()), |at| Err(format!("step {at} ran before gate {gate} opened")))
    }
}
