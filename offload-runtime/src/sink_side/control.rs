//! The run functions with which the scheduler controls a sink.

use offload_sink::function::Incoming;
use offload_sink::pipeline::{self, Notice};
use offload_sink::process::is_confined;
use offload_sink::wire::message::{Failure, Message, Status};

use super::hooks::{self, When};
use crate::builtin::{Served, builtin, put, take};

/// For a `sandbox` function, which is about to run in this sink.
#[inline]
pub fn require_sandbox() -> crate::Result<()> {
    let text = "it is marked `sandbox`, and this sink is not confined; call it from the source, and give it \
                no place, or one with `ProcessBuilder::sandbox`";
    if is_confined() { Ok(()) } else { Err(crate::Error::misuse(text)) }
}

builtin!(pub(crate) PING, "Pipeline::new", serve_ping);

fn serve_ping(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    Ok(())
}

builtin!(pub(crate) WITHDRAW, "CallHandle::cancel", serve_withdraw);

fn serve_withdraw(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let (lane, call) = take(&mut request.misc)?;
    let is_withdrawn = pipeline::withdraw(lane, call);
    if !is_withdrawn {
        pipeline::notify(lane, call, Notice::Cancelled);
    }
    put(reply, &is_withdrawn);
    Ok(())
}

builtin!(pub(crate) NOTIFY, "telling a running call", serve_notify);

fn serve_notify(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (lane, call, is_cancelled) = take(&mut request.misc)?;
    pipeline::notify(lane, call, if is_cancelled { Notice::Cancelled } else { Notice::LaneWanted });
    Ok(())
}

builtin!(pub(crate) WITHDRAW_ALL, "taking calls back", serve_withdraw_all);

fn serve_withdraw_all(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let (lane, calls) = take(&mut request.misc)?;
    put(reply, &pipeline::withdraw_all(lane, calls));
    Ok(())
}

builtin!(pub(crate) TIME_CALLS, "starting to trace", serve_time_calls);

fn serve_time_calls(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    pipeline::time_calls();
    Ok(())
}

builtin!(pub(crate) START, "on_start", serve_start);

fn serve_start(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    hooks::run(When::Start).map_err(|text| Failure::new(Status::Launch, text))
}

builtin!(pub(crate) STOP, "on_stop", serve_stop);

fn serve_stop(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    hooks::run(When::Stop).map_err(|text| Failure::new(Status::Launch, text))
}
