//! The sink's end of the channel. COI carries only calls to the sink, so the source keeps a standing call
//! here for the bytes that go up, and makes a call for those that come down.
//!
//! Those calls stand in for the source's end, and wait here for its credit.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::wire::channel::{Endpoint, PIECE, Receiver, Sender};

/// COI ends a process in order only when no call runs, so the standing call returns this often.
const LONGEST_PULL: Duration = Duration::from_millis(100);

struct FarEnd {
    endpoint: Arc<Endpoint>,
    sender: Sender,
    receiver: Mutex<Box<dyn Receiver>>,
}

static FAR_END: OnceLock<FarEnd> = OnceLock::new();

pub(super) fn install() {
    let [near, far] = [(); 2].map(|()| Arc::<Endpoint>::default());
    let to = |endpoint: Arc<Endpoint>| {
        move |bytes: &[u8], credit| endpoint.deliver(bytes, credit).expect("both ends count alike")
    };
    let (sender, receiver) = far.open(to(near.clone()));
    crate::channel::install(near.open(to(far.clone())));
    FAR_END.get_or_init(|| FarEnd { endpoint: far, sender, receiver: Mutex::new(receiver) });
}

/// Takes bytes from the source.
pub(super) fn push(bytes: &[u8]) -> Option<()> {
    FAR_END.get()?.sender.send(|to| to.write_all(bytes)).ok()
}

/// Puts the bytes for the source in `into`, if some come soon.
pub(super) fn pull(into: &mut Vec<u8>) -> Option<()> {
    let far = FAR_END.get()?;
    if far.endpoint.is_readable_within(LONGEST_PULL) {
        into.resize(PIECE, 0);
        let count: io::Result<_> =
            far.receiver.lock().unwrap_or_else(PoisonError::into_inner).read(into);
        into.truncate(count.ok()?);
    }
    Some(())
}
