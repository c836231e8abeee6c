//! The source's memory that every local sink can map: buffers, and the spool.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, thread};

use offload_sink::process::{Role, role};
use offload_sink::wire::memfd::arena::Arena;
use offload_sink::wire::memfd::spool::{self, Spooled};
use offload_sink::wire::memfd::{Lease, Mapping, SharedFile};

use super::socket::with_room;
use crate::sync::{self, Lock};

/// How often the spool gives back the memory that it no longer needs.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// The one file that holds it all, so that no buffer needs a descriptor.
pub(super) fn buffer_file() -> io::Result<&'static Arc<SharedFile>> {
    static FILE: OnceLock<Arc<SharedFile>> = OnceLock::new();
    match FILE.get() {
        Some(file) => Ok(file),
        None => SharedFile::create().map(|file| FILE.get_or_init(|| Arc::new(file))),
    }
}

/// The addresses of a new buffer, which is zeros once it is [committed](commit_buffer). Each local sink
/// that has used it must be told to [forget](crate::link::Link::forget_buffer) it before the lease is
/// dropped.
pub(crate) fn allocate_buffer(len: usize) -> io::Result<(Mapping, Lease)> {
    SharedFile::check_fits_memory(len)?;
    let file = buffer_file()?;
    with_room(|| file.lease(len))
}

/// As [`SharedFile::commit`], for a buffer.
pub(crate) fn commit_buffer(mapping: &Mapping, range: Range<usize>) -> io::Result<usize> {
    buffer_file()?.commit(mapping, range)
}

/// Room in this process's spool, if there is any.
pub(in crate::link) fn spool(capacity: usize) -> Option<Spooled> {
    /// Whether a thread trims the source's spool. No lane could: a value may never be sent.
    static IS_TRIMMED: Mutex<bool> = Mutex::new(false);

    if role() != Role::Source {
        return Spooled::with_capacity(capacity);
    }
    let file = buffer_file().ok()?;
    spool::install(|| Arena::new(file.clone()));
    let mut is_trimmed = IS_TRIMMED.locked();
    if !*is_trimmed {
        let trim = || loop {
            thread::sleep(TRIM_EVERY);
            let mut is_trimmed = IS_TRIMMED.locked();
            if !spool::trim() {
                return *is_trimmed = false;
            }
        };
        sync::spawn("spool", trim).ok()?;
        *is_trimmed = true;
    }
    Spooled::with_capacity(capacity)
}
