//! Moving the stream from the transport to a direct connection.

use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::stdio;

use crate::wire::direct::{Invitation, Listener};
use crate::wire::handshake::Offer;
use crate::wire::stream::{Stop, poll_until, write_all};

/// Tells the source where to connect. `None` means that the stream stays on the transport, as the source says by
/// going on there.
pub(super) fn offer(
    invitation: &Invitation,
    stop: &Stop,
) -> io::Result<Option<(Listener, TcpStream)>> {
    let listener = Listener::bind(invitation);
    let offer = Offer(listener.as_ref().map(|it| it.contact).map_err(ToString::to_string));
    write_all(stdio::stdout(), &mut [IoSlice::new(&offer.encode())], stop)?;
    let Ok(mut listener) = listener else { return Ok(None) };
    Ok(listener.admit(Some(stdio::stdin()))?.map(|source| (listener, source)))
}

/// For the supervisor of a sink that has ended: lets the source read the last replies, for at most `limit`. To
/// close a socket while requests still come would reset it, and drop what has yet to be sent.
pub(super) fn drain(mut source: &TcpStream, limit: Duration) {
    let _ = source.shutdown(Shutdown::Write);
    let (deadline, mut unread) = (Instant::now().checked_add(limit), vec![0; 64 << 10]);
    loop {
        let mut fds = [
            PollFd::new(source, PollFlags::IN),
            PollFd::from_borrowed_fd(stdio::stdin(), PollFlags::RDHUP),
        ];
        let is_wanted =
            poll_until(&mut fds, deadline).unwrap_or(false) && fds[1].revents().is_empty();
        if !(is_wanted && matches!(source.read(&mut unread), Ok(1..))) {
            return;
        }
    }
}
