//! When to log in through `ssh`, so that a server neither drops our logins nor locks the user out.
//!
//! Of the sinks that start together, one logs in first, and the others share its failure. The times
//! follow the defaults of sshd's `PerSourcePenalties`: a failed login costs an address five seconds,
//! and one that owes more than fifteen is shut out.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::semaphore::SemaphoreGuard;
use super::ssh::{Destination, Failure, Route};
use crate::sync::Lock;
use crate::{Error, Result};

/// So many can fail together with no lock-out. dropbear would take five at once, and sshd ten.
const AT_ONCE: usize = 3;
/// How long a failure that the server may hold against us answers for later logins.
const PENALTY: Duration = Duration::from_secs(5);
/// Milliseconds between tries. They are slow enough even if every try is a failed login.
const PAUSES: [u64; 5] = [200, 600, 4500, 5000, 5000];

/// How the last login to each destination went, and when.
static LATEST: LazyLock<Mutex<HashMap<Destination, Login>>> = LazyLock::new(Mutex::default);

/// When it ended, and how.
type Login = (Instant, Result<()>);

/// Runs `log_in` when and as often as `to` can bear. It starts no new try after `patience`.
pub(super) fn paced<T>(
    to: &Destination,
    patience: Duration,
    log_in: impl Fn(Route) -> Result<T>,
) -> Result<T> {
    let mut asked = Instant::now();
    let _guard = SemaphoreGuard::take(format!("log in to {}", to.server()), AT_ONCE);
    loop {
        let first = SemaphoreGuard::take(format!("be the first to log in to {to}"), 1);
        let latest = LATEST.locked().get(to).cloned();
        match latest {
            Some((at, Err(error))) if at > asked || still_stands(at, &error) => {
                drop(first);
                // Room on a shared connection can be tried for with no login.
                let is_shared = Failure::of(&error) == Failure::SessionRefused;
                let session = is_shared.then(|| log_in(Route::SharedOnly).ok()).flatten();
                return session.ok_or_else(|| if at > asked { error } else { remembered(&error) });
            }
            Some((at, Ok(()))) if at > asked => drop(first),
            _ => return record(to, persist(patience, &log_in)),
        }
        let outcome = log_in(Route::Any);
        match outcome.as_ref().map_err(Failure::of) {
            Err(failure) if failure.retries() > 0 => asked = Instant::now(),
            // The destination works, so the others may well have more luck.
            Err(failure) if !failure.may_be_penalized() => return outcome,
            _ => return record(to, outcome),
        }
    }
}

fn persist<T>(patience: Duration, log_in: impl Fn(Route) -> Result<T>) -> Result<T> {
    let (start, mut retries) = (Instant::now(), 0);
    loop {
        let error = match log_in(Route::Any) {
            Ok(session) => return Ok(session),
            Err(error) => error,
        };
        let pause = PAUSES.get(retries).filter(|_| retries < Failure::of(&error).retries());
        match pause.copied().map(Duration::from_millis) {
            Some(pause) if start.elapsed() + pause < patience => thread::sleep(pause),
            _ => return Err(error),
        }
        retries += 1;
    }
}

fn record<T>(to: &Destination, outcome: Result<T>) -> Result<T> {
    let mut latest = LATEST.locked();
    // A login that was under way at a refusal may yet succeed, which does not undo that.
    let is_refused = matches!(latest.get(to), Some((at, Err(error))) if still_stands(*at, error));
    if outcome.is_err() || !is_refused {
        let verdict = outcome.as_ref().map(drop).map_err(Error::clone);
        latest.insert(to.clone(), (Instant::now(), verdict));
    }
    outcome
}

fn still_stands(since: Instant, error: &Error) -> bool {
    since.elapsed() < PENALTY && Failure::of(error).may_be_penalized()
}

fn remembered(error: &Error) -> Error {
    error.context(format_args!("a login failed, and is not repeated within {PENALTY:?}"))
}
