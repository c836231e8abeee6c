//! Scripts: rounds of steps, which refer to earlier steps of their round by index.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use fastrand::Rng;

use super::work::{Ending, Orders};

pub const PROCESSES: usize = 3;
/// Two pipelines, and the one that the process lends to the script's thread.
pub const LINES_EACH: usize = 3;
pub const BUFFER_LENS: [usize; 4] = [1, 9, 64, 1100];

const ROUNDS: usize = 12;
const STEPS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Where {
    Line { process: usize, line: usize },
    Pool,
}

/// A range of a buffer's elements.
#[derive(Clone, Debug)]
pub struct Part {
    pub buffer: usize,
    pub range: Range<usize>,
}

impl Part {
    pub fn whole(buffer: usize) -> Self {
        Self { buffer, range: 0..BUFFER_LENS[buffer] }
    }

    /// What the source's own operation on `range` waits for. For no elements, that is the whole buffer.
    pub fn claimed(buffer: usize, range: &Range<usize>) -> Self {
        if range.is_empty() { Self::whole(buffer) } else { Self { buffer, range: range.clone() } }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub place: Where,
    pub after: Vec<usize>,
    pub reads: Option<Part>,
    pub writes: Option<Part>,
    /// Whether its buffers lie inside values. They are then whole.
    pub nests: bool,
    /// Whether it signals a user event, which the next step stands for.
    pub signals: bool,
    pub orders: Orders,
}

#[derive(Clone, Debug)]
pub enum Step {
    Call(Call),
    /// The user event of which the call before it has the only handle.
    SinkSignal,
    /// A user event that the source keeps, until an `Open` signals it or drops it.
    Gate {
        signalled: bool,
    },
    Open(usize),
    Cancel(usize),
    Wait(usize),
    Kill(usize),
    Write {
        buffer: usize,
        range: Range<usize>,
        value: u64,
    },
    Copy {
        buffer: usize,
        at: usize,
        from: usize,
        range: Range<usize>,
    },
    Prefetch {
        part: Part,
        process: usize,
    },
    /// Reads a range, and then fills it if there is a value.
    Map {
        buffer: usize,
        range: Range<usize>,
        fill: Option<u64>,
    },
    /// Clears the poison, and reads the whole buffer.
    Clear(usize),
}

/// Some steps, all of which have ended before the next round starts.
#[derive(Clone)]
pub struct Round {
    pub steps: Vec<Step>,
    /// A process to shut down in order afterwards.
    pub shut_down: Option<usize>,
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().enumerate().try_for_each(|(at, step)| writeln!(f, "{at:3} {step:?}"))?;
        writeln!(f, "the round ends, and shuts down {:?}", self.shut_down)
    }
}

pub fn generate(seed: u64) -> Vec<Round> {
    let mut random = Rng::with_seed(seed);
    (0..ROUNDS).map(|_| Author::new(&mut random).write_round()).collect()
}

/// The steps that are `Gate`s, and that something may have to wait for.
type Gates = BTreeSet<usize>;

/// Writes one round. Before a step that waits, it opens only the gates that the rules say are in the
/// way, so a runtime that orders too much hangs.
struct Author<'r> {
    random: &'r mut Rng,
    /// The odds of each kind of failure, in a hundred.
    trouble: usize,
    steps: Vec<Step>,
    /// The steps that have an event, with what may hold each up.
    events: Vec<(usize, Gates)>,
    closed: Gates,
    lines: [[Gates; LINES_EACH]; PROCESSES],
    /// Each use of a buffer, whether it writes, and what may hold it up.
    uses: Vec<(Part, bool, Gates)>,
}

impl<'r> Author<'r> {
    fn new(random: &'r mut Rng) -> Self {
        Self {
            trouble: [0, 0, 3, 10][random.usize(..4)],
            random,
            steps: Vec::new(),
            events: Vec::new(),
            closed: Gates::new(),
            lines: Default::default(),
            uses: Vec::new(),
        }
    }

    fn write_round(mut self) -> Round {
        for buffer in 0..BUFFER_LENS.len() {
            if self.percent(70) {
                self.steps.push(Step::Clear(buffer));
            }
        }
        while self.steps.len() < STEPS {
            self.add_failure();
            self.add_step();
        }
        self.open(self.closed.clone());
        let shut_down = self.percent(15).then(|| self.random.usize(..PROCESSES));
        Round { steps: self.steps, shut_down }
    }

    fn add_failure(&mut self) {
        if self.percent(self.trouble)
            && let Some((step, _)) = self.recent_event()
            && matches!(self.steps[step], Step::Call(_))
        {
            self.steps.push(Step::Cancel(step));
        }
        if self.percent(self.trouble) && self.percent(10) {
            self.steps.push(Step::Kill(self.random.usize(..PROCESSES)));
        }
    }

