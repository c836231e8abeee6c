//! Whom a frame is for.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiter {
    Lane(u32),
    Transfer(u32),
}
