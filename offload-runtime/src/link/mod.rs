//! Links: the ways to reach a sink. An engine launches a sink and returns one.
//!
//! A link opens lanes and a channel, moves buffer ranges, kills and reaps. It knows nothing of events, order or
//! coherence, which [`crate::schedule`] provides for all links alike.

mod child;
mod coi;
pub(crate) mod engines;
pub(crate) mod image;
mod lane;
mod launch;
mod life;
mod parker;
mod part;
pub(crate) mod shm;
mod sigpipe;
mod spawn;
mod stdio;
pub(crate) mod stream;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::channel::{Receiver, Sender};
use offload_sink::wire::direct::Contact;
use offload_sink::wire::handshake::Welcome;
use offload_sink::wire::shm::courier;

use child::Child;
pub(crate) use lane::{Lane, Lost, Reply, Request, Wait};
pub(crate) use launch::Launch;
pub(crate) use life::{Death, Life};
pub(crate) use part::{PartWriter, Received, received_descriptors};
pub(crate) use stdio::defused_failure;

use crate::Result;

/// A sink that has answered the handshake.
pub(crate) struct Connection {
    pub(crate) link: Box<dyn Link>,
    pub(crate) welcome: Welcome,
    /// Set unless the sink runs this very executable: what to run if its functions do not match.
    pub(crate) rebuild: Option<String>,
}

/// The connection to one sink. Dropping it kills a sink that still lives.
pub(crate) trait Link: Send + Sync {
    /// Opens a lane, with a new thread of the sink behind it. It does not wait for the sink.
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>>;

    /// The source's end of the channel. It is opened at most once, by a thread that may block.
    fn open_channel(&self) -> (Sender, Box<dyn Receiver>);

    /// Ends the [sleep](Receiver::sleep) of the thread that reads the channel.
    fn interrupt_channel(&self) {}

    /// Gets ready for messages that have descriptors. Returns false if that needs a wait, and it `may_not`.
    fn prepare_for_descriptors(&self, _may_not: bool) -> io::Result<bool> {
        Err(courier::unsupported())
    }

    /// Blocks until something that was [armed](Lane::arm) may be ready, or until [`wake`](Self::wake) or
    /// the deadline. With `spin`, that is expected soon.
    ///
    /// A wake-up since the last return counts. It may return early. Only the driver calls it.
    fn wait_for_wake(&self, deadline: Option<Instant>, spin: bool);

    /// Ends that wait.
    fn wake(&self);

    /// The sink's own copies of buffers, or `None` if it maps the source's.
    fn memory(&self) -> Option<&dyn RemoteMemory>;

    /// Where other sinks of this source can connect to the sink, if it has a direct link.
    fn contact(&self) -> Option<Contact> {
        None
    }

    /// Whether its lanes and its channel are in shared memory.
    fn is_local(&self) -> bool {
        false
    }

    /// Set if the sink is confined: the most bytes that the source takes from it in one message.
    fn message_limit(&self) -> Option<u64> {
        None
    }

    /// Whether the sink is in a sandbox, and so may be hostile.
    fn is_confined(&self) -> bool {
        self.message_limit().is_some()
    }

    /// Lets the sink release a buffer that no call uses any more. It does not block.
    fn forget_buffer(&self, id: u64);

    /// Asks the sink to exit with code zero, whatever its lanes are doing. It does not block.
    fn close(&self);

    /// Kills the sink and its children. It does not block: [`Link::life`] tells when they are gone.
    fn kill(&self);

    /// Ends once the sink has been reaped and its output forwarded. By then the link has woken its
    /// lanes and its channel, and it frees its threads and descriptors without waiting to be dropped.
    fn life(&self) -> &Arc<Life>;

    /// The indices of the functions that may have caused the sink's death, where the link can tell.
    fn suspects(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Whether a cancellable call with this number may have started in the sink, which is dead, although
    /// an earlier call of its lane got no reply. Only a link that can lose replies says so.
    fn may_have_started(&self, _call: u64) -> bool {
        false
    }
}

/// A buffer, as a transfer names it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferUse {
    /// No other live buffer has it. It also tells the buffer's offset in the source's shared file.
    pub(crate) id: u64,
    /// The whole buffer's size in bytes, which may be zero.
    pub(crate) len: u64,
    pub(crate) writes: bool,
}

/// Buffers in a sink that cannot map the source's memory.
///
/// The sink's copy of a buffer begins as zeros when a write, a read or a call first names it. Both
/// methods block until the bytes have arrived, and calls on lanes go on meanwhile.
///
/// Each range is a byte offset and the bytes from there. Ranges ascend and do not overlap, and any
/// number of them take few round trips. A link may touch the bytes between them, so the scheduler
/// moves a buffer only while no call or other transfer writes it, and writes one only while no call
/// in this sink reads it.
pub(crate) trait RemoteMemory: Send + Sync {
    /// Overwrites these ranges of the sink's copy.
    fn write(&self, buffer: BufferUse, ranges: &[(u64, &[u8])]) -> Result<()>;

    /// Fills these ranges from the sink's copy.
    fn read(&self, buffer: BufferUse, ranges: &mut [(u64, &mut [u8])]) -> Result<()>;
}
