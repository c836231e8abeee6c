//! The channel over COI, which carries only calls to the sink: one pipeline pushes bytes there, and
//! another has a standing call that pulls them.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use offload_sink::wire::channel::{Outlet, PIECE, Receiver, Sender};
use offload_sink::wire::coi::Order;
use offload_sink::wire::message::Status;

use super::client::{Client, Prober};
use crate::link::Reply;
use crate::{Error, ErrorKind, Result};

/// How long a shortage may keep the channel from opening, before the sink is given up.
const SHORTAGE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(10);

pub(super) fn open(mut clients: [Client; 2], prober: &Prober) -> (Sender, Box<dyn Receiver>) {
    let start = Instant::now();
    for client in &mut clients {
        while let Err(error) = client.make_pipeline(prober) {
            if error.kind() != ErrorKind::Limit || start.elapsed() > SHORTAGE {
                give_up(client, &error);
                break;
            }
            thread::sleep(RETRY_AFTER);
        }
    }
    let [pusher, puller] = clients;
    (Sender::new(BufWriter::new(Pusher(pusher, 0))), Box::new(Puller(puller, VecDeque::new())))
}

/// Bytes that were lost cannot be sent again, so any failure ends the sink.
fn order(client: &mut Client, order: Order, bytes: &[u8]) -> io::Result<Reply> {
    let reply: Result<_> = client.order(order, bytes).and_then(|reply| match reply.status {
        Status::Done => Ok(reply),
        status => Err(Error::from_reply("the channel", status, &reply.misc)),
    });
    reply.map_err(|error| give_up(client, &error))
}

fn give_up(client: &Client, error: &Error) -> io::Error {
    client.process.give_up(Some(format!("the sink was killed, as its channel failed: {error}")));
    io::ErrorKind::BrokenPipe.into()
}

/// With the credit that its last push left.
struct Pusher(Client, usize);

impl Write for Pusher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        let reply = order(&mut self.0, Order::Push, piece)?;
        self.1 = reply.misc.first_chunk().map_or(0, |&credit| u32::from_le_bytes(credit) as usize);
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Outlet for Pusher {
    fn credit(&mut self) -> usize {
        self.1
    }
}

/// With the bytes that it has pulled, and that have not been read.
struct Puller(Client, VecDeque<u8>);

impl Read for Puller {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            self.1.extend(&*order(&mut self.0, Order::Pull, &[])?.misc);
        }
        self.1.read(into)
    }
}

impl Receiver for Puller {}
