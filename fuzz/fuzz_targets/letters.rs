//! Whatever a confined sink leaves in its channel's shared memory, and sends through its courier, the source
//! reads messages within that sink's allowance, or finds garbage.

#![no_main]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use offload::fuzzing::sort_letters;
use offload_sink::wire::memfd::SharedFile;
use offload_sink::wire::shm::courier::{self, CHANNEL, Courier};
use offload_sink::wire::shm::pipe::{self, CHANNEL_BYTES, Peer};
use offload_sink::wire::shm::ring::Doorbell;

const LIMIT: u64 = 1000;

/// Where the channel lies, after the doorbell.
const AT: usize = 64;

/// One that has ended, so that nothing waits for it.
#[derive(Clone)]
struct Gone<const WRITES: usize>(Arc<Courier>);

impl<const WRITES: usize> Peer for Gone<WRITES> {
    const WRITES: usize = WRITES;
    const LONGEST_SLEEP: Option<Duration> = None;

    fn is_gone(&self) -> bool {
        true
    }

    fn courier(&self) -> io::Result<Arc<Courier>> {
        Ok(self.0.clone())
    }
}

/// A kind, a mailbox, the misc data, the parts, and the header's counts of returning parts and descriptors.
type Message<'a> = (u8, u8, &'a [u8], Vec<&'a [u8]>, [u8; 2]);

/// Whether it is for the channel, its number, and how many descriptors it has.
type Parcel = (bool, u8, u8);

/// A word of the shared memory, and what it is overwritten with.
type Scribble = (u16, u64);

libfuzzer_sys::fuzz_target!(|input: (Vec<Message<'_>>, Vec<Parcel>, Vec<Scribble>)| {
    let (messages, parcels, scribbles) = input;
    let memory = SharedFile::create().unwrap().allocate(AT + CHANNEL_BYTES).unwrap();
    let (doorbell, (ours, theirs)) = (Arc::new(Doorbell(memory)), courier::pair().unwrap());
    let (theirs, null) = (Arc::new(Courier::new(theirs)), File::open("/dev/null").unwrap());
    for (is_for_channel, number, count) in parcels.into_iter().take(8) {
        let lane = if is_for_channel { CHANNEL } else { 0 };
        let _ = theirs.send([lane, number.into()], &vec![null.as_fd(); usize::from(count % 64)]);
    }
    // SAFETY: each end is opened once.
    let ((sink, _), (_, source)) = unsafe {
        let ours = Gone::<1>(Arc::new(Courier::distrustful(ours)));
        (pipe::open(&doorbell, AT, Gone::<0>(theirs)), pipe::open(&doorbell, AT, ours))
    };
    for (kind, mailbox, misc, parts, [returning, descriptors]) in messages {
        let counts = [kind % 24, parts.len() as u8, returning % 4, descriptors % 4];
        let counts = counts.into_iter().rfold(0, |word, count| word << 16 | u64::from(count));
        let lengths = parts.iter().map(|part| part.len() as u64);
        let words =
            [0, misc.len() as u64, u64::from(mailbox % 2), counts].into_iter().chain(lengths);
        let bytes =
            [&Vec::from_iter(words.flat_map(u64::to_le_bytes)), misc, &parts.concat()].concat();
        let _ = sink.send(|to| to.write_all(&bytes).and_then(|()| to.flush()));
    }
    for (index, word) in scribbles {
        doorbell.0.atomics::<AtomicU64>(AT + 8 * usize::from(index % 4096)).store(word, Relaxed);
    }
    let (held, end) = sort_letters(source, LIMIT);
    assert!(matches!(end.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData), "{end}");
    assert!(held.len() <= 64 && held.iter().sum::<usize>() as u64 <= LIMIT, "{held:?}");
});
