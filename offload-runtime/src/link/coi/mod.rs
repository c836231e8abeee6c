//! The COI link, to a Xeon Phi through Intel's `libcoi_host.so.0`.
//!
//! [`process`], [`pipeline`] and [`buffer`] are safe forms of COI's objects, [`courier`] makes calls
//! with them, and [`emulator`] holds all that only Intel's emulator needs.

mod buffer;
mod courier;
mod emulator;
mod ending;
mod interrupt;
mod lane;
mod library;
mod memory;
mod pipeline;
mod process;
mod results;
mod start;

use std::sync::Arc;

use offload_sink::pipeline::ThreadSpec;

pub(crate) use library::card_count;
pub(crate) use start::launch;

use self::courier::{Courier, Scout};
use self::lane::{Bell, CoiLane};
use self::memory::Memory;
use self::pipeline::Function;
use self::process::Process;
use super::{Lane, Life, Link, RemoteMemory};
use crate::Result;

struct CoiLink {
    process: Arc<Process>,
    function: Function,
    scout: Scout,
    memory: Arc<Memory>,
    bell: Arc<Bell>,
}

impl CoiLink {
    fn new(process: Arc<Process>, function: Function, scout: Scout) -> Self {
        let bell = Arc::<Bell>::default();
        let last_ring = bell.clone();
        process.life.on_end(move || last_ring.ring());
        Self { memory: Arc::new(Memory::new(process.clone())), process, function, scout, bell }
    }
}

impl Link for CoiLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        let courier = Courier::new(self.process.clone(), self.function, thread.clone());
        Ok(Box::new(CoiLane::new(
            courier,
            self.scout.clone(),
            self.memory.clone(),
            self.bell.clone(),
        )))
    }

    fn wait_for_bell(&self) {
        self.bell.wait();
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

    fn life(&self) -> &Life {
        &self.process.life
    }
}

impl Drop for CoiLink {
    fn drop(&mut self) {
        self.kill();
    }
}
