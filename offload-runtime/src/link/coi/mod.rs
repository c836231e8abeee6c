//! The COI link, to a Xeon Phi through Intel's `libcoi_host.so.0`.
//!
//! [`process`], [`pipeline`] and [`buffer`] are safe forms of COI's objects, [`client`] makes calls
//! with them, and [`emulator`] holds all that only Intel's emulator needs.

mod buffer;
mod channel;
mod client;
mod creation;
mod emulator;
mod ending;
mod interrupt;
mod lane;
mod library;
mod memory;
mod pipeline;
mod process;
mod raw;
mod results;
mod start;

use std::sync::Arc;
use std::time::Instant;

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::channel::{Receiver, Sender};

pub(crate) use library::card_count;
pub(crate) use start::launch;

use self::client::{Client, Prober};
use self::lane::CoiLane;
use self::memory::Memory;
use self::pipeline::Function;
use self::process::Process;
use super::parker::Parker;
use super::{Lane, Life, Link, RemoteMemory};
use crate::Result;

struct CoiLink {
    process: Arc<Process>,
    function: Function,
    prober: Prober,
    memory: Arc<Memory>,
    driver: Arc<Parker>,
}

impl CoiLink {
    fn new(process: Arc<Process>, function: Function, prober: Prober) -> Self {
        let driver = Arc::default();
        Self { memory: Arc::new(Memory::new(process.clone())), process, function, prober, driver }
    }
}

impl Link for CoiLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        let client = Client::new(self.process.clone(), self.function, thread.clone());
        Ok(Box::new(CoiLane::new(
            client,
            self.prober.clone(),
            self.memory.clone(),
            self.driver.clone(),
        )))
    }

    fn open_channel(&self) -> (Sender, Box<dyn Receiver>) {
        let client = || Client::new(self.process.clone(), self.function, ThreadSpec::default());
        channel::open([client(), client()], &self.prober)
    }

    fn wait_for_wake(&self, deadline: Option<Instant>, _: bool) {
        self.driver.park(deadline);
    }

    fn wake(&self) {
        self.driver.wake();
    }

    fn memory(&self) -> Option<&dyn RemoteMemory> {
        Some(&*self.memory)
    }

    fn forget_buffer(&self, id: u64) {
        self.memory.forget(id);
    }

    fn close(&self) {
        self.process.close();
    }

    fn kill(&self) {
        self.process.kill(None);
    }

    fn life(&self) -> &Arc<Life> {
        &self.process.life
    }
}

impl Drop for CoiLink {
    fn drop(&mut self) {
        self.kill();
    }
}
