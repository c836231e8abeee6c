//! Loading Intel's library, and asking it about the cards.

use std::sync::OnceLock;
use std::{mem, ptr};

use offload_sink::wire::coi::Library;
use offload_sink::wire::coi::abi::{self, COI_DEVICE_MIC, Events, HOST_LIBRARY, Host};

use super::emulator::Emulator;
use super::results::check;
use crate::{Error, ErrorKind, Result};

/// Intel's library.
pub(super) struct Coi {
    pub(super) host: Host,
    /// Never set for the emulator, which reports events as complete too early.
    pub(super) events: Option<Events>,
    /// Set if the library is Intel's emulator.
    pub(super) emulator: Option<Emulator>,
}

impl Coi {
    pub(super) fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<Coi> = OnceLock::new();
        if let Some(coi) = LOADED.get() {
            return Ok(coi);
        }
        // The library keeps descriptors of its own.
        offload_sink::process::descriptors::fill_standard();
        let unusable = |cause: String| {
            let text = format!(
                "cannot use {}: {cause}; install Intel's MPSS, or name the library's folder in \
                 LD_LIBRARY_PATH",
                HOST_LIBRARY.to_string_lossy()
            );
            Error::new(ErrorKind::Launch, text)
        };
        // SAFETY: this is Intel's library, and these are its functions.
        let (host, events, library) = unsafe {
            let library = Library::open(HOST_LIBRARY).map_err(unusable)?;
            let address = |name: &str| library.address(name);
            (Host::find(address), Events::find(address), library)
        };
        let host = host.map_err(|name| unusable(format!("it lacks {name}")))?;
        Ok(LOADED.get_or_init(|| {
            let emulator = Emulator::recognize(&library);
            Self { host, events: events.ok().filter(|_| emulator.is_none()), emulator }
        }))
    }

    fn count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        check("COIEngineGetCount", unsafe {
            (self.host.COIEngineGetCount)(COI_DEVICE_MIC, &mut count)
        })?;
        Ok(count)
    }

    /// The `COI_DEVICE_TYPE` of a card.
    pub(super) fn device_type(&self, card: u32) -> Result<u32> {
        let count = self.count()?;
        if card >= count {
            let text = match count {
                0 => "COI finds no card; check `micctrl --status`".to_owned(),
                _ => format!("there is no card {card}; the last is `coi:{}`", count - 1),
            };
            return Err(Error::new(ErrorKind::Launch, text));
        }
        let engine = engine(&self.host, card)?;
        // SAFETY: all zeros is a valid description, and COI is told its size.
        unsafe {
            let mut info: abi::EngineInfo = mem::zeroed();
            let size = size_of_val(&info) as u32;
            check("COIEngineGetInfo", (self.host.COIEngineGetInfo)(engine, size, &mut info))?;
            Ok(info.ISA)
        }
    }
}

/// The handle of a card that exists.
pub(super) fn engine(host: &Host, card: u32) -> Result<*mut abi::Engine> {
    let mut engine = ptr::null_mut();
    // SAFETY: the pointer is to a local.
    let code = unsafe { (host.COIEngineGetHandle)(COI_DEVICE_MIC, card, &mut engine) };
    check("COIEngineGetHandle", code).map(|()| engine)
}

/// How many cards COI finds.
pub(crate) fn card_count() -> Result<u32> {
    Coi::load()?.count()
}
