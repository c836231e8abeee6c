//! What to call a call in messages.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use offload_sink::registry::FunctionId;

use crate::sync::Lock;

/// The names that are not those of functions in the registry lie above any index there.
const FIXED_FROM: u32 = 1 << 30;
const FOREIGN_FROM: u32 = 1 << 31;

const FIXED: [&str; 8] = [
    "UserEvent",
    "Buffer::write",
    "Buffer::copy_from",
    "Buffer::prefetch",
    "taking calls back",
    "starting the default process",
    "Buffer::discard",
    "Shared::new",
];

/// The names of C functions, in order and by text. Each distinct one is kept for good.
static FOREIGN: LazyLock<Mutex<Interned>> = LazyLock::new(Mutex::default);

type Interned = (Vec<&'static str>, HashMap<&'static str, Name>);

/// A mere number, since every call copies it, and few ever need its text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Name(u32);

impl Name {
    pub(crate) const USER_EVENT: Self = Self(FIXED_FROM);
    pub(crate) const BUFFER_WRITE: Self = Self(FIXED_FROM + 1);
    pub(crate) const BUFFER_COPY: Self = Self(FIXED_FROM + 2);
    pub(crate) const BUFFER_PREFETCH: Self = Self(FIXED_FROM + 3);
    pub(super) const POOL_RECALL: Self = Self(FIXED_FROM + 4);
    pub(super) const DEFAULT_START: Self = Self(FIXED_FROM + 5);
    pub(super) const BUFFER_DISCARD: Self = Self(FIXED_FROM + 6);
    pub(crate) const SHARED: Self = Self(FIXED_FROM + 7);

    #[inline]
    pub(crate) fn function(function: FunctionId) -> Self {
        Self(function.index())
    }

    /// That of a function in a C library.
    pub(crate) fn foreign(text: &str) -> Self {
        let (texts, names) = &mut *FOREIGN.locked();
        names.get(text).copied().unwrap_or_else(|| {
            let name = Self(FOREIGN_FROM + texts.len() as u32);
            names.insert(texts.push_mut(text.to_owned().leak()), name);
            name
        })
    }

    pub(crate) fn text(self) -> &'static str {
        let other = match self.0 {
            ..FIXED_FROM => None,
            FIXED_FROM..FOREIGN_FROM => FIXED.get((self.0 - FIXED_FROM) as usize).copied(),
            _ => FOREIGN.locked().0.get((self.0 - FOREIGN_FROM) as usize).copied(),
        };
        other.unwrap_or_else(|| FunctionId::at(self.0).name())
    }
}
