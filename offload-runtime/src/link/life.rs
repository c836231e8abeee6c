//! Whether a sink lives, and how it ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind};

/// How a sink ended.
#[derive(Clone, Debug, Default)]
pub(crate) struct Death {
    pub(crate) status: Option<ExitStatus>,
    /// What the link saw, if the status does not tell: "the sink sent a malformed frame".
    pub(crate) reason: Option<String>,
}

impl Death {
    pub(super) fn out_of_memory(status: Option<ExitStatus>) -> Self {
        let death = Self { status, reason: None };
        let reason = format!(
            "{death}, as it had reached its memory limit; raise `memory_limit`, or use less"
        );
        Self { status, reason: Some(reason) }
    }

    pub(crate) fn error(&self) -> Error {
        Error::with_status(ErrorKind::ProcessDied, self.to_string(), self.status)
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.reason, self.status) {
            (Some(reason), _) => f.write_str(reason),
            (None, Some(status)) if status.signal().is_some() => {
                write!(f, "the sink was ended by {status}")
            }
            (None, Some(status)) => write!(f, "the sink ended with {status}"),
            (None, None) => f.write_str("the sink ended, and its exit status is unknown"),
        }
    }
}

type Observer = Box<dyn FnOnce() + Send>;

/// A latch that a link sets once, when its sink is gone.
#[derive(Default)]
pub(crate) struct Life {
    death: OnceLock<Death>,
    observers: Mutex<Vec<Observer>>,
    ended: Condvar,
}

impl Life {
    /// How the sink ended, if it has.
    #[inline]
    pub(crate) fn death(&self) -> Option<&Death> {
        self.death.get()
    }

    /// Records the death, and runs the observers. Call it with no lock held.
    pub(crate) fn end(&self, death: Death) {
        let _ = self.death.set(death);
        let observers = std::mem::take(&mut *self.observers.locked());
        self.ended.notify_all();
        observers.into_iter().for_each(|observer| observer());
    }

    /// Runs `observer` when the sink has ended, at once if it has.
    pub(crate) fn on_end(&self, observer: impl FnOnce() + Send + 'static) {
        let mut observers = self.observers.locked();
        if self.death().is_none() {
            return observers.push(Box::new(observer));
        }
        drop(observers);
        observer();
    }

    /// Waits for the end, for at most `limit`.
    pub(crate) fn wait(&self, limit: Duration) -> Option<&Death> {
        drop(wait_while(&self.ended, self.observers.locked(), limit, |_| self.death().is_none()));
        self.death()
    }
}
