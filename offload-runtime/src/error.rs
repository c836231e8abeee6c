//! The one error type.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::{fmt, io};

use offload_sink::wire::message::{Failure, Status};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The function panicked. The sink lives on.
    Panicked,
    /// The function returned an error of its own, which travelled as text.
    Returned,
    /// The sink crashed, exited, was killed or could no longer be reached.
    ProcessDied,
    /// A time limit passed, and the sink was killed.
    TimedOut,
    /// The call was cancelled, or something that it needed had failed.
    Cancelled,
    /// A value could not cross unchanged.
    Encoding,
    /// A sink could not be started.
    Launch,
    /// The card executable was built from other sources than this one.
    StaleImage,
    /// A value or a request is larger than a limit.
    Limit,
    /// The program broke a rule of this API.
    Misuse,
}

impl ErrorKind {
    const ALL: [Self; 10] = {
        use ErrorKind::*;
        [
            Panicked,
            Returned,
            ProcessDied,
            TimedOut,
            Cancelled,
            Encoding,
            Launch,
            StaleImage,
            Limit,
            Misuse,
        ]
    };
}

/// Why a call or another operation failed. Its text names the cause and, if there is one, the remedy.
///
/// ```
/// use offload::{ErrorKind, offload};
///
/// #[offload]
/// fn quit(code: i32) {
///     std::process::exit(code)
/// }
///
/// let error = quit_call(3).run().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::ProcessDied);
/// assert_eq!(error.exit_status().unwrap().code(), Some(3));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    text: Cow<'static, str>,
    exit_status: Option<ExitStatus>,
    /// Where in `text` a panic's own message starts, or the first cause of a cancellation.
    core: usize,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// How the sink ended, if it did and the link could tell.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.0.exit_status
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        Self::with_status(kind, text, None)
    }

    #[cold]
    pub(crate) fn with_status(
        kind: ErrorKind,
        text: impl Into<Cow<'static, str>>,
        exit_status: Option<ExitStatus>,
    ) -> Self {
        Self(Arc::new(Details { kind, text: text.into(), exit_status, core: 0 }))
    }

    #[cold]
    pub(crate) fn misuse(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Misuse, text)
    }

    /// The same failure, with `context` before its text.
    #[cold]
    pub(crate) fn context(&self, context: impl fmt::Display) -> Self {
        let text = format!("{context}: {self}");
        let core = if self.0.core == 0 { 0 } else { text.len() - self.core().len() };
        Self(Arc::new(Details { text: text.into(), core, ..*self.0 }))
    }

    /// The same failure, as that of a call to `function`.
    #[cold]
    pub(crate) fn in_call(&self, function: &str) -> Self {
        self.context(format_args!("`{function}` failed"))
    }

    /// The error for a reply to `function` whose status is not `Done`.
    #[cold]
    pub(crate) fn from_reply(function: &str, status: Status, text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        match status {
            Status::Panicked => Self::panicked(function, &text),
            _ => Self::new(Self::kind_of(status), text.into_owned()).in_call(function),
        }
    }

    fn kind_of(status: Status) -> ErrorKind {
        match status {
            Status::Panicked => ErrorKind::Panicked,
            Status::Done | Status::Encoding => ErrorKind::Encoding,
            Status::Misuse => ErrorKind::Misuse,
            Status::Limit => ErrorKind::Limit,
            Status::Cancelled => ErrorKind::Cancelled,
            Status::Launch => ErrorKind::Launch,
            Status::Returned => ErrorKind::Returned,
        }
    }

    fn panicked(function: &str, report: &str) -> Self {
        let (location, message) = report.split_once('\n').unwrap_or(("", report));
        let at = if location.is_empty() { "" } else { " at " };
        let text = format!("`{function}` panicked{at}{location}: {message}");
        let core = text.len() - message.len();
        let kind = ErrorKind::Panicked;
        Self(Arc::new(Details { kind, text: text.into(), exit_status: None, core }))
    }

    /// The message with which the function panicked, or else the whole text.
    pub(crate) fn panic_message(&self) -> &str {
        if self.kind() == ErrorKind::Panicked { self.core() } else { &self.0.text }
    }

    fn core(&self) -> &str {
        &self.0.text[self.0.core..]
    }

    /// The cancellation that this failure causes. It names only the first cause, so that the text
    /// does not grow along a chain.
    #[cold]
    pub(crate) fn cancels(&self, effect: &str) -> Self {
        let cause = if self.kind() == ErrorKind::Cancelled { self.core() } else { &self.0.text };
        let text = format!("{effect}, because {cause}");
        let (kind, core) = (ErrorKind::Cancelled, text.len() - cause.len());
        Self(Arc::new(Details { kind, text: text.into(), exit_status: self.exit_status(), core }))
    }

    /// This error as the outcome of a run function.
    #[cold]
    pub(crate) fn into_failure(self) -> Failure {
        let status = match self.kind() {
            ErrorKind::Misuse => Status::Misuse,
            ErrorKind::Limit => Status::Limit,
            ErrorKind::Launch => Status::Launch,
            ErrorKind::Cancelled => Status::Cancelled,
            _ => Status::Encoding,
        };
        Failure::new(status, self.0.text.clone())
    }

    /// The inverse of [`into_failure`](Self::into_failure).
    #[cold]
    pub(crate) fn from_failure(failure: &Failure) -> Self {
        Self::new(Self::kind_of(failure.status), failure.text.clone())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.into_failure()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// Shows the text unescaped, because `unwrap` and a `main` that returns an error print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// It is a map of strings: `kind`, `text`, and `status` if it has an exit status. So an error enum with a
/// variant for it can derive serde.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = vec![("kind", format!("{:?}", self.kind())), ("text", self.to_string())];
        fields.extend(self.exit_status().map(|status| ("status", status.into_raw().to_string())));
        serializer.collect_map(fields)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = BTreeMap::<String, String>::deserialize(deserializer)?;
        let mut field = |name| fields.remove(name).ok_or_else(|| de::Error::missing_field(name));
        let (name, text, status) = (field("kind")?, field("text")?, field("status").ok());
        let kind = ErrorKind::ALL.into_iter().find(|kind| format!("{kind:?}") == name);
        let kind = kind.ok_or_else(|| {
            de::Error::invalid_value(de::Unexpected::Str(&name), &"a kind of error")
        })?;
        let status = status.map(|status| status.parse()).transpose().map_err(de::Error::custom)?;
        Ok(Self::with_status(kind, text, status.map(ExitStatus::from_raw)))
    }
}

/// The [`Error`] stays reachable, through [`io::Error::get_ref`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Encoding => io::ErrorKind::InvalidData,
            ErrorKind::Misuse => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Tells the user of a failure that no caller will get. It takes no lock on stderr, which the thread
/// that it would hold up may have.
#[cold]
pub(crate) fn report(text: fmt::Arguments<'_>) {
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("offload: {text}\n").as_bytes());
}
