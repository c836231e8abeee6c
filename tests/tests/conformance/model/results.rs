//! Random graphs of shared results, with deaths and retries.
//!
//! A value that arrives must be the one that the graph defines. It must arrive if nothing can have failed it, and no
//! function runs more often than its retries allow.

use std::{panic, process};

use fastrand::Rng;
use offload::ErrorKind::{Cancelled, Panicked, ProcessDied, Returned};
use offload::{ErrorKind, Event, Pool, Process, Shared, offload};
use serde::{Deserialize, Serialize};

use super::work::{digest, mix};
use super::world::engine;
use crate::support::Runs;

const STEPS: usize = 120;

/// More than all the deaths of a graph can use up.
const AMPLE: u32 = 10_000;

type Value = Shared<Vec<u64>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Fate {
    Succeeds,
    ExitsOnce,
    Panics,
    Errs,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Orders {
    node: u64,
    len: usize,
    fate: Fate,
}

fn compute(orders: Orders, inputs: impl Iterator<Item = u64>) -> Vec<u64> {
    let seed = inputs.fold(orders.node, mix);
    (0..orders.len as u64).map(|at| mix(seed, at)).collect()
}

#[offload]
fn node(runs: Runs, orders: Orders, inputs: Vec<Value>) -> Result<Vec<u64>, String> {
    match (runs.note(orders.node), orders.fate) {
        (1, Fate::ExitsOnce) => process::exit(3),
        (_, Fate::Panics) => panic::resume_unwind(Box::new("as planned")),
        (_, Fate::Errs) => Err("as planned".into()),
        _ => Ok(compute(orders, inputs.iter().map(|input| digest(input)))),
    }
}

#[offload]
fn look(value: &Value) -> u64 {
    digest(value)
}

#[offload]
fn quit() {
    process::exit(4)
}

/// What the model knows of a call.
#[derive(Debug)]
struct Node {
    orders: Orders,
    retries: u32,
    digest: u64,
    must_fail: bool,
    /// Whether it, and all that it comes from, can be made again after any death.
    is_durable: bool,
}

impl Node {
    fn judge(&self, outcome: offload::Result<u64>, has_deaths: bool) -> Result<(), String> {
        let planned: &[ErrorKind] = match self.orders.fate {
            Fate::Panics => &[Cancelled, Panicked],
            Fate::Errs => &[Cancelled, Returned],
            _ => &[Cancelled],
        };
        let is_at_risk = has_deaths && !self.is_durable;
        let is_right = match &outcome {
            Ok(digest) => !self.must_fail && *digest == self.digest,
            Err(error) if error.kind() == ProcessDied => is_at_risk,
            Err(error) => (self.must_fail || is_at_risk) && planned.contains(&error.kind()),
        };
        is_right.then_some(()).ok_or_else(|| format!("{self:?} gave {outcome:?}"))
    }
}

pub fn play(seed: u64) -> Result<(), String> {
    let (mut random, runs) = (Rng::with_seed(seed), Runs::new());
    let (has_deaths, frailty) = (seed % 4 != 3, [0, 10, 40][seed as usize % 3]);
    let pool = Pool::new(&[engine(0), engine(1), engine(2)], 1).unwrap();
    let mut lone = Process::new(&engine(0)).unwrap();
    let (mut nodes, mut handles) = (Vec::<Node>::new(), Vec::<(usize, Value)>::new());
    let mut ends = Vec::new();
    let fetch = |value: &Value| Shared::try_get(value).map(|value| digest(value));
    for _ in 0..STEPS {
        let chosen = (!handles.is_empty()).then(|| random.usize(..handles.len()));
        match (random.usize(..100), chosen) {
            (0..25, Some(at)) => drop(handles.swap_remove(at)),
            (25..28, Some(at)) => nodes[handles[at].0].judge(fetch(&handles[at].1), has_deaths)?,
            (28..38, Some(at)) => {
                let outcome = look_call(&handles[at].1).on(&pool).retries(AMPLE).run();
                nodes[handles[at].0].judge(outcome, has_deaths)?;
            }
            (38..42, _) if has_deaths => _ = quit_call().on(&pool).run().unwrap_err(),
            (42, _) if has_deaths => lone.kill(),
            (42..44, _) => lone = Process::new(&engine(0)).unwrap(),
            _ => {
                let inputs =
                    Vec::from_iter((0..random.usize(..4)).filter_map(|_| random.choice(&handles)));
                let fate = match random.usize(..100) {
                    0..4 if has_deaths => Fate::ExitsOnce,
                    4 => Fate::Panics,
                    5 => Fate::Errs,
                    _ => Fate::Succeeds,
                };
                let orders = Orders {
                    node: nodes.len() as u64,
                    len: [1, 100, 10_000][random.usize(..3)],
                    fate,
                };
                let is_frail = random.usize(..100) < frailty;
                let (retries, is_lone) =
                    if is_frail { (random.u32(..3), random.bool()) } else { (AMPLE, false) };
                let earlier = || inputs.iter().map(|&&(node, _)| &nodes[node]);
                let model = Node {
                    orders,
                    retries,
                    digest: digest(&compute(orders, earlier().map(|it| it.digest))),
                    must_fail: matches!(fate, Fate::Panics | Fate::Errs)
                        || earlier().any(|it| it.must_fail),
                    is_durable: !is_frail && earlier().all(|it| it.is_durable),
                };
                let call = node_call(
                    runs,
                    orders,
                    inputs.iter().map(|(_, value)| value.clone()).collect(),
                );
                let call = if is_lone { call.on(&lone) } else { call.on(&pool) };
                let value = call.retries(retries).share_ok();
                ends.push(Shared::event(&value));
                handles.push((nodes.len(), value));
                nodes.push(model);
            }
        }
    }
    handles.iter().try_for_each(|(node, value)| nodes[*node].judge(fetch(value), has_deaths))?;
    // Also a call whose handle is gone must end.
    let _ = Event::wait_all(&ends);
    runs.all().into_iter().try_for_each(|(node, count)| {
        let node = &nodes[node as usize];
        let most = if has_deaths { 1 + node.retries } else { 1 };
        (count <= most).then_some(()).ok_or_else(|| format!("{node:?} ran {count} times"))
    })
}
