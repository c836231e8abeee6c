//! A library that knows offload as `card`, and in which any warning from an expansion is an error.

#![deny(warnings, missing_docs, rust_2018_idioms, unreachable_pub, unused_qualifications)]
#![deny(missing_debug_implementations, trivial_casts, unused_results, unused_lifetimes)]
#![deny(clippy::pedantic, clippy::nursery)]
#![forbid(unsafe_code, dead_code)]

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use card::offload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

static STARTS: AtomicU32 = AtomicU32::new(0);

/// Nothing refers to this module.
mod unreferenced {
    use super::{Relaxed, STARTS};

    #[card::on_start]
    fn first() {
        STARTS.store(1, Relaxed);
    }

    #[card::on_start]
    fn second() -> Result<(), String> {
        STARTS.compare_exchange(1, 2, Relaxed, Relaxed).map(drop).map_err(|n| n.to_string())
    }
}

/// How many hooks have run in the sink.
///
/// ```
/// #[card::offload]
/// fn in_a_doctest() -> u32 {
///     strict_library::starts()
/// }
///
/// assert_eq!((strict_library::starts(), in_a_doctest()), (2, 2));
/// ```
#[offload]
#[must_use]
pub fn starts() -> u32 {
    STARTS.load(Relaxed)
}

/// A module may have the name of its function.
mod saxpy {
    /// Adds `a * x` to `y`.
    #[card::offload]
    pub fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
        y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
    }
}

pub use saxpy::saxpy;

/// The bytes of `from` that `keep` wants, each plus one of `steps`.
///
/// # Errors
/// That of `from`.
#[offload]
pub fn sift(
    from: &mut dyn std::io::Read,
    steps: impl IntoIterator<Item = u8>,
    keep: impl Fn(&u8) -> bool + Send,
) -> std::io::Result<impl Iterator<Item = u8>> {
    let mut bytes = Vec::new();
    let _count = from.read_to_end(&mut bytes)?;
    Ok(bytes.into_iter().filter(keep).zip(steps).map(|(byte, step)| byte + step))
}

/// A count.
#[derive(Debug, Serialize, Deserialize)]
pub struct Count(u8);

#[offload]
impl Count {
    /// The numbers below it, after a call of `start`.
    pub fn below<F: FnOnce()>(&self, start: F) -> impl Iterator<Item = u8> + use<F> {
        start();
        0..self.0
    }
}

#[offload]
fn only_stub_used((a, b): (u32, u32), _unused: u8) -> u32 {
    a + b
}

#[offload]
fn only_sibling_used(text: Option<&Path>) -> bool {
    text.is_some()
}

#[offload]
fn generic_sibling_used<T: Serialize + DeserializeOwned>(value: T, _unused: u8, _: u8) -> T {
    value
}

#[offload(crate = card)]
#[deprecated = "its expansion must not count as a use"]
#[doc(hidden)]
pub fn old<T>() {}

/// Uses the private functions, each in one way only.
///
/// # Errors
/// If a call fails.
pub fn use_private_functions() -> card::Result<(u32, bool, char)> {
    let generic = generic_sibling_used_call('x', 0, 0).run()?;
    Ok((only_stub_used((1, 2), 0), only_sibling_used_call(None).run()?, generic))
}

/// Awaits nothing.
#[offload]
pub async fn immediate(n: u32) -> u32 {
    n
}

/// Never returns.
#[offload]
pub fn quit(code: &mut i32) -> ! {
    std::process::exit(std::mem::take(code))
}

/// Has a body that diverges.
///
/// # Panics
/// Always.
#[offload]
#[must_use]
pub fn unfinished<T>() -> u32 {
    panic!("unfinished")
}

/// Some items.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bag<T>(pub Vec<T>);

#[offload]
impl<T: Serialize + DeserializeOwned + Send> Bag<T> {
    /// Adds an item, and tells whether that happened in a sink.
    pub fn add(&mut self, item: T) -> bool {
        fn side() -> bool {
            card::is_sink()
        }
        self.0.push(item);
        side()
    }

    /// The number of items.
    pub async fn count(self) -> usize {
        std::future::ready(self.0.len()).await
    }
}

/// The process that is this crate's sandbox.
#[card::offload(sandbox)]
pub fn sandbox_id() -> u32 {
    std::process::id()
}

#[test]
fn a_unit_test_needs_no_setup() {
    assert_eq!(use_private_functions().unwrap(), (3, false, 'x'));
}
