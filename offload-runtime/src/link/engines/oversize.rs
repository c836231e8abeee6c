//! Saying which of a sink's arguments and variables were too large for Linux to pass.

use crate::Error;
use crate::link::Launch;

/// The limit of `execve` on one string, where a page has 4 KiB.
const LONGEST: usize = 128 << 10;

/// Whether a launch failed with `E2BIG`, here or in a shell on the far side.
pub(super) fn is_the_cause(error: &Error) -> bool {
    error.to_string().contains("rgument list too long")
}

/// Adds the cause and the remedy to such a failure.
pub(super) fn explain(error: Error, launch: &Launch) -> Error {
    if !is_the_cause(&error) {
        return error;
    }
    let args = (1..).zip(&launch.args).map(|(place, arg)| (arg.len(), format!("argument {place}")));
    let variables = launch.env.iter();
    let variables =
        variables.map(|(name, value)| (value.len(), format!("the variable {}", name.display())));
    let sizes: Vec<_> = args.chain(variables).collect();
    let cause = match sizes.iter().max() {
        Some((size, what)) if size + what.len() >= LONGEST => {
            format!("{what} has {size} bytes, and Linux allows one about {LONGEST}")
        }
        _ => format!(
            "the sink's arguments and variables have {} bytes in all, and Linux allows a quarter \
             of `ulimit -s`",
            sizes.iter().map(|(size, _)| size).sum::<usize>()
        ),
    };
    let text = format!("{error}\nhelp: {cause}; pass large data to a function instead");
    Error::with_status(error.kind(), text, error.exit_status())
}
