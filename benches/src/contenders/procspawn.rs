//! procspawn: a pool of one process, with `Shmem` for large data.

use anyhow::Result;
use bytemuck::cast_slice;
use procspawn::serde::{Shmem, with_ipc_mode};
use procspawn::{JoinHandle, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use crate::measure::{calls, data, footprint};
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

pub fn run(trial: &Trial) -> Result<Figures> {
    use Workload::*;
    match trial.workload {
        Call | OneCore | Hogs | Threads | Silence => calls::blocking(trial, || {
            let pool = Pool::new(1)?;
            Ok(move |a, b| Ok(add(&pool, a, b).join()?))
        }),
        Queue => {
            // Each queued call holds several descriptors.
            let maximum = getrlimit(Resource::Nofile).maximum;
            setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
            let pool = Pool::new(1)?;
            calls::queue(trial, |a, b| Ok(add(&pool, a, b)), |call| Ok(call.join()?))
        }
        Slices => {
            let pool = Pool::new(1)?;
            data::slices(trial, |a, x, y| {
                let share = |floats| Shmem::from_bytes(cast_slice(floats));
                let result = spawn_shared(&pool, (a, share(x), share(y)), saxpy).join()?;
                y.copy_from_slice(cast_slice(&result));
                Ok(())
            })
        }
        Rich => {
            let pool = Pool::new(1)?;
            data::rich(trial, |records| Ok(pool.spawn(records, |records| records).join()?))
        }
        Start => {
            let launch = || {
                let pool = Pool::new(1)?;
                calls::once(|a, b| Ok(add(&pool, a, b).join()?))?;
                Ok(pool)
            };
            calls::start(trial, launch, |pool| {
                pool.shutdown();
                Ok(())
            })
        }
        Idle => {
            let pool = Pool::new(1)?;
            let worker = pool.spawn((), |()| std::process::id()).join()?;
            footprint::idle(trial, worker, |a, b| Ok(add(&pool, a, b).join()?))
        }
        Sweep => sweep(trial),
        _ => trial.not_entered(),
    }
}

fn add(pool: &Pool, a: u64, b: u64) -> JoinHandle<u64> {
    pool.spawn((a, b), |(a, b)| a + b)
}

/// `Pool::spawn` alone encodes a `Shmem` argument as plain bytes, which its worker cannot decode.
fn spawn_shared<A: Serialize + DeserializeOwned>(
    pool: &Pool,
    arguments: A,
    function: fn(A) -> Shmem,
) -> JoinHandle<Shmem> {
    with_ipc_mode(|| pool.spawn(arguments, function))
}

/// `Shmem` is read-only, so the result is a copy.
fn saxpy((a, x, y): (f32, Shmem, Shmem)) -> Shmem {
    let mut y = cast_slice(&y).to_vec();
    data::saxpy(a, cast_slice(&x), &mut y);
    Shmem::from_bytes(cast_slice(&y))
}

fn sweep(trial: &Trial) -> Result<Figures> {
    /// Below this, making shared memory costs more than the socket does.
    const SHARED_FROM: usize = 1 << 20;
    fn incremented(mut bytes: Vec<u8>) -> Vec<u8> {
        data::increment(&mut bytes);
        bytes
    }
    let pool = Pool::new(1)?;
    data::sweep(trial, |bytes| {
        if bytes.len() < SHARED_FROM {
            let call = pool.spawn(ByteBuf::from(&*bytes), |bytes| {
                ByteBuf::from(incremented(bytes.into_vec()))
            });
            bytes.copy_from_slice(&call.join()?);
        } else {
            let call = spawn_shared(&pool, Shmem::from_bytes(bytes), |bytes| {
                Shmem::from_bytes(&incremented(bytes.to_vec()))
            });
            bytes.copy_from_slice(&call.join()?);
        }
        Ok(())
    })
}
