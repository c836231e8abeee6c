//! A link with no sink behind it, for a fuzzer to play one.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{array, iter};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::message::Message;

use super::inbox::Inbox;
use super::lane::StreamLane;
use super::outbox::Outbox;
use super::{Shared, Wires};
use crate::link::{Death, Lane, Reply, Request, Wait};

/// How many calls each of the two lanes has in flight.
const CALLS: usize = 2;

/// Has a source read `stream`, which must fit a pipe, as all that its sink ever sends.
///
/// The source has calls in flight on lanes 0 and 1, a read of two ranges under transfer 1, and a write
/// under transfer 2. Returns how many replies it took, and the error that ended the stream.
///
/// # Panics
/// If the source took more than it was owed, or than was sent.
pub fn read_from_a_sink(stream: &[u8]) -> io::Result<(usize, io::Error)> {
    let ((_requests, to_sink), (from_sink, mut replies)) = (io::pipe()?, io::pipe()?);
    replies.write_all(stream)?;
    drop(replies);
    let wires = Arc::new(Wires::new(from_sink.into(), Duration::MAX, false)?);
    // A fuzzer takes even untouched address space for a huge allocation.
    let inbox = Inbox::new(Some(1 << 20));
    let (output, killed, read_error, ending, life) = Default::default();
    let (place, outbox) = (String::new(), Outbox::new(to_sink.into(), &wires));
    let link = Shared {
        place,
        contact: None,
        wires: Arc::downgrade(&wires),
        outbox,
        inbox,
        output,
        killed,
        read_error,
        ending,
        life,
    };
    let link = Arc::new(link);

    let message = Message::default();
    let request = Request::new(0, &message);
    let mut lanes: [_; 2] = array::from_fn(|lane| {
        StreamLane::open(link.clone(), &ThreadSpec { lane: lane as u32, ..ThreadSpec::default() })
    });
    for lane in &mut lanes {
        (0..CALLS).try_for_each(|_| lane.send(&request)).map_err(io::Error::other)?;
    }
    let mut buffer = [[0; 4]; 5];
    let [_, first, _, second, _] = &mut buffer;
    let mut ranges = [(4, &mut first[..]), (12, &mut second[..])];
    // SAFETY: the ranges are left alone until the inbox has been closed.
    let _transfers =
        unsafe { [link.inbox.transfers.begin(&mut ranges), link.inbox.transfers.begin(&mut [])] };

    let error = wires.inlet.stand_by(|reader| link.read_frame(reader).map(drop));
    link.inbox.close();
    link.life.end(Death::default());

    assert!(buffer.iter().step_by(2).all(|gap| *gap == [0; 4]), "a read left its ranges");
    let mut taken = 0;
    for lane in &mut lanes {
        let next = || {
            let mut reply = Reply::default();
            matches!(lane.receive(&mut reply, Wait::No), Ok(true)).then_some(reply)
        };
        for (index, reply) in iter::from_fn(next).enumerate() {
            assert!(index < CALLS, "a reply answers no call");
            assert!(reply.parts.iter().map(|part| part.len()).sum::<usize>() <= stream.len());
            reply.parts.iter().for_each(|part| assert!(part.private().is_some()));
            taken += 1;
        }
    }
    Ok((taken, error))
}
