//! The attributes, and the question that their expansions ask.

use offload_sink::process::{Role, role};

/// Makes a function run in a sink, while its callers stay as they are.
///
/// ```
/// use offload::offload;
///
/// #[offload]
/// fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
///     y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
/// }
///
/// let (x, mut y) = ([1.0, 2.0], [0.0, 0.0]);
/// saxpy(2.0, &x, &mut y);
/// saxpy_call(1.0, &x, &mut y).run()?;
/// assert_eq!(y, [3.0, 6.0]);
/// # Ok::<(), offload::Error>(())
/// ```
///
/// The function keeps its signature. Called in the source, it sends its arguments, waits, writes its
/// `&mut` arguments back and returns the result. Called in a sink, it is an ordinary function. Beside
/// it appears a sibling, `name_call`, which takes the same arguments and returns a
/// [`Call`](crate::Call).
///
/// The attribute goes on a free function, on a method of an inherent `impl`, or on a whole `impl`
/// block, which is the form for trait impls. Functions may be generic, `async` or `unsafe`.
/// `docs/signatures.md` lists the types that can cross. Closures, iterators and readers stay in the
/// source, and a returned `impl Iterator` stays in the sink.
///
/// # Options
///
/// - `#[offload(on = PLACE)]` names a static [`Place`](crate::Place), or one that derefs to a place, as a
///   `LazyLock` does. It comes after a `Resident` and [`Call::on`](crate::Call::on), and before `install`.
/// - `#[offload(kill_after = LIMIT)]` gives each call a [time limit](crate::Call::kill_after), unless it
///   sets another.
/// - `#[offload(sandbox)]` never runs unconfined. With no `on`, it goes to its crate's own local
///   [sandbox](crate::Sandbox), which grants nothing.
/// - `#[offload(source)]` reverses the direction: called in a sink, the function runs in the source.
///   It gets no sibling.
/// - `#[offload(crate = path)]` names this crate, for code that reaches it through a re-export.
///
/// # Failure
///
/// A panic in the function resumes in the caller, with its message as a `String`. Any other failure
/// is returned as `Err` if the function returns a `Result<T, E>` with `E: From<offload::Error>`, and
/// otherwise panics with the [`Error`](crate::Error)'s text. After a failure the plain `&mut`
/// arguments are unchanged.
pub use offload_macros::offload;
/// Marks a function that each sink runs before it serves. `main` never runs there, so this is the
/// place to set up a logger or a thread pool.
///
/// ```
/// use std::sync::OnceLock;
///
/// static TABLE: OnceLock<Vec<u32>> = OnceLock::new();
///
/// #[offload::on_start]
/// fn fill_table() {
///     TABLE.get_or_init(|| (0..10).map(|n| n * n).collect());
/// }
///
/// #[offload::offload]
/// fn square(n: usize) -> u32 {
///     TABLE.get().unwrap()[n]
/// }
///
/// assert_eq!(square(7), 49);
/// ```
///
/// The function takes no parameters, and returns `()` or `Result<(), E>` with `E: Display`. An `Err`
/// fails the sink's start with [`Launch`](crate::ErrorKind::Launch). Hooks run in the order of their
/// modules' paths, and within a module from top to bottom.
///
/// Rust links a dependency only if something names it. For one that has nothing but hooks, write
/// `use that_crate as _;`.
pub use offload_macros::on_start;
/// Marks a function that each sink runs after an orderly shutdown, and not after a crash or a kill.
///
/// ```
/// #[offload::on_stop]
/// fn say_goodbye() {
///     println!("the sink is done");
/// }
/// ```
///
/// It has the same form and order as an [`on_start`] function.
pub use offload_macros::on_stop;

/// Whether this process is a sink. The answer is the same on all of its threads.
///
/// ```
/// #[offload::offload]
/// fn there() -> bool {
///     offload::is_sink()
/// }
///
/// assert!(there() && !offload::is_sink());
/// ```
#[inline]
#[must_use]
pub fn is_sink() -> bool {
    role() == Role::Sink
}
