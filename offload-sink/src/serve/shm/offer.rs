//! Making the [courier's](crate::wire::shm::courier) socket, and offering the source its end.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::process::descriptors;
use crate::wire::shm::courier::{self, Courier};

pub(super) struct Offer {
    control: Arc<UnixStream>,
    made: Mutex<Option<Arc<Courier>>>,
}

impl Offer {
    pub(super) fn new(control: Arc<UnixStream>) -> Self {
        Self { control, made: Mutex::default() }
    }

    /// This side's end. By the time that this returns, the source can read the offer.
    pub(super) fn courier(&self) -> io::Result<Arc<Courier>> {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(courier) = &*made {
            return Ok(courier.clone());
        }
        let make = || {
            let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
            let (ours, theirs) =
                rustix::net::socketpair(family, SocketType::SEQPACKET, flags, None)?;
            let ours = descriptors::lift(ours)?;
            courier::send(&*self.control, &[0], &[theirs.as_fd()])?;
            io::Result::Ok(Arc::new(Courier::new(ours)))
        };
        Ok(made.insert(make().map_err(|_| courier::no_room())?).clone())
    }

    /// For a source that waits for the offer. One with no descriptor tells it that there is none.
    pub(super) fn answer(&self) {
        if self.courier().is_err() {
            let _ = courier::send(&*self.control, &[0], &[]);
        }
    }
}
