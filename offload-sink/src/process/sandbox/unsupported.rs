//! What stands for the sandbox on a target whose system calls it does not list.

use std::io;

use crate::wire::handshake::Policy;

pub(super) fn enter(_: &Policy, _: Option<u64>) -> io::Result<()> {
    Err(io::Error::other("it must run on x86-64 or aarch64"))
}
