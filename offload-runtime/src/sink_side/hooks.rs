//! The functions marked `#[offload::on_start]` and `#[offload::on_stop]`.

/// When a sink runs a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// Before it serves.
    Start,
    /// After an orderly shutdown.
    Stop,
}

/// One marked function.
#[derive(Debug)]
pub struct Hook {
    /// When it runs.
    pub when: When,
    /// The path of its module.
    pub module: &'static str,
    /// The line of its definition.
    pub line: u32,
    /// Its name.
    pub name: &'static str,
    /// Calls it, and turns its error into text.
    pub run: fn() -> Result<(), String>,
}

inventory::collect!(Hook);

fn hooks(when: When) -> impl Iterator<Item = &'static Hook> {
    inventory::iter::<Hook>().filter(move |hook| hook.when == when)
}

/// Whether there is any hook to run at this time.
pub(crate) fn any(when: When) -> bool {
    hooks(when).next().is_some()
}

/// Runs the hooks, by module and then by line, and returns the first error.
///
/// An error ends the start. At the stop, the other hooks still get their turn to clean up.
pub(crate) fn run(when: When) -> Result<(), String> {
    let mut hooks: Vec<_> = hooks(when).collect();
    hooks.sort_by_key(|hook| (hook.module, hook.line, hook.name));
    let mut outcomes = hooks.into_iter().map(|Hook { module, name, run, .. }| {
        run().map_err(|error| format!("`{module}::{name}` failed: {error}"))
    });
    let first_error = outcomes.find(Result::is_err);
    if when == When::Stop {
        outcomes.for_each(drop);
    }
    first_error.unwrap_or(Ok(()))
}
