//! The sink's end of the channel. COI carries only calls to the sink, so the source keeps a standing call
//! here for the bytes that go up, and makes a call for those that come down.
//!
//! Those calls stand in for the source's end, and wait here for its credit.

use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crate::sync::Lock;
use crate::wire::channel::{Endpoint, PIECE, Receiver, Sender};

/// COI ends a process in order only when no call runs, so the standing call returns this often.
const LONGEST_PULL: Duration = Duration::from_millis(100);

struct FarEnd {
    endpoint: Arc<Endpoint>,
    sender: Sender,
    receiver: Mutex<Box<dyn Receiver>>,
}

static FAR_END: OnceLock<FarEnd> = OnceLock::new();

/// How many bytes have been written, pulled, and known to be in the source, which its next pull shows.
struct Counts {
    written: u64,
    pulled: u64,
    arrived: u64,
}

static COUNTS: Mutex<Counts> = Mutex::new(Counts { written: 0, pulled: 0, arrived: 0 });
static ARRIVED: Condvar = Condvar::new();

fn counts() -> MutexGuard<'static, Counts> {
    COUNTS.locked()
}

/// As on the other links, what a sink has written must not be lost if it then crashes.
fn wait_for_arrival(bytes: usize) {
    let mut counts = counts();
    counts.written += bytes as u64;
    let written = counts.written;
    drop(ARRIVED.wait_while(counts, |counts| bytes > 0 && counts.arrived < written));
}

pub(super) fn install() {
    let [near, far] = [(); 2].map(|()| Arc::<Endpoint>::default());
    let to = |endpoint: Arc<Endpoint>| {
        move |bytes: &[u8], credit| endpoint.deliver(bytes, credit).expect("both ends count alike")
    };
    let (sender, receiver) = far.open(to(near.clone()));
    let deliver = to(far.clone());
    crate::channel::install(near.open(move |bytes: &[u8], credit| {
        deliver(bytes, credit);
        wait_for_arrival(bytes.len());
    }));
    FAR_END.get_or_init(|| FarEnd { endpoint: far, sender, receiver: Mutex::new(receiver) });
}

/// Takes bytes from the source, and returns the credit that it has left.
pub(super) fn push(bytes: &[u8]) -> Option<usize> {
    let far = FAR_END.get()?;
    far.sender.send(|to| to.write_all(bytes).and_then(|()| to.flush())).ok()?;
    Some(far.endpoint.credit())
}

/// Puts the bytes for the source in `into`, if some come soon.
pub(super) fn pull(into: &mut Vec<u8>) -> Option<()> {
    let far = FAR_END.get()?;
    let mut before = counts();
    before.arrived = before.pulled;
    drop(before);
    ARRIVED.notify_all();
    if far.endpoint.is_readable_within(LONGEST_PULL) {
        into.resize(PIECE, 0);
        let count: io::Result<_> = far.receiver.locked().read(into);
        into.truncate(count.ok()?);
        counts().pulled += into.len() as u64;
    }
    Some(())
}
