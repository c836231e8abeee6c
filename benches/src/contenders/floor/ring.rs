//! Queued calls through a ring that both sides poll, each on a CPU of its own.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::Result;

use super::memory::{self, Ring};
use crate::cpus;
use crate::measure::calls::{self, IN_FLIGHT};
use crate::trial::{Figures, Trial};

pub fn run(trial: &Trial) -> Result<Figures> {
    let two = cpus::first(2)?;
    let (ring, _sink) = cpus::confined(&two[1..], || memory::share::<Ring>("ring"))?;
    let (mut sent, mut collected, mut done) = (0, 0, 0);
    let submit = move |a, b| {
        ring.arguments[slot(sent)][0].store(a, Relaxed);
        ring.arguments[slot(sent)][1].store(b, Relaxed);
        sent += 1;
        ring.sent.0.store(sent, Release);
        Ok(())
    };
    let collect = move |()| {
        await_past(collected, &ring.done.0, &mut done);
        let sum = ring.sums[slot(collected)].load(Relaxed);
        collected += 1;
        Ok(sum)
    };
    cpus::confined(&two[..1], || calls::queue(trial, submit, collect))
}

pub fn serve() -> Result<()> {
    let ring = memory::inherited::<Ring>()?;
    let mut sent = 0;
    for call in 0..u64::MAX {
        await_past(call, &ring.sent.0, &mut sent);
        let [a, b] = &ring.arguments[slot(call)];
        ring.sums[slot(call)].store(a.load(Relaxed) + b.load(Relaxed), Relaxed);
        ring.done.0.store(call + 1, Release);
    }
    Ok(())
}

fn slot(call: u64) -> usize {
    call as usize % IN_FLIGHT
}

/// Reads the other side's index only once the copy in `seen` is used up.
#[inline]
fn await_past(call: u64, index: &AtomicU64, seen: &mut u64) {
    while *seen <= call {
        spin_loop();
        *seen = index.load(Acquire);
    }
}
