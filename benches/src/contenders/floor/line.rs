//! A blocking call through one cache line.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::thread::futex::{self, Flags};

use super::memory::{self, Line, Signal};
use crate::measure::calls::Add;

/// Longer than a wake-up takes, so that two sides that have slept get back to spinning.
const SPIN: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Spin, and then sleep on a futex.
    SpinFirst,
    /// Sleep on a futex at once.
    Sleep,
}

pub fn connect(wait: Wait) -> Result<impl Add> {
    let (line, sink) = memory::share::<Line>(if wait == Wait::Sleep { "sleep" } else { "spin" })?;
    let mut count = 0;
    Ok(move |a, b| {
        let _owned = &sink;
        count += 1;
        line.arguments[0].store(a, Relaxed);
        line.arguments[1].store(b, Relaxed);
        line.request.post(count);
        line.reply.wait(count, wait);
        Ok(line.sum.load(Relaxed))
    })
}

pub fn serve(wait: Wait) -> Result<()> {
    let line = memory::inherited::<Line>()?;
    for count in 1..u32::MAX {
        line.request.wait(count, wait);
        let [a, b] = &line.arguments;
        line.sum.store(a.load(Relaxed) + b.load(Relaxed), Relaxed);
        line.reply.post(count);
    }
    Ok(())
}

impl Signal {
    #[inline]
    fn post(&self, count: u32) {
        self.count.store(count, SeqCst);
        if self.asleep.load(SeqCst) != 0 {
            let _ = futex::wake(&self.count, Flags::empty(), 1);
        }
    }

    #[inline]
    fn wait(&self, count: u32, wait: Wait) {
        let ready = || self.count.load(Acquire) >= count;
        let mut since = None;
        while !ready() {
            if wait == Wait::SpinFirst {
                for _ in 0..32 {
                    spin_loop();
                    if ready() {
                        return;
                    }
                }
                if since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                    continue;
                }
            }
            self.asleep.store(1, SeqCst);
            let seen = self.count.load(SeqCst);
            if seen < count {
                let _ = futex::wait(&self.count, Flags::empty(), seen, None);
            }
            self.asleep.store(0, Relaxed);
        }
    }
}
