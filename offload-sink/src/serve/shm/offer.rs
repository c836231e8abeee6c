//! Making the [courier's](crate::wire::shm::courier) socket, and offering the source its end.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use crate::sync::Lock;
use crate::wire::shm::courier::{self, Courier};

pub(super) struct Offer {
    control: Arc<UnixStream>,
    made: Mutex<Option<Arc<Courier>>>,
}

impl Offer {
    /// A confined sink has been `given` its end.
    pub(super) fn new(control: Arc<UnixStream>, given: Option<OwnedFd>) -> Self {
        Self { control, made: Mutex::new(given.map(|it| Arc::new(Courier::new(it)))) }
    }

    /// This side's end. By the time that this returns, the source can read the offer.
    pub(super) fn courier(&self) -> io::Result<Arc<Courier>> {
        let mut made = self.made.locked();
        if let Some(courier) = &*made {
            return Ok(courier.clone());
        }
        let make = || {
            let (ours, theirs) = courier::pair()?;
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
