//! Turning a panic into a reply.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard};

use crate::sync::Lock;
use crate::wire::message::{Failure, Status};

/// Where a panic happened. A payload carries no location, so the two are matched by a hash.
#[derive(Clone)]
struct Record {
    payload: u64,
    location: String,
}

thread_local! {
    static LAST: Cell<Option<Record>> = const { Cell::new(None) };
}

/// The latest panics of all threads, newest first. rayon resumes one in the thread that waits.
static RECENT: Mutex<VecDeque<Record>> = Mutex::new(VecDeque::new());
const MOST_RECENT: usize = 1024;

/// Notes where each panic happens. The usual hook still prints it, with its backtrace.
pub(super) fn record_locations() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let location = info.location().map(ToString::to_string).unwrap_or_default();
        let record = Record { payload: hash(info.payload()), location };
        let _ = LAST.try_with(|last| last.set(Some(record.clone())));
        let mut recent = recent();
        recent.push_front(record);
        recent.truncate(MOST_RECENT);
        drop(recent);
        print(info);
    }));
}

fn recent() -> MutexGuard<'static, VecDeque<Record>> {
    RECENT.locked()
}

fn message(payload: &(dyn Any + Send)) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}

fn hash(payload: &(dyn Any + Send)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(message(payload).ok_or(payload.type_id()))
}

/// The place of this thread's last panic if the payload is like its, or else of the latest such.
fn location(payload: &(dyn Any + Send)) -> Option<String> {
    let hash = hash(payload);
    let is_it = |record: &Record| record.payload == hash;
    let record = LAST.take().filter(is_it).or_else(|| recent().iter().find(|r| is_it(r)).cloned());
    record.map(|record| record.location)
}

/// What a panic that this thread has just caught says. One whose payload is a [`Failure`] stands for that.
#[cold]
pub fn describe(payload: &(dyn Any + Send)) -> Failure {
    payload.downcast_ref().cloned().unwrap_or_else(|| {
        let message = message(payload).unwrap_or("a panic whose payload is not text");
        Failure::new(
            Status::Panicked,
            format!("{}\n{message}", location(payload).unwrap_or_default()),
        )
    })
}

/// The same, and drops the payload.
#[cold]
pub fn failure(payload: Box<dyn Any + Send>) -> Failure {
    let failure = describe(&*payload);
    // A payload whose destructor panics must not unwind out of the run function.
    if let Err(second) = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
    failure
}
