//! Loans: what lets a `Buffer` that safe code can move anywhere borrow its bytes.
//!
//! A handle holds its loan, and the lender asks at run time whether it is still held.

use std::collections::BTreeMap;
use std::process;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicU8, fence};
use std::sync::{Arc, Weak};

use offload_sink::function::Object;
use offload_sink::wire::object::Access;

use super::malformed;
use crate::error::report;
use crate::{Error, Result};

const MAPPED: u8 = 1;
const ENDED: u8 = 2;

#[derive(Default)]
pub(crate) struct Loan {
    /// That of the lender, which must count as held for as long as this is.
    parent: Option<Arc<Loan>>,
    state: AtomicU8,
}

impl Loan {
    pub(crate) fn within(parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { parent, state: AtomicU8::new(0) })
    }

    /// Whether anything holds `loan`. If not, all that its holders did has happened.
    #[inline]
    pub(crate) fn is_held(loan: &Weak<Self>) -> bool {
        let is_held = loan.strong_count() > 0;
        fence(Acquire);
        is_held
    }

    /// Notes that a reference to its bytes is being made, unless the loan has ended.
    pub(crate) fn map(&self) -> Result<()> {
        if self.state.load(Acquire) != MAPPED && self.state.fetch_or(MAPPED, AcqRel) & ENDED != 0 {
            return Err(Error::misuse(
                "this `Buffer` was lent to a call that has ended; copy what you keep",
            ));
        }
        Ok(())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.load(Acquire) & ENDED != 0
    }
}

/// A long chain must not need a deep stack.
impl Drop for Loan {
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut loan) = parent.and_then(Arc::into_inner) {
            parent = loan.parent.take();
        }
    }
}

/// Ends a sink in which a reference could outlive a buffer's bytes.
#[cold]
pub(crate) fn escaped() -> ! {
    report(format_args!("a `Buffer` was moved out of the call that it was lent to"));
    process::abort()
}

/// The loans of the buffers inside one request's values, by their indices in its table.
#[derive(Default)]
#[expect(clippy::box_collection, reason = "most calls have none, and this is quicker to drop")]
pub(crate) struct Loans(Option<Box<BTreeMap<usize, LentBytes>>>);

type LentBytes = (*mut [u8], Arc<Loan>);

impl Loans {
    /// The bytes of the buffer at `index`, for one more handle. They are valid until this is dropped, and
    /// if they may be written, no other handle has them.
    pub(crate) fn lend(&mut self, table: &mut [Object], index: usize) -> Result<LentBytes> {
        let loans = self.0.get_or_insert_default();
        if let Some(bytes) = Object::take_memory(table, index) {
            loans.insert(index, (bytes, Arc::default()));
        }
        let (bytes, loan) = loans.get_mut(&index).ok_or_else(malformed)?;
        if table[index].id(Access::Read).is_none() && Arc::get_mut(loan).is_none() {
            return Err(Error::misuse(
                "it holds one `Buffer` twice, and may write it; pass it once, or behind `&`",
            ));
        }
        Ok((*bytes, loan.clone()))
    }

    /// Fails if the function has kept a handle. If it has mapped that one too, the sink ends.
    #[inline]
    pub(super) fn end(&mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |loans| end_each(*loans))
    }
}

#[inline(never)]
fn end_each(loans: BTreeMap<usize, LentBytes>) -> Result<()> {
    let mut ended = Ok(());
    for (_, mut loan) in loans.into_values() {
        if Arc::get_mut(&mut loan).is_none() {
            if loan.state.fetch_or(ENDED, AcqRel) & MAPPED != 0 {
                escaped();
            }
            ended =
                Err(Error::misuse("it kept a `Buffer` that it was only lent; copy what you keep"));
        }
    }
    ended
}

impl Drop for Loans {
    #[inline]
    fn drop(&mut self) {
        // Loans that are still open belong to a call that has failed already.
        let _ = self.end();
    }
}
