//! A request and its reply, as the callee works through them.

use std::any::Any;
use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};

use offload_sink::function::Incoming;
use offload_sink::wire::message::{Failure, Layout, Message};

use super::loan::Loans;
use super::nested::NewResidents;
use super::sharing::Output;
use super::value::Parts;

/// What is left of a request. Arguments come off it in order, and it must be dropped after them.
pub struct Request<'de> {
    pub(super) incoming: Incoming<'de>,
    /// Its parts as serde values read them, once one has.
    pub(super) value_parts: Option<Parts<'de>>,
    pub(super) loans: Loans,
    room: &'de Room,
}

impl<'de> Request<'de> {
    /// Starts on the first argument.
    #[inline]
    pub fn new(incoming: Incoming<'de>, room: &'de Room) -> Self {
        Self { incoming, value_parts: None, loans: Loans::default(), room }
    }

    /// Keeps something that an argument borrows.
    pub(super) fn keep<T: Any>(&mut self, owner: T) -> &'de T {
        let (kept, rest) =
            &**self.room.0.get_or_init(|| Box::new((Box::new(owner), Room::default())));
        self.room = rest;
        kept.downcast_ref().expect("the room was empty")
    }
}

impl<'de> Deref for Request<'de> {
    type Target = Incoming<'de>;

    #[inline]
    fn deref(&self) -> &Incoming<'de> {
        &self.incoming
    }
}

impl<'de> DerefMut for Request<'de> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Incoming<'de> {
        &mut self.incoming
    }
}

/// Where a callee keeps the copies that its arguments borrow. It is a list, so that none moves.
#[derive(Default)]
pub struct Room(OnceCell<Box<(Box<dyn Any>, Room)>>);

/// A long list must not need a deep stack.
impl Drop for Room {
    #[inline]
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut entry) = next {
            next = entry.1.0.take();
        }
    }
}

/// A reply being written: the result, and then the new value of each `&mut` argument.
pub struct Answer<'r> {
    pub(super) caller: Layout,
    pub(super) message: &'r mut Message<'static>,
    pub(super) loans: &'r mut Loans,
    pub(super) residents: NewResidents,
    /// Set if the result is to stay in the sink.
    pub(super) output: Option<Output>,
    pub(super) outcome: Result<(), Failure>,
}
