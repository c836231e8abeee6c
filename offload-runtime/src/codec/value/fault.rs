//! The error that serde's traits pass around.

use std::fmt::{self, Display};

use crate::{Error, ErrorKind};

/// Why a value could not be written or read.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "one word wide, so that results fit in registers")]
pub struct Fault(Box<String>);

impl Fault {
    #[cold]
    #[inline(never)]
    pub(super) fn new(text: impl Display) -> Self {
        Self(Box::new(text.to_string()))
    }

    /// The bytes are not what any sender writes for this type.
    #[cold]
    #[inline(never)]
    pub(super) fn damaged(what: &'static str) -> Self {
        Self::new(format_args!("its bytes are damaged, or those of another type ({what})"))
    }

    /// A `Deserialize` stopped before the end of a sequence or a map.
    #[cold]
    #[inline(never)]
    pub(super) fn left_over() -> Self {
        Self::new("its `Serialize` writes more elements than its `Deserialize` reads")
    }

    #[cold]
    pub(super) fn into_error(self, verb: &str) -> Error {
        Error::new(ErrorKind::Encoding, format!("a value could not be {verb}: {self}"))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(text: T) -> Self {
        Self::new(text)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(text: T) -> Self {
        Self::new(text)
    }
}