    fn add_step(&mut self) {
        let (buffer, other) = self.two_buffers();
        let (range, value) = (self.range(BUFFER_LENS[buffer]), self.random.u64(..));
        let claimed = Part::claimed(buffer, &range);
        match self.random.usize(..100) {
            0..55 => self.add_call(),
            55..62 => {
                let (gate, signalled) = (self.steps.len(), !self.percent(2 * self.trouble));
                self.closed.insert(gate);
                self.add_event(Step::Gate { signalled }, Gates::from([gate]));
            }
            62..65 => self.open(self.closed.first().copied()),
            65..68 => {
                if let Some((step, gates)) = self.recent_event() {
                    self.open(gates);
                    self.steps.push(Step::Wait(step));
                }
            }
            68..75 => {
                let gates = self.claim(None, Some(&claimed), Gates::new());
                self.add_event(Step::Write { buffer, range, value }, gates);
            }
            75..82 => {
                let range = self.range(BUFFER_LENS[buffer].min(BUFFER_LENS[other]));
                let at = self.random.usize(..BUFFER_LENS[buffer] - range.len() + 1);
                let (read, written) =
                    (Part::claimed(other, &range), Part::claimed(buffer, &(at..at + range.len())));
                let gates = self.claim(Some(&read), Some(&written), Gates::new());
                self.add_event(Step::Copy { buffer, at, from: other, range }, gates);
            }
            82..89 => {
                let process = self.random.usize(..PROCESSES);
                let gates = self.claim(Some(&claimed), None, Gates::new());
                self.add_event(Step::Prefetch { part: claimed, process }, gates);
            }
            89..94 => {
                self.open(self.in_the_way(&claimed, false));
                self.steps.push(Step::Map { buffer, range, fill: None });
            }
            94..97 => {
                self.open(self.in_the_way(&claimed, true));
                self.steps.push(Step::Map { buffer, range, fill: Some(value) });
            }
            _ => {
                self.open(self.in_the_way(&Part::whole(buffer), true));
                self.steps.push(Step::Clear(buffer));
            }
        }
    }

    fn add_call(&mut self) {
        let (process, line) = (self.random.usize(..PROCESSES), self.random.usize(..LINES_EACH));
        let in_line = self.percent(85);
        let (input, output) = self.two_buffers();
        let nests = self.percent(20);
        let [reads, writes] = [(input, 40), (output, 35)].map(|(buffer, odds)| {
            let is_whole = nests || self.percent(30);
            let part = if is_whole {
                Part::whole(buffer)
            } else {
                Part { buffer, range: self.range(BUFFER_LENS[buffer]) }
            };
            self.percent(odds).then_some(part)
        });
        let count = [0, 0, 0, 1, 1, 2][self.random.usize(..6)];
        let (after, gates): (_, Vec<_>) = (0..count).filter_map(|_| self.recent_event()).unzip();

        let mut gates: Gates = gates.into_iter().flatten().collect();
        if in_line {
            gates.extend(&self.lines[process][line]);
        }
        let gates = self.claim(reads.as_ref(), writes.as_ref(), gates);
        if in_line {
            self.lines[process][line].extend(&gates);
        }

        let ending = match self.percent(self.trouble) {
            false => Ending::Return,
            true => [Ending::Panic, Ending::Exit][self.random.usize(..2)],
        };
        let orders = Orders {
            step: self.steps.len(),
            salt: self.random.u64(..),
            nap_micros: [0, 0, 200, 1500][self.random.usize(..4)],
            reports: self.percent(50),
            in_line,
            overwrites: !nests && self.percent(25),
            ending,
        };
        let place = if in_line { Where::Line { process, line } } else { Where::Pool };
        let signals = self.percent(12);
        let call = Call { place, after, reads, writes, nests, signals, orders };
        self.add_event(Step::Call(call), gates.clone());
        if signals {
            self.add_event(Step::SinkSignal, gates);
        }
    }

    /// Adds what holds up this use of the buffers to `gates`, and has later uses wait in turn.
    fn claim(&mut self, reads: Option<&Part>, writes: Option<&Part>, mut gates: Gates) -> Gates {
        let uses = [(reads, false), (writes, true)].map(|(part, writes)| Some((part?, writes)));
        uses.into_iter()
            .flatten()
            .for_each(|(part, writes)| gates.extend(self.in_the_way(part, writes)));
        self.uses.extend(
            uses.into_iter().flatten().map(|(part, writes)| (part.clone(), writes, gates.clone())),
        );
        gates
    }

    fn in_the_way(&self, part: &Part, writes: bool) -> Gates {
        let conflicts = self
            .uses
            .iter()
            .filter(|(used, written, _)| (writes || *written) && used.overlaps(part));
        conflicts.flat_map(|(.., gates)| gates).copied().collect()
    }

    fn open(&mut self, gates: impl IntoIterator<Item = usize>) {
        let closed = gates.into_iter().filter(|gate| self.closed.remove(gate));
        self.steps.extend(closed.map(Step::Open));
    }

    fn add_event(&mut self, step: Step, gates: Gates) {
        self.events.push((self.steps.len(), gates));
        self.steps.push(step);
    }

    fn percent(&mut self, odds: usize) -> bool {
        self.random.usize(..100) < odds
    }

    fn recent_event(&mut self) -> Option<(usize, Gates)> {
        self.events.iter().nth_back(self.random.usize(..6)).cloned()
    }

    fn two_buffers(&mut self) -> (usize, usize) {
        let (count, first) = (BUFFER_LENS.len(), self.random.usize(..BUFFER_LENS.len()));
        (first, (first + 1 + self.random.usize(..count - 1)) % count)
    }

    fn range(&mut self, len: usize) -> Range<usize> {
        let (a, b) = (self.random.usize(..len + 1), self.random.usize(..len + 1));
        if self.percent(20) { 0..len } else { a.min(b)..a.max(b) }
    }
}
