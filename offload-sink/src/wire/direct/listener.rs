//! Admitting those who have the key. No one else gets a byte, a thread, or a wait.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::{Block, Contact, Invitation, Key, PATIENCE, Step, address, is_equal, random};
use crate::process::descriptors;
use crate::wire::stream::poll_until;

/// So many connections may be unproven at once. One more takes the place of the oldest that has not knocked.
const MOST_CALLERS: usize = 64;

/// A flood fills the kernel's queue, in which an honest caller then keeps its turn.
const BACKLOG: i32 = 4096;

/// How long to wait out a shortage of descriptors.
const RETRY_AFTER: Duration = Duration::from_millis(10);

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) key: Key,
    pub(crate) contact: Contact,
    /// The oldest is first.
    callers: VecDeque<Caller>,
}

struct Caller {
    socket: TcpStream,
    deadline: Instant,
    /// Its knock and its proof, as far as they have come.
    said: [Block; 3],
    heard: usize,
    /// Ours, once it has knocked.
    nonce: Option<Block>,
}

impl Listener {
    pub(crate) fn bind(Invitation { key, interfaces }: &Invitation) -> io::Result<Self> {
        let address = address::choose(interfaces)?;
        let socket = descriptors::make(|| TcpListener::bind((address, 0)))?;
        rustix::net::listen(&socket, BACKLOG)?;
        socket.set_nonblocking(true)?;
        let contact = Contact { address: socket.local_addr()?, token: random()? };
        Ok(Self { socket, key: *key, contact, callers: VecDeque::new() })
    }

    /// The next connection that proves the key, or `None` once `until` can be read. It does not block.
    pub(crate) fn admit(&mut self, until: Option<BorrowedFd<'_>>) -> io::Result<Option<TcpStream>> {
        loop {
            let mut fds = Vec::from_iter(
                self.callers.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN)),
            );
            fds.push(PollFd::new(&self.socket, PollFlags::IN));
            fds.extend(until.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            poll_until(&mut fds, self.callers.front().map(|oldest| oldest.deadline))?;
            let ready = Vec::from_iter(fds.iter().map(|fd| !fd.revents().is_empty()));
            let (callers, others) = ready.split_at(self.callers.len());

            for at in (0..callers.len()).rev().filter(|&at| callers[at]) {
                match self.callers[at].listen(&self.key, &self.contact.token) {
                    Ok(true) => return Ok(self.callers.remove(at).map(|caller| caller.socket)),
                    Ok(false) => {}
                    Err(_) => drop(self.callers.remove(at)),
                }
            }
            let now = Instant::now();
            self.callers.retain(|caller| caller.deadline > now);
            match others {
                [_, true] => return Ok(None),
                [true, ..] => self.accept(),
                _ => {}
            }
        }
    }

    fn accept(&mut self) {
        let accepted = descriptors::make(|| self.socket.accept().map(|(socket, _)| socket));
        if self.callers.len() == MOST_CALLERS || accepted.is_err() {
            let silent = self.callers.iter().position(|caller| caller.nonce.is_none());
            self.callers.remove(silent.unwrap_or(if accepted.is_ok() { 0 } else { usize::MAX }));
        }
        match accepted
            .and_then(|it| it.set_nonblocking(true).and(it.set_nodelay(true)).map(|()| it))
        {
            Ok(socket) => {
                let (deadline, said) = (Instant::now() + 2 * PATIENCE, Default::default());
                self.callers.push_back(Caller { socket, deadline, said, heard: 0, nonce: None });
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => thread::sleep(RETRY_AFTER),
        }
    }
}

impl Caller {
    /// Takes what has come, and returns whether that completes the proof.
    fn listen(&mut self, key: &Key, token: &Block) -> io::Result<bool> {
        let message = &mut self.said[..if self.nonce.is_some() { 3 } else { 2 }];
        let rest = &mut message.as_flattened_mut()[self.heard..];
        let count = match self.socket.read(rest) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            count => count?,
        };
        self.heard += count;
        if count < rest.len() {
            return Ok(false);
        }
        let [theirs, knock, proof] = self.said;
        match self.nonce {
            None if is_equal(&knock, &key.tag(Step::Knock, token, &[theirs])) => {
                let ours = *self.nonce.insert(random()?);
                let challenge = [ours, key.tag(Step::Challenge, token, &[theirs, ours])];
                self.socket.write_all(challenge.as_flattened()).map(|()| false)
            }
            Some(ours) if is_equal(&proof, &key.tag(Step::Proof, token, &[theirs, ours])) => {
                Ok(true)
            }
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    /// Runs `callers` against a listener on loopback, and returns how many connections that admitted.
    fn admitted(callers: impl FnOnce(Key, Contact) + Send) -> usize {
        let invitation = Invitation { key: Key::random().unwrap(), interfaces: vec!["LO".into()] };
        let mut listener = Listener::bind(&invitation).unwrap();
        let (contact, (ended, end)) = (listener.contact, io::pipe().unwrap());
        assert!(contact.address.ip().is_loopback());
        thread::scope(|scope| {
            scope.spawn(move || (callers(invitation.key, contact), end).0);
            std::iter::from_fn(|| listener.admit(Some(ended.as_fd())).unwrap()).count()
        })
    }

    #[test]
    fn only_the_right_key_and_token_are_admitted_even_behind_a_crowd() {
        let count = admitted(|key, contact| {
            let _crowd =
                [(); 3 * MOST_CALLERS].map(|()| TcpStream::connect(contact.address).unwrap());
            assert!(Key::random().unwrap().connect(contact).is_err());
            assert!(key.connect(Contact { token: random().unwrap(), ..contact }).is_err());
            assert_eq!(key.connect(contact).unwrap().read(&mut [0]).unwrap(), 0);
        });
        assert_eq!(count, 1);
    }

    #[test]
    fn a_stranger_gets_no_byte_and_a_recording_does_not_get_in() {
        let count = admitted(|key, Contact { address, token }| {
            let exchange = |said: &[Block]| {
                let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
                socket.write_all(said.as_flattened()).unwrap();
                socket.read_to_end(&mut answer).unwrap();
                answer.len()
            };
            assert_eq!(exchange(&[[7; 16]; 2]), 0);
            let nonces = [[1; 16], [2; 16]];
            let (knock, proof) =
                (key.tag(Step::Knock, &token, &nonces[..1]), key.tag(Step::Proof, &token, &nonces));
            assert_eq!(exchange(&[nonces[0], knock, proof]), 32);
        });
        assert_eq!(count, 0);
    }
}
