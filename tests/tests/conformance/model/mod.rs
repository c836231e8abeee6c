//! Random graphs of calls, events, buffers, their parts and failures must match a sequential model.
//!
//! A seed gives a [`script`], which the [`world`] plays on real sinks, waiting as little as it can.
//! The [`rules`] then replay it in the order of queueing, and judge each outcome.
//! Graphs of shared [`results`] have a model of their own. `OFFLOAD_MODEL_SEEDS=100..200` chooses other seeds.

mod results;
mod rules;
mod script;
mod work;
mod world;

use std::env;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use offload_tests::{TIME_LIMIT, limited, on_local};

use self::rules::Model;
use self::script::Round;
use self::world::World;

fn seeds() -> Range<u64> {
    let Ok(chosen) = env::var("OFFLOAD_MODEL_SEEDS") else {
        return 0..if on_local() { 20 } else { 3 };
    };
    let parse = |(from, to): (&str, &str)| Some(from.trim().parse().ok()?..to.trim().parse().ok()?);
    chosen.split_once("..").and_then(parse).expect("write OFFLOAD_MODEL_SEEDS as FROM..TO")
}

fn play(seed: u64, report: &mpsc::Sender<Round>) -> Result<(), String> {
    let (mut world, mut model) = (World::new(), Model::new());
    for round in script::generate(seed) {
        report.send(round.clone()).unwrap();
        let record = world.play(&round)?;
        let dead = model.judge(&round, &record).map_err(|why| format!("{why}\n\n{record}"))?;
        for process in dead.into_iter().chain(round.shut_down) {
            model.renew(process, world.renew(process));
        }
    }
    Ok(())
}

#[test]
fn random_graphs_of_shared_results_outlive_deaths_as_their_retries_allow() {
    for seed in seeds() {
        limited(move || results::play(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}")));
    }
}

#[test]
fn random_graphs_match_a_sequential_model() {
    for seed in seeds() {
        let (report, started) = mpsc::channel();
        let player = thread::spawn(move || play(seed, &report));
        let mut script = String::new();
        let verdict = loop {
            match started.recv_timeout(TIME_LIMIT) {
                Ok(round) => script += &round.to_string(),
                Err(RecvTimeoutError::Timeout) => break Err("it hangs".to_owned()),
                Err(_) => break player.join().unwrap_or(Err("it panicked".to_owned())),
            }
        };
        if let Err(why) = verdict {
            panic!("{script}\nin the last round above, of seed {seed}: {why}");
        }
    }
}
