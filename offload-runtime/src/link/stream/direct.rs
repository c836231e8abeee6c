//! Moving a sink's stream from its transport to a direct connection.

use std::env;
use std::net::TcpStream;
use std::sync::{Mutex, Once};

use offload_sink::wire::direct::{Contact, Invitation, Key};
use offload_sink::wire::handshake::Offer;

use crate::error::report;
use crate::link::sigpipe::without_sigpipe;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

const INTERFACE: &str = "OFFLOAD_INTERFACE";

/// What has a sink listen, unless the user wants none to.
pub(crate) fn invitation() -> Result<Option<Invitation>> {
    static KEY: Mutex<Option<Key>> = Mutex::new(None);
    let value = env::var_os(INTERFACE).unwrap_or_default();
    let names = value.to_string_lossy();
    let interfaces =
        Vec::from_iter(names.split([',', ' ', '\t']).filter(|it| !it.is_empty()).map(String::from));
    if interfaces.iter().any(|name| name.eq_ignore_ascii_case("none")) {
        return Ok(None);
    }
    let mut key = KEY.locked();
    let made = key.map_or_else(Key::random, Ok).map_err(|error| {
        Error::new(
            ErrorKind::Launch,
            format!("cannot make a random key: {error}; set {INTERFACE}=none"),
        )
    })?;
    Ok(Some(Invitation { key: *key.insert(made), interfaces }))
}

/// `None` means that the stream must stay on the transport.
pub(super) fn connect(key: Key, Offer(offer): Offer, place: &str) -> Option<(Contact, TcpStream)> {
    static REPORTED: Once = Once::new();
    let connect = |contact: Contact| {
        let socket = without_sigpipe(|| key.connect(contact));
        let socket =
            socket.and_then(|socket| socket.set_nonblocking(true).map(|()| (contact, socket)));
        socket.map_err(|error| format!("{} is out of reach: {error}", contact.address))
    };
    let report = |cause: &String| {
        REPORTED.call_once(|| {
            report(format_args!(
                "there is no direct link to {place}, so data goes through `srun`, which is slow: {cause}; \
                 set {INTERFACE} to a network interface on which nodes can be reached, or to `none`"
            ));
        });
    };
    offer.and_then(connect).inspect_err(report).ok()
}
