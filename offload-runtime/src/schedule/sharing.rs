//! Queueing a call whose result stays in its sink.

use std::sync::Arc;

use offload_sink::registry::FunctionId;
use offload_sink::wire::object::Access;

use super::arguments::Arguments;
use super::call::Venue;
use super::place::Route;
use super::process::Retry;
use super::shared::{Request, SharedValue};
use super::submit;
use super::succession::Succession;
use crate::{Error, Result};

/// `encoder` is the function that encodes the result there.
pub(crate) fn share(mut arguments: Arguments<'_>, encoder: Option<FunctionId>) -> Arc<SharedValue> {
    if arguments.foreign.is_some() {
        let text = "a C function's result cannot stay in its sink; use `run` and `Shared::new`";
        arguments.fail(Error::misuse(text));
    }
    (arguments.encoder, arguments.options_mut().kill_on_drop) = (encoder, false);
    let request = copy_request(&arguments).unwrap_or_else(|error| {
        arguments.fail(error);
        None
    });
    let ((value, output), automatic) = (SharedValue::unmade(), arguments.automatic);
    arguments.attach(output, Access::Move);
    let pending = submit::enqueue(arguments, &[]);
    pending.detach();
    let pool = pending.route().and_then(Route::pool);
    pool.inspect(|pool| value.set_pool(pool));
    let venue = || -> Option<Arc<dyn Venue>> {
        match pending.route()? {
            Route::Queue(_) => None,
            Route::Pool(_) | Route::Map(_) => Some(pool?.clone()),
            Route::Succession(first) => {
                Some(Succession::new(first.queue(), || automatic.retry_queue(Retry::Values)))
            }
        }
    };
    value.set_maker(pending.event(), request.and_then(|request| Some((request, venue()?))));
    value
}

/// `None` unless the call could be made again at any later time: a buffer or an event may have changed by then.
fn copy_request(arguments: &Arguments<'_>) -> Result<Option<Request>> {
    if arguments.options.retries == 0 || arguments.failure.is_some() {
        return Ok(None);
    }
    let lineage = |(value, access): (&SharedValue, _)| (value.lineage(), access);
    let inputs = arguments.objects.each_as().map(|input| input.map(lineage)).collect::<Option<_>>();
    inputs.map(|inputs| Request::copy(arguments, inputs)).transpose()
}
