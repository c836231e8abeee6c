//! Where calls go.

use crate::Result;
use crate::schedule::automatic::DEFAULT;
use crate::schedule::check_may_call;
pub(super) use crate::schedule::place::Destination;
use crate::schedule::route::Placement;

pub trait Sealed {
    fn target(&self) -> Destination;
}

/// Somewhere that calls can go: a [`Pipeline`](crate::Pipeline), a [`Process`](crate::Process) or a
/// [`Pool`](crate::Pool). No other type can implement it.
///
/// A call goes to the place named by [`Call::on`](crate::Call::on); else to the one in its function's
/// [attribute](macro@crate::offload); else to the one that its thread has installed; else to the
/// [default](set_default).
pub trait Place: Sealed {
    /// Sends the calls that this thread makes in `f` here, unless they name a place.
    ///
    /// It holds only for this thread, and only until `f` returns. Calls from other threads, such as
    /// rayon's, and from a future that is polled later go to the default. For those, use
    /// [`set_default`], `install` inside each task, or [`Call::on`](crate::Call::on).
    ///
    /// ```
    /// use offload::{Engine, Place, Process, offload};
    ///
    /// #[offload]
    /// fn pid() -> u32 {
    ///     std::process::id()
    /// }
    ///
    /// let process = Process::new(&Engine::local())?;
    /// assert_eq!(process.install(|| pid()), process.id());
    /// # Ok::<(), offload::Error>(())
    /// ```
    fn install<R>(&self, f: impl FnOnce() -> R) -> R
    where
        Self: Sized,
    {
        Placement::installing(self.target().0).enter(f)
    }
}

/// Lets the attribute's `on` name a place through anything that derefs to one.
pub trait Declared: Place {
    /// The scheduler's form of it.
    fn as_offload_place(&self) -> Destination {
        self.target()
    }
}

impl<P: Place> Declared for P {}

/// Sends the calls of every thread to `place`, unless they name or install another, until it is
/// replaced.
///
/// Without this, the default is a process that starts at first use on the first engine, and again
/// after a crash. A [`Process`](crate::Process) given here stays dead; a [`Pool`](crate::Pool) recovers.
///
/// ```
/// use offload::{Engine, Pool};
///
/// offload::set_default(Pool::new(&Engine::all()?, 2)?)?;
/// # Ok::<(), offload::Error>(())
/// ```
///
/// # Errors
/// [`Misuse`](crate::ErrorKind::Misuse) in a sink, a reverse call or a forked child.
pub fn set_default(place: impl Place + 'static) -> Result<()> {
    check_may_call("`set_default`")?;
    DEFAULT.choose(place.target().0);
    Ok(())
}
