//! The line on which a slow upload shows how far it is.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const QUIET_FOR: Duration = Duration::from_millis(500);
/// Erases the line, and stops a long one from wrapping, which would defeat the next erasure.
const BEGIN: &str = "\r\x1b[K\x1b[?7l";
const END: &str = "\x1b[?7h";

/// Draws only on a terminal. Dropping it erases the line.
pub(super) struct Progress {
    what: String,
    total: u64,
    started: Instant,
    drawn: bool,
}

impl Progress {
    pub(super) fn new(what: String, total: u64) -> Self {
        Self { what, total, started: Instant::now(), drawn: false }
    }

    pub(super) fn show(&mut self, done: u64) {
        let elapsed = self.started.elapsed();
        if elapsed > QUIET_FOR && stderr().is_terminal() {
            let [done, total] = [done, self.total].map(|bytes| bytes as f64 / 1e6);
            let rate = done / elapsed.as_secs_f64();
            draw(&format!("uploading {}: {done:.1} of {total:.1} MB, {rate:.1} MB/s", self.what));
            self.drawn = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            draw("");
        }
    }
}

fn draw(line: &str) {
    let _ = stderr().write_all([BEGIN, line, END].concat().as_bytes());
}
