//! What a buffer's handle refers to, whatever its elements. All ranges are in bytes.

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use offload_sink::process::{Role, role};

use crate::codec::loan::Loan;
use crate::codec::stays_in_the_sink;
use crate::schedule::buffer::{Owner, Region, Window};
use crate::schedule::check_may_call;
use crate::{Error, Result};

pub(in crate::api) struct Memory {
    pub(super) backing: Backing,
    /// The loan under which a mutable part, or a buffer inside a sink's argument, has its bytes.
    loan: Option<Arc<Loan>>,
    /// That of its own latest mutable part. It cannot be used while that is held.
    lent: Weak<Loan>,
}

pub(super) enum Backing {
    /// In the source.
    Whole(Owner),
    Slice(Window),
    SliceMut(Arc<Region>),
    /// In a sink, for the length of a call.
    Lent(LentBytes, Origin),
    /// It gives this error wherever it is used.
    Refused(Error),
}

#[derive(Clone, Copy)]
pub(super) struct LentBytes {
    bytes: *mut [u8],
    is_writable: bool,
}

// SAFETY: lent bytes are reached only as `&self` or `&mut self` of their handle allows, as for a slice.
unsafe impl Send for LentBytes {}
// SAFETY: as for `Send`.
unsafe impl Sync for LentBytes {}

/// How a sink came by a handle.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// As a parameter of the call with this number in its lane, where a returned iterator lets several be
    /// unfinished at once. The low bits of its index in that call's table tell it from the others.
    Parameter {
        lane: u32,
        call: u64,
        index: u16,
    },
    /// Inside a value, as the buffer with this id.
    Nested(u64),
    Part,
}

impl Origin {
    /// The lane and the number of a parameter's call.
    pub(super) fn call(self) -> Option<(u32, u64)> {
        if let Self::Parameter { lane, call, .. } = self { Some((lane, call)) } else { None }
    }
}

impl Memory {
    #[inline]
    fn new(backing: Backing, loan: Option<Arc<Loan>>) -> Self {
        Self { backing, loan, lent: Weak::new() }
    }

    pub(super) fn whole(owner: Owner) -> Self {
        Self::new(Backing::Whole(owner), None)
    }

    pub(super) fn refused(error: Error) -> Self {
        Self::new(Backing::Refused(error), None)
    }

    /// # Safety
    /// `bytes` stay valid while this or a part of it lives, or else until `loan` ends unmapped. Nothing else
    /// writes them, and if they are writable, nothing else reads them.
    #[inline]
    pub(super) unsafe fn lent(
        bytes: *mut [u8],
        is_writable: bool,
        origin: Origin,
        loan: Option<Arc<Loan>>,
    ) -> Self {
        Self::new(Backing::Lent(LentBytes { bytes, is_writable }, origin), loan)
    }

    #[inline]
    pub(super) fn has_lent_a_part(&self) -> bool {
        Loan::is_held(&self.lent)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| loan.has_ended())
    }

    #[inline]
    fn check(&self) -> Result<()> {
        if self.has_lent_a_part() {
            return Err(Error::misuse(
                "a part of this `Buffer` was moved out of its `slice_mut`; drop that part first",
            ));
        }
        match &self.backing {
            Backing::Whole(_) | Backing::Slice(_) | Backing::SliceMut(_)
                if role() != Role::Source =>
            {
                check_may_call("using a buffer")
            }
            Backing::Refused(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Whether it is in a sink, where all that is done with it happens at once.
    pub(super) fn is_lent(&self) -> bool {
        matches!(self.backing, Backing::Lent(..))
    }

    /// What the source reads through it.
    #[inline]
    pub(in crate::api) fn region(&self) -> Result<Arc<Region>> {
        self.check()?;
        match &self.backing {
            Backing::Whole(owner) => Ok(owner.region().clone()),
            Backing::Slice(window) => {
                Ok(Arc::new(window.region().expect("its parent is borrowed")))
            }
            Backing::SliceMut(region) => Ok(region.clone()),
            _ => Err(stays_in_the_sink()),
        }
    }

    /// What the source writes through it. Nothing that `map` returned for those bytes is still in use.
    #[inline]
    pub(in crate::api) fn region_mut(&mut self) -> Result<&Arc<Region>> {
        self.check()?;
        match &mut self.backing {
            Backing::Whole(owner) => owner.region_mut(),
            Backing::SliceMut(region) => Ok(region),
            _ => Err(stays_in_the_sink()),
        }
    }

    /// The start of `range`, which must be inside. Nothing writes it while this is borrowed.
    #[inline]
    pub(super) fn map(&self, range: Range<usize>) -> Result<*mut u8> {
        match self.backing {
            Backing::Lent(lent, _) => self.use_lent(lent, range).map(|lent| lent.bytes.cast()),
            _ => Ok(self.region()?.map(range, false)?.cast()),
        }
    }

    /// Likewise, and nothing else reads it either.
    #[inline]
    pub(super) fn map_mut(&mut self, range: Range<usize>) -> Result<*mut u8> {
        match self.backing {
            Backing::Lent(LentBytes { is_writable: false, .. }, _) => Err(Error::misuse(
                "this `Buffer` was lent to be read; take the argument that holds it by `&mut`",
            )),
            Backing::Lent(..) => self.map(range),
            _ => Ok(self.region_mut()?.map(range, true)?.cast()),
        }
    }

    #[inline]
    fn use_lent(&self, lent: LentBytes, range: Range<usize>) -> Result<LentBytes> {
        self.check()?;
        self.loan.iter().try_for_each(|loan| loan.map())?;
        let start = lent.bytes.cast::<u8>().wrapping_add(range.start);
        Ok(LentBytes { bytes: ptr::slice_from_raw_parts_mut(start, range.len()), ..lent })
    }

    /// # Safety
    /// `range` is inside. The part is used only by `&`, and only while this is borrowed.
    pub(super) unsafe fn part(&self, range: Range<usize>) -> Self {
        let backing = self.check().and_then(|()| match &self.backing {
            Backing::Whole(owner) => Ok(Backing::Slice(owner.window(range))),
            Backing::Slice(window) => Ok(Backing::Slice(window.part(range))),
            _ => self.fixed_part(range),
        });
        Self::new(backing.unwrap_or_else(Backing::Refused), None)
    }

    /// # Safety
    /// `range` is inside.
    pub(super) unsafe fn part_mut(&mut self, range: Range<usize>) -> Self {
        let is_usable = if self.is_lent() { Ok(()) } else { self.region_mut().map(drop) };
        match is_usable.and_then(|()| self.fixed_part(range)) {
            // The loan stands in for the borrow: until the part is gone, this can do nothing.
            Ok(backing) => {
                let loan = Loan::within(self.loan.clone());
                self.lent = Arc::downgrade(&loan);
                Self::new(backing, Some(loan))
            }
            Err(error) => Self::refused(error),
        }
    }

    /// A part that stays with the bytes that this has now.
    fn fixed_part(&self, range: Range<usize>) -> Result<Backing> {
        Ok(match self.backing {
            Backing::Lent(lent, _) => Backing::Lent(self.use_lent(lent, range)?, Origin::Part),
            _ => Backing::SliceMut(Arc::new(self.region()?.part(range))),
        })
    }
}
