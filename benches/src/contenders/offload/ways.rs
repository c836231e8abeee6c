//! The ways to make a small call, other than the plain one.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use offload::{Buffer, CallHandle, Engine, Pool, Resident, offload};
use tokio::runtime::{Builder, Runtime};

use crate::measure::calls::{ADDEND, IN_FLIGHT, check_sum};
use crate::measure::ways::{self, Batch, one_by_one};
use crate::measure::{median, samples};
use crate::trial::{Figures, Trial};
use crate::workload::Way;

/// Never reached.
const TIME_LIMIT: Duration = Duration::from_secs(10);

const CHAIN: usize = 100;

#[offload]
fn add(a: u64, b: u64) -> u64 {
    a + b
}

#[offload]
async fn add_async(a: u64, b: u64) -> u64 {
    a + b
}

#[offload(sandbox)]
fn add_confined(a: u64, b: u64) -> u64 {
    a + b
}

#[offload(source)]
fn add_in_source(a: u64, b: u64) -> u64 {
    a + b
}

/// Returns whether every sum was right.
#[offload]
fn call_back(calls: u64) -> bool {
    (0..calls).all(|a| add_in_source(a, ADDEND) == a + ADDEND)
}

/// Likewise.
#[offload]
fn call_closure(calls: u64, mut add: impl FnMut(u64, u64) -> u64) -> bool {
    (0..calls).all(|a| add(a, ADDEND) == a + ADDEND)
}

#[offload]
fn keep(b: u64) -> Resident<u64> {
    Resident::new(b)
}

#[offload]
fn add_resident(a: u64, b: &mut Resident<u64>) -> u64 {
    a + *b.get_mut()
}

#[offload]
fn add_buffer(a: u64, b: &mut Buffer<u64>) -> u64 {
    a + b.map_mut()[0]
}

#[offload]
fn nap() {
    thread::sleep(Duration::from_millis(1));
}

pub fn run(trial: &Trial, way: Way) -> Result<Figures> {
    let pool = || Pool::new(&[Engine::local()], 1);
    match way {
        Way::Limited => {
            time(trial, one_by_one(|a| Ok(add_call(a, ADDEND).kill_after(TIME_LIMIT).run()?)))
        }
        Way::WithResident => {
            let mut b = keep(ADDEND);
            time(trial, one_by_one(|a| Ok(add_resident(a, &mut b))))
        }
        Way::WithBuffer => {
            let mut b = Buffer::from_slice(&[ADDEND])?;
            time(trial, one_by_one(|a| Ok(add_buffer(a, &mut b))))
        }
        Way::Pooled => {
            let pool = pool()?;
            time(trial, one_by_one(|a| Ok(add_call(a, ADDEND).on(&pool).run()?)))
        }
        Way::PoolQueue => {
            let pool = pool()?;
            time(trial, queued(IN_FLIGHT, |a, _| add_call(a, ADDEND).on(&pool).spawn()))
        }
        Way::Map => {
            let pool = pool()?;
            time(trial, |calls| {
                let sums = pool.map(0..calls, |a| add_call(a, ADDEND));
                (0..).zip(sums).try_for_each(|(a, sum)| check_sum(a, sum?))
            })
        }
        Way::Chained => {
            let link = |a, last: Option<&Sum>| match last {
                Some(last) => add_call(a, ADDEND).after(&last.event()).spawn(),
                None => add_call(a, ADDEND).spawn(),
            };
            time(trial, queued(CHAIN, link))
        }
        Way::Awaited => time(trial, awaited(async |a| Ok(add_async(a, ADDEND).await))?),
        Way::Service => {
            let pool = pool()?;
            let call = async |a| Ok(add_call(a, ADDEND).on(&pool).kill_after(TIME_LIMIT).await?);
            time(trial, awaited(call)?)
        }
        Way::Sandboxed => time(trial, one_by_one(|a| Ok(add_confined(a, ADDEND)))),
        Way::Reverse => time(trial, |calls| {
            ensure!(call_back(calls), "a reverse call gave a wrong result");
            Ok(())
        }),
        Way::Callback => time(trial, |calls| {
            ensure!(call_closure(calls, |a, b| a + b), "a callback gave a wrong result");
            Ok(())
        }),
    }
}

fn time(trial: &Trial, way: impl Batch) -> Result<Figures> {
    ways::in_turns(trial, way, one_by_one(|a| Ok(add(a, ADDEND))))
}

pub type Sum = CallHandle<'static, u64>;

/// Keeps `depth` calls in flight. `spawn` also gets the call before.
pub fn queued(depth: usize, mut spawn: impl FnMut(u64, Option<&Sum>) -> Sum) -> impl Batch {
    let mut queue = VecDeque::<(u64, Sum)>::with_capacity(depth);
    let collect = |(a, call): (u64, Sum)| check_sum(a, call.wait()?);
    move |calls| {
        for a in 0..calls {
            if queue.len() == depth {
                queue.pop_front().map_or(Ok(()), collect)?;
            }
            queue.push_back((a, spawn(a, queue.back().map(|(_, last)| last))));
        }
        queue.drain(..).try_for_each(collect)
    }
}

fn awaited(add: impl AsyncFn(u64) -> Result<u64>) -> Result<impl Batch> {
    let runtime: Runtime = Builder::new_current_thread().build()?;
    Ok(move |calls| {
        runtime.block_on(async {
            for a in 0..calls {
                check_sum(a, add(a).await?)?;
            }
            Ok(())
        })
    })
}

/// How long the first poll of a slow call keeps the executor, when the calls before it were quick.
pub fn poll(trial: &Trial) -> Result<Figures> {
    let mut quick_calls = awaited(async |a| Ok(add_async(a, ADDEND).await))?;
    let sample = || {
        quick_calls(100)?;
        let mut call = nap_call().spawn();
        let start = Instant::now();
        let polled = Pin::new(&mut call).poll(&mut Context::from_waker(Waker::noop()));
        let seconds = start.elapsed().as_secs_f64();
        match polled {
            std::task::Poll::Ready(result) => result?,
            std::task::Poll::Pending => call.wait()?,
        }
        Ok(seconds)
    };
    Ok(vec![median(samples(trial.round(), sample)?)])
}
