//! Direct connections to a sink, by TCP: one from the source, which then carries the stream, and any number from
//! the source's other sinks.
//!
//! The source makes one random key, and gives it to each sink through its transport. Both ends of a connection
//! prove that they have it, with tags of SipHash-2-4 that cover the sink's random token:
//!
//! | From | Message |
//! |---|---|
//! | the caller | its nonce, and a tag on that |
//! | the sink | its nonce, and a tag on both |
//! | the caller | another tag on both |
//!
//! So a stranger gets no byte, and a recording is of no use. What follows is neither encrypted nor signed.

mod address;
mod listener;

use std::fmt;
use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use siphasher::sip128::{Hasher128, SipHasher24};

pub(crate) use self::listener::Listener;
use crate::process::descriptors;

/// How long each step of a connection's start may take. It allows for one lost packet.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);

/// A key, a token, a nonce or a tag.
type Block = [u8; 16];

fn random() -> io::Result<Block> {
    let mut block = Block::default();
    rustix::io::retry_on_intr(|| getrandom(&mut block, GetRandomFlags::empty()))?;
    Ok(block)
}

/// What a source and its sinks know each other by.
#[derive(Clone, Copy)]
pub struct Key(pub(super) Block);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

/// The three messages.
#[derive(Clone, Copy)]
enum Step {
    Knock,
    Challenge,
    Proof,
}

impl Key {
    /// A new one.
    pub fn random() -> io::Result<Self> {
        random().map(Self)
    }

    /// `nonces` are the caller's and then, after the knock, the sink's.
    fn tag(&self, step: Step, token: &Block, nonces: &[Block]) -> Block {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        [&[step as u8][..], token, nonces.as_flattened()]
            .iter()
            .for_each(|bytes| hasher.write(bytes));
        hasher.finish128().as_u128().to_le_bytes()
    }

    /// Connects to a sink. The socket blocks for no longer than `PATIENCE`.
    pub fn connect(&self, Contact { address, token }: Contact) -> io::Result<TcpStream> {
        let mut socket = descriptors::make(|| TcpStream::connect_timeout(&address, PATIENCE))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (ours, mut challenge) = (random()?, [Block::default(); 2]);
        socket.write_all([ours, self.tag(Step::Knock, &token, &[ours])].as_flattened())?;
        socket.read_exact(challenge.as_flattened_mut()).map_err(explain)?;
        let [theirs, tag] = challenge;
        if !is_equal(&tag, &self.tag(Step::Challenge, &token, &[ours, theirs])) {
            return Err(io::Error::other("another program has that port"));
        }
        socket.write_all(&self.tag(Step::Proof, &token, &[ours, theirs]))?;
        Ok(socket)
    }
}

/// It takes as long wherever they differ.
fn is_equal(one: &Block, other: &Block) -> bool {
    u128::from_ne_bytes(*one) ^ u128::from_ne_bytes(*other) == 0
}

/// Gives the errors of a socket that has a time limit a text that a user can follow.
pub(crate) fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "there was no answer"),
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the connection was closed"),
        _ => error,
    }
}

/// The source's request that a sink listen.
#[derive(Clone, Debug)]
pub struct Invitation {
    /// What it is to admit peers by.
    pub key: Key,
    /// The network interfaces to try, in order. With none, it takes the one that leads to the source.
    pub interfaces: Vec<String>,
}

/// How to reach one sink.
#[derive(Clone, Copy, Debug)]
pub struct Contact {
    /// Where it listens.
    pub address: SocketAddr,
    /// Tells it from another sink that may have that address, later or on another network.
    token: Block,
}

impl Serialize for Contact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.address, self.token).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Contact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(address, token)| Self { address, token })
    }
}
