//! `kill_after`. Such a call is sent only to an empty lane, so its time starts when it is sent.

use std::sync::Arc;

use super::Line;
use crate::schedule::job::Job;
use crate::schedule::task::Task;
use crate::schedule::timer::Timer;

impl Line {
    pub(super) fn start_time_limit(self: &Arc<Self>, task: &Arc<Task>) {
        let limit = task.with_job(|job| job.limit.as_ref().map(|limit| limit.time));
        let Some(time) = limit.flatten() else { return };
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
