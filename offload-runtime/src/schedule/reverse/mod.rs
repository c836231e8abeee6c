//! Calls from the sink to the source.
//!
//! Links carry only requests to the sink. So the source keeps a standing call there, whose reply is
//! the sink's next request, and sends the answer with a call of its own.

mod caller;
mod listener;
mod signal;

pub(crate) use caller::{call, hang_up};
pub(super) use listener::{is_running_here, listen};
pub(crate) use signal::{RemoteSignal, Signal};
