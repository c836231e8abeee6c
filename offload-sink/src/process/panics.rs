//! Turning a panic into a reply.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use crate::wire::message::{Failure, Status};

thread_local! {
    static LOCATION: Cell<String> = const { Cell::new(String::new()) };
}

/// Notes where each panic happens. The usual hook still prints it, with its backtrace.
pub(super) fn record_locations() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let location = info.location().map(ToString::to_string).unwrap_or_default();
        let _ = LOCATION.try_with(|last| last.set(location));
        print(info);
    }));
}

/// The failure for a panic that this thread has just caught.
#[cold]
pub(crate) fn failure(payload: Box<dyn Any + Send>) -> Failure {
    let message = payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("a panic whose payload is not text");
    let text = format!("{}\n{message}", LOCATION.take());
    // A payload whose destructor panics must not unwind out of the run function.
    if let Err(second) = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
    Failure::new(Status::Panicked, text)
}
