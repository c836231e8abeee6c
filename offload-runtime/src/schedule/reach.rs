//! Which other sinks one sink can connect to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use offload_sink::wire::direct::Contact;

use crate::sync::Lock;

/// For so long after a failure, data goes through the source.
const SHUNNED_FOR: Duration = Duration::from_secs(60);

/// The latest failures, by address and port. One with no port is that of a whole node.
#[derive(Default)]
pub(super) struct Reach(Mutex<HashMap<(IpAddr, Option<u16>), Instant>>);

impl Reach {
    pub(super) fn includes(&self, peer: Contact) -> bool {
        let failures = self.0.locked();
        let failed = |port| failures.get(&(peer.address.ip(), port));
        [None, Some(peer.address.port())]
            .into_iter()
            .filter_map(failed)
            .all(|at| at.elapsed() > SHUNNED_FOR)
    }

    pub(super) fn shun(&self, peer: Contact) {
        self.note((peer.address.ip(), Some(peer.address.port())));
    }

    pub(super) fn shun_node(&self, of: Contact) {
        self.note((of.address.ip(), None));
    }

    fn note(&self, place: (IpAddr, Option<u16>)) {
        let mut failures = self.0.locked();
        failures.retain(|_, at| at.elapsed() <= SHUNNED_FOR);
        failures.insert(place, Instant::now());
    }
}
