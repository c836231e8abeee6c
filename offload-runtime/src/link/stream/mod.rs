//! The source's end of a byte stream to a sink.

use std::process::Child;

use offload_sink::wire::handshake::Hello;

use super::Connection;
use crate::Result;

/// Shakes hands with the sink that `child` is about to run, and reaps `child` whatever happens.
pub(crate) fn connect(
    _child: Child,
    _hello: &Hello,
    _rebuild: Option<String>,
    _place: &str,
) -> Result<Connection> {
    todo!()
}
