//! Handles inside serde values: `UserEvent`s in arguments, and `Resident`s in results.
//!
//! serde passes no context along, so their `Serialize` and `Deserialize` reach the call through this
//! thread's state.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use offload_sink::wire::{self, message::Message};

use super::Arguments;
use crate::kept::residents;
use crate::schedule::handles::ResidentRef;
use crate::schedule::reverse::Signal;
use crate::{Error, Result};

const ONLY_FROM_THE_SOURCE: &str = "only the arguments of a call to a sink can hold a `UserEvent`";
const ONLY_FROM_A_SINK: &str = "only the result of a call to a sink can hold a `Resident`";

/// What a `Serialize` came across.
pub(crate) enum Found {
    Signal(Arc<Signal>),
    Resident(u64, Rc<dyn Any>),
    /// A handle where none may be.
    Misuse(&'static str),
}

thread_local! {
    /// How many encodings this thread is inside, and the length of `FOUND`. Every call reads these,
    /// so they are kept apart from what needs a destructor.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static FOUND: RefCell<Vec<Found>> = const { RefCell::new(Vec::new()) };
    static ARRIVALS: RefCell<HashMap<u64, Arc<ResidentRef>>> = RefCell::default();
}

/// Whether this thread is encoding a call or a reply.
pub(crate) fn is_encoding() -> bool {
    DEPTH.get() > 0
}

/// Adds to what is being encoded. Returns false if nothing is.
pub(crate) fn note(found: Found) -> bool {
    if is_encoding() {
        FOUND.with_borrow_mut(|all| all.push(found));
        COUNT.set(COUNT.get() + 1);
    }
    is_encoding()
}

/// Makes the failure of what is being encoded a `Misuse`, and returns its text.
pub(crate) fn refuse(text: &'static str) -> &'static str {
    note(Found::Misuse(text));
    text
}

/// One encoding, and where its part of `FOUND` starts.
struct Scope(usize);

impl Scope {
    #[inline]
    fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(COUNT.get())
    }

    #[inline]
    fn found_any(&self) -> bool {
        COUNT.get() != self.0
    }

    #[cold]
    fn take(&self) -> Vec<Found> {
        COUNT.set(self.0);
        FOUND.with_borrow_mut(|all| all.split_off(self.0))
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if self.found_any() {
            self.take();
        }
    }
}

/// Encodes an argument, and has the call hold the `UserEvent`s in it.
#[inline]
pub(super) fn in_argument<'a>(
    arguments: &mut Arguments<'a>,
    encode: impl FnOnce(&mut Arguments<'a>) -> Result<()>,
) -> Result<()> {
    let scope = Scope::enter();
    let encoded = encode(arguments);
    if scope.found_any() { hold_signals(arguments, scope.take()).and(encoded) } else { encoded }
}

fn hold_signals(arguments: &mut Arguments<'_>, found: Vec<Found>) -> Result<()> {
    found.into_iter().try_for_each(|found| match found {
        Found::Signal(signal) => {
            arguments.handles().signals.push(signal);
            Ok(())
        }
        Found::Resident(..) => Err(Error::misuse(ONLY_FROM_A_SINK)),
        Found::Misuse(text) => Err(Error::misuse(text)),
    })
}

/// Encodes a reply, keeps the `Resident`s in it, and lists them at its end.
#[inline]
pub(super) fn in_reply(
    reply: &mut Message<'static>,
    encode: impl FnOnce(&mut Message<'static>) -> Result<()>,
) -> Result<()> {
    let scope = Scope::enter();
    let encoded = encode(reply);
    if scope.found_any() {
        return keep_residents(reply, scope.take(), encoded);
    }
    encoded.map(|()| wire::residents::write(reply, &[]))
}

fn keep_residents(reply: &mut Message<'_>, found: Vec<Found>, encoded: Result<()>) -> Result<()> {
    let resident = |found| match found {
        Found::Resident(id, value) => Ok((id, value)),
        Found::Signal(_) => Err(Error::misuse(ONLY_FROM_THE_SOURCE)),
        Found::Misuse(text) => Err(Error::misuse(text)),
    };
    // The codec may serialize a value more than once.
    let values = found.into_iter().map(resident).collect::<Result<BTreeMap<_, _>>>()?;
    encoded?;
    wire::residents::write(reply, &values.keys().copied().collect::<Vec<_>>());
    values.into_iter().for_each(|(id, value)| residents::keep(id, value));
    Ok(())
}

/// Decodes a result whose `Resident`s are these.
pub(crate) fn with_arrivals<T>(residents: Vec<Arc<ResidentRef>>, decode: impl FnOnce() -> T) -> T {
    struct Restore(HashMap<u64, Arc<ResidentRef>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            ARRIVALS.replace(std::mem::take(&mut self.0));
        }
    }

    let _restore = Restore(ARRIVALS.replace(residents.into_iter().map(|r| (r.id, r)).collect()));
    decode()
}

/// A `Resident` of the result that is being decoded.
pub(crate) fn arrival(id: u64) -> Result<Arc<ResidentRef>, &'static str> {
    ARRIVALS.with_borrow(|arrivals| arrivals.get(&id).cloned()).ok_or(ONLY_FROM_A_SINK)
}
