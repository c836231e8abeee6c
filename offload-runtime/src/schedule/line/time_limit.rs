//! `kill_after`. Such a call is sent only to an empty lane, so it starts as soon as it has arrived.

use std::sync::Arc;
use std::time::Duration;

use super::Line;
use crate::schedule::errands;
use crate::schedule::job::Job;
use crate::schedule::task::{Observer, Task};
use crate::schedule::timer::Timer;

/// A request of up to so many bytes counts as having arrived when it is sent.
const ARRIVES_AT_ONCE: usize = 16 << 10;

impl Line {
    /// For a task whose request, of `size` bytes, has just been sent.
    pub(super) fn start_time_limit(self: &Arc<Self>, task: &Arc<Task>, size: usize) {
        let limit = task.with_job(|job| job.limit.as_ref().map(|limit| limit.time));
        let Some(time) = limit.flatten() else { return };
        // A stream keeps its order, so the request has arrived once a later one is answered.
        let travels = size > ARRIVES_AT_ONCE && self.sink.link.memory().is_some();
        let fence = travels.then(|| errands::queue_ping(&self.sink).ok()).flatten();
        let (line, task) = (self.clone(), task.clone());
        let start = Observer::Callback(Box::new(move || line.start_timer(&task, time)));
        let unobserved = match fence {
            Some(fence) => fence.observe(start),
            None => Some(start),
        };
        if let Some(Observer::Callback(start)) = unobserved {
            start();
        }
    }

    fn start_timer(self: &Arc<Self>, task: &Arc<Task>, time: Duration) {
        let (line, late) = (self.clone(), Arc::downgrade(task));
        let expire = move || {
            // Its reply may be here, unread.
            line.poke();
            // Under the task's lock, so that whoever sees it end also sees its sink doomed.
            let kill = |job: &mut Job| {
                job.limit.iter_mut().for_each(|limit| limit.expired = true);
                line.sink.doom();
            };
            late.upgrade().and_then(|task| task.with_job(kill));
        };
        match Timer::start(time, expire) {
            Ok(timer) => {
                task.with_job(|job| job.limit.as_mut().map(|limit| limit.timer = Some(timer)));
            }
            // A call that cannot be limited must not run on.
            Err(error) => self.sink.abort(error),
        }
    }
}
