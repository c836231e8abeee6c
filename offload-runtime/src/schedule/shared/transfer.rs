//! The control calls that move and free shared values.

use std::mem;
use std::sync::Arc;

use offload_sink::wire::message::{Message, Part, try_copy};

use crate::schedule::peers;
use crate::schedule::sink::{Sink, Verdict};
use crate::schedule::watchdog::Watchdog;
use crate::schedule::workers::UNLIMITED;
use crate::sink_side::shared::{FETCH, FORGET, KEEP, PULL};
use crate::{Error, ErrorKind, Result, builtin, trace};

/// If the value `is_passed_on`, the sink keeps its encoding.
pub(super) fn upload(sink: &Sink, id: u64, bytes: &[u8], is_passed_on: bool) -> Result<()> {
    let parts = vec![Part::Borrowed(bytes)];
    let message = Message { parts, ..builtin::message(&(id, is_passed_on)) };
    sink.control().call(&KEEP, &message).map(drop)
}

/// `None` if the sink has died.
pub(super) fn download(sink: &Arc<Sink>, id: u64, size: usize) -> Result<Option<Vec<u8>>> {
    let _watchdog = watch(sink, size)?;
    let fetch = || sink.control().call(&FETCH, &builtin::message(&id));
    let reply = match trace::transfer("download", sink.pid, size, fetch) {
        Err(_) if sink.is_dead() => return Ok(None),
        reply => reply?,
    };
    let malformed =
        || Error::new(ErrorKind::Encoding, "a sink did not send the `Shared` that it has");
    let part = reply.parts.first().ok_or_else(malformed)?;
    part.private().and_then(try_copy).map(Some).ok_or_else(|| {
        let text = format!("the source has no memory for a `Shared` of {} bytes", part.len());
        Error::new(ErrorKind::Limit, text)
    })
}

/// A confined sink must not hold up those who need its value, by never giving it.
fn watch(sink: &Arc<Sink>, size: usize) -> Result<Option<Arc<Watchdog>>> {
    let Some(most) = sink.link.message_limit() else { return Ok(None) };
    sink.driver.start()?;
    let watchdog = Watchdog::new(sink, |limit| {
        let text = format!("the sink had not given a `Shared` after {limit:?}, and was killed");
        Verdict::Broken(Error::new(ErrorKind::ProcessDied, text))
    });
    watchdog.set(Some(sink.grace(size.min(most.try_into().unwrap_or(usize::MAX)))));
    Ok(Some(watchdog))
}

/// Has `sink` take the value from `peer`. Returns whether it did.
pub(super) fn pull(sink: &Arc<Sink>, peer: &Arc<Sink>, id: u64, size: usize) -> Result<bool> {
    peers::pull(sink, peer, size, &PULL, &id)
}

/// Values that are dropped while one control call runs all go with the next.
pub(super) fn free(sink: Arc<Sink>, id: u64) {
    if sink.is_dead() {
        return;
    }
    let mut holdings = sink.holdings();
    holdings.garbage.push(id);
    if holdings.garbage.len() > 1 {
        return;
    }
    drop(holdings);
    // After a long shortage of threads, the values stay until the sink ends.
    let _ = UNLIMITED.insist(move || {
        let mut control = sink.control();
        let ids = mem::take(&mut sink.holdings().garbage);
        let _ = control.call(&FORGET, &builtin::message(&ids));
    });
}
