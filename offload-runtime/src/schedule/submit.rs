//! How a call enters the scheduler: straight onto an idle line, or else as a task.

use std::sync::Arc;
use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part};

use super::handles::{Handles, Outcome};
use super::job::{self, Job, Limit, Queued, Venue, Work};
use super::line::{Borrowed, Line};
use super::route::{self, HeldLine, Target};
use super::task::{Name, Observer, Task};
use super::workers::Workers;
use crate::codec::Arguments;
use crate::{Error, Result};

/// What `on`, `after` and `kill_after` set.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) place: Option<Target>,
    pub(crate) after: Vec<Arc<Task>>,
    pub(crate) kill_after: Option<Duration>,
}

impl Options {
    /// Whether nothing but its line can hold up a call with these arguments.
    #[inline]
    fn are_plain(&self, arguments: &Arguments<'_>) -> bool {
        self.after.is_empty()
            && self.kill_after.is_none()
            && arguments.handles.is_none()
            && arguments.failure.is_none()
    }
}

#[inline]
fn borrow<'a>(arguments: &'a Arguments<'a>, returning: &'a [&'a [u8]]) -> Borrowed<'a> {
    Borrowed { function: arguments.function, message: &arguments.message, returning }
}

/// Tries `send` on the line that is known without any lock, if there is one.
#[inline]
fn directly<T>(
    arguments: &Arguments<'_>,
    options: &Options,
    send: impl FnOnce(&Arc<Line>) -> Option<T>,
) -> Option<T> {
    (options.place.is_none() && options.are_plain(arguments))
        .then(|| route::with_cached_line(send))?
}

/// Makes a call, and waits for it.
#[inline]
pub(crate) fn run(
    arguments: Arguments<'_>,
    returning: &[&[u8]],
    options: &Options,
) -> Result<Outcome> {
    match directly(&arguments, options, |line| line.try_call(borrow(&arguments, returning))) {
        Some(outcome) => outcome,
        None => run_routed(arguments, returning, options),
    }
}

#[inline(never)]
fn run_routed(arguments: Arguments<'_>, returning: &[&[u8]], options: &Options) -> Result<Outcome> {
    let route = Route::find(&arguments, options);
    if let Ok(Route { line: Some(line), .. }) = &route
        && options.are_plain(&arguments)
        && let Some(outcome) = line.try_call(borrow(&arguments, returning))
    {
        return outcome;
    }
    send_or_queue(route, arguments, returning, options).finish()
}

/// Queues a call. Its arguments have been copied when this returns.
#[inline]
pub(crate) fn spawn(arguments: Arguments<'_>, returning: &[&[u8]], options: &Options) -> Arc<Task> {
    match directly(&arguments, options, |line| line.try_spawn(borrow(&arguments, returning))) {
        Some(sent) => {
            sent.unwrap_or_else(|error| Task::ended(Name::Function(arguments.function), Err(error)))
        }
        None => send_or_queue(Route::find(&arguments, options), arguments, returning, options),
    }
}

/// Starts the default process on another thread, if a plain call would have to start it.
pub(crate) fn launch_in_background() -> Option<Arc<Task>> {
    let launch = || route::default_target().map(drop);
    (super::check_may_call("a call").is_ok() && route::must_launch())
        .then(|| job::queue_local("starting the default process", &[], Workers::shared(), launch))
}

/// Queues the call of an `async fn`, in no order with others.
pub(crate) fn spawn_unordered(arguments: Arguments<'_>, returning: &[&[u8]]) -> Arc<Task> {
    let mut token = None;
    let route = Route::of_residents(&arguments, None).transpose().unwrap_or_else(|| {
        let target = route::implicit_target()?;
        let line = match &target {
            Target::Process(hold) => {
                let (line, busy) = hold.0.shared_line()?;
                token = Some(busy);
                Some(line)
            }
            other => route::line_at(other)?,
        };
        Ok(Route { target, line })
    });
    let task = send_or_queue(route, arguments, returning, &Options::default());
    // The line is busy until the call ends, even if its future is dropped.
    task.observe(Observer::Callback(Box::new(|| drop(token))));
    task
}

/// A place, and the line there unless it is a pool.
struct Route {
    target: Target,
    line: Option<Arc<Line>>,
}

impl Route {
    fn find(arguments: &Arguments<'_>, options: &Options) -> Result<Self> {
        if let Some(route) = Self::of_residents(arguments, options.place.as_ref())? {
            return Ok(route);
        }
        let home = arguments
            .handles
            .as_ref()
            .and_then(|handles| handles.foreign.as_ref().map(|(_, home)| home));
        if let (Some(home), Some(place)) = (home, &options.place)
            && !place.sink().is_some_and(|sink| Arc::ptr_eq(sink, &home.0))
        {
            return Err(Error::misuse(
                "its library is in another process than `on` says; leave `on` out",
            ));
        }
        let (target, line) = match options.place.clone().or(home.cloned().map(Target::Process)) {
            Some(target) => route::line_at(&target).map(|line| (target, line))?,
            None => route::implicit_line()?,
        };
        Ok(Self { target, line })
    }

    /// The route that a call's `Resident`s dictate. It also refuses a call that cannot be made at all.
    fn of_residents(arguments: &Arguments<'_>, place: Option<&Target>) -> Result<Option<Self>> {
        super::check_may_call("a call")?;
        if let Some(failure) = &arguments.failure {
            return Err(failure.clone());
        }
        let residents = arguments.handles.iter().flat_map(|handles| &handles.residents);
        let mut homes = residents.map(|resident| &resident.home);
        let Some(home): Option<&Arc<HeldLine>> = homes.next() else { return Ok(None) };
        if homes.any(|other| !Arc::ptr_eq(&other.line, &home.line)) {
            return Err(Error::misuse("its `Resident`s belong to two pipelines; make them on one"));
        }
        let agrees = match place {
            None => true,
            Some(Target::Pipeline(held)) => Arc::ptr_eq(&held.line, &home.line),
            Some(place) => place.sink().is_some_and(|sink| Arc::ptr_eq(sink, &home.line.sink)),
        };
        if !agrees {
            return Err(Error::misuse(
                "its `Resident` lives elsewhere than `on` says; leave `on` out",
            ));
        }
        Ok(Some(Self { target: Target::Pipeline(home.clone()), line: Some(home.line.clone()) }))
    }
}

#[inline(never)]
fn send_or_queue(
    route: Result<Route>,
    arguments: Arguments<'_>,
    returning: &[&[u8]],
    options: &Options,
) -> Arc<Task> {
    let name = arguments.name();
    let Route { target, line } = match route {
        Ok(route) => route,
        Err(error) => return refuse(name, arguments.handles, error.in_call(name.text())),
    };
    if let Some(line) = line.as_ref().filter(|_| options.are_plain(&arguments))
        && let Some(sent) = line.try_spawn(borrow(&arguments, returning))
    {
        return sent.unwrap_or_else(|error| Task::ended(name, Err(error)));
    }
    let handles: Option<Arc<Handles>> = arguments.handles.map(Arc::from);
    let work = own(name, arguments.function, arguments.message, returning);
    let mut job = Job::new(Some(work), Venue::Place(target));
    job.handles.clone_from(&handles);
    job.limit = options.kill_after.map(|time| Limit { time, timer: None, expired: false });
    let task = Task::waiting(name, line.clone(), job);
    let buffers = handles.as_ref().map_or(&[][..], |handles| &handles.buffers);
    job::claim(&task, buffers, || line.iter().for_each(|line| line.push(task.clone())));
    // After the push, so that a shutdown either waits for the call or is seen here.
    if let Some(line) = line.filter(|line| !line.sink.is_open() || line.sink.is_dead()) {
        task.fail_if_waiting(
            line.sink.death().context(format_args!("`{}` did not run", name.text())),
        );
    }
    options.after.iter().for_each(|event| task.depend_on(event));
    task.unblock();
    task
}

/// A call that fails at once. It still poisons what it was to write, when its turn comes.
fn refuse(name: Name, handles: Option<Box<Handles>>, error: Error) -> Arc<Task> {
    let task = Task::waiting(name, None, Job::new(None, Venue::Nowhere));
    if let (Some(handles), Ok(())) = (handles, super::check_may_call("a call")) {
        job::claim(&task, &handles.buffers, || ());
    }
    task.end(Err(error));
    task
}

fn own(name: Name, function: FunctionId, message: Message<'_>, returning: &[&[u8]]) -> Work {
    let parts = message.parts.into_iter().map(Part::into_owned).collect();
    // The thread's scratch vector may be far larger than this call, of which a million may wait.
    let wasteful = message.misc.capacity() > 2 * message.misc.len();
    let misc = if wasteful { message.misc.to_vec().into() } else { message.misc };
    let returning = returning.iter().map(|part| part.to_vec()).collect();
    let record = crate::trace::if_wanted(name.text());
    Work::Call(Queued { function, message: Message { misc, parts }, returning, record })
}

/// Makes one of the runtime's own calls, which even a closing sink takes.
pub(super) fn run_internal(
    line: &Arc<Line>,
    function: FunctionId,
    message: Message<'_>,
) -> Result<Outcome> {
    let outcome = line.try_call(Borrowed { function, message: &message, returning: &[] });
    outcome.unwrap_or_else(|| queue_internal(line, function, message).finish())
}

pub(super) fn queue_internal(
    line: &Arc<Line>,
    function: FunctionId,
    message: Message<'_>,
) -> Arc<Task> {
    let job = Job::new(Some(own(Name::Function(function), function, message, &[])), Venue::Nowhere);
    let task = Task::waiting(Name::Function(function), Some(line.clone()), job);
    line.push(task.clone());
    task.unblock();
    task
}
