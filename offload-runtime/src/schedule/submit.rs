//! How a call enters the scheduler: straight onto an idle line, or else as a task.

use std::mem;
use std::sync::Arc;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part};

use super::arguments::Arguments;
use super::handles::{Handles, Outcome};
use super::job::{self, Job, Limit, Queued, Venue, Work};
use super::line::{Borrowed, Line, Ticket};
use super::pending::Pending;
use super::route::{self, HeldLine, Target};
use super::task::{Name, Observer, Task};
use super::workers::Workers;
use crate::{Error, Result};

#[inline]
fn borrow<'a>(arguments: &'a Arguments<'a>, returning: &'a [&'a [u8]]) -> Borrowed<'a> {
    Borrowed { function: arguments.function, message: &arguments.message, returning }
}

/// Tries `send` on the line that is known without any lock, if there is one.
#[inline(always)]
fn directly<T>(arguments: &Arguments<'_>, send: impl FnOnce(&Arc<Line>) -> Option<T>) -> Option<T> {
    if !arguments.is_plain() {
        return None;
    }
    let Some(place) = &arguments.place else {
        let cached = route::take_cached_line()?;
        let result = send(&cached.line);
        cached.put_back();
        return result;
    };
    match place {
        _ if !super::may_call() => None,
        Target::Pipeline(held) => send(&held.line),
        Target::Process(hold) => send(&route::lent_line(&hold.0).ok()?),
        Target::Pool(_) => None,
    }
}

/// Makes a call, and waits for it.
pub(crate) fn run(
    arguments: Arguments<'_>,
    returning: &[&[u8]],
    outcome: &mut Outcome,
) -> Result<()> {
    let called = directly(
        &arguments,
        #[inline(always)]
        |line| line.try_call(borrow(&arguments, returning), outcome),
    );
    match called {
        Some(result) => result,
        None => run_routed(arguments, returning, outcome),
    }
}

#[inline(never)]
fn run_routed(arguments: Arguments<'_>, returning: &[&[u8]], outcome: &mut Outcome) -> Result<()> {
    let route = Route::find(&arguments);
    if let Ok(Route { line: Some(line), .. }) = &route
        && arguments.is_plain()
        && let Some(result) = line.try_call(borrow(&arguments, returning), outcome)
    {
        return result;
    }
    send_or_queue(route, arguments, returning).finish().map(|finished| *outcome = finished)
}

/// Queues a call. Its arguments have been copied when this returns. If it is `awaited`, the caller
/// will finish it soon, and it cannot be cancelled.
#[inline]
pub(crate) fn spawn(mut arguments: Arguments<'_>, returning: &[&[u8]], awaited: bool) -> Pending {
    match send_directly(&mut arguments, returning, awaited) {
        Some((call, line)) => Pending::new(Ticket { line, call, function: arguments.function }),
        None => spawn_routed(arguments, returning).into(),
    }
}

#[inline(never)]
fn spawn_routed(arguments: Arguments<'_>, returning: &[&[u8]]) -> Arc<Task> {
    send_or_queue(Route::find(&arguments), arguments, returning)
}

/// Its result fits two registers, so an error is left in `arguments`.
fn send_directly(
    arguments: &mut Arguments<'_>,
    returning: &[&[u8]],
    awaited: bool,
) -> Option<(u64, Arc<Line>)> {
    let mut failure = None;
    let sent = directly(arguments, |line| {
        let call = line.try_spawn(borrow(arguments, returning), awaited)?;
        Some((call.map_err(|error| failure = Some(error)).ok()?, line.clone()))
    });
    failure.into_iter().for_each(|error| arguments.fail(error));
    sent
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
    let route = Route::of_residents(&arguments).transpose().unwrap_or_else(|| {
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
    let task = send_or_queue(route, arguments, returning);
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
    fn find(arguments: &Arguments<'_>) -> Result<Self> {
        if let Some(route) = Self::of_residents(arguments)? {
            return Ok(route);
        }
        let home = arguments
            .handles
            .as_ref()
            .and_then(|handles| handles.foreign.as_ref().map(|(_, home)| home));
        if let (Some(home), Some(place)) = (home, &arguments.place)
            && !place.sink().is_some_and(|sink| Arc::ptr_eq(sink, &home.0))
        {
            return Err(Error::misuse(
                "its library is in another process than `on` says; leave `on` out",
            ));
        }
        let (target, line) = match arguments.place.clone().or(home.cloned().map(Target::Process)) {
            Some(target) => route::line_at(&target).map(|line| (target, line))?,
            None => route::implicit_line()?,
        };
        Ok(Self { target, line })
    }

    /// The route that a call's `Resident`s dictate. It also refuses a call that cannot be made at all.
    fn of_residents(arguments: &Arguments<'_>) -> Result<Option<Self>> {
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
        let agrees = match &arguments.place {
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

fn send_or_queue(
    route: Result<Route>,
    mut arguments: Arguments<'_>,
    returning: &[&[u8]],
) -> Arc<Task> {
    let name = arguments.name();
    let task = route.and_then(|route| {
        if let Some(line) = route.line.as_ref().filter(|_| arguments.is_plain())
            && let Some(call) = line.try_spawn(borrow(&arguments, returning), false)
        {
            return Ok(line.task_of_ticket(arguments.function, call?));
        }
        Ok(queue(route, &mut arguments, returning))
    });
    task.unwrap_or_else(|error| refuse(name, arguments.handles.take(), error.in_call(name.text())))
}

fn queue(route: Route, arguments: &mut Arguments<'_>, returning: &[&[u8]]) -> Arc<Task> {
    let (Route { target, line }, name) = (route, arguments.name());
    let handles: Option<Arc<Handles>> = arguments.handles.take().map(Arc::from);
    let work = own(name, arguments.function, &mut arguments.message, returning);
    let mut job = Job::new(Some(work), Venue::Place(target));
    job.handles.clone_from(&handles);
    job.limit = arguments.kill_after.map(|time| Limit { time, timer: None, expired: false });
    let task = Task::waiting(name, line.clone(), job);
    let buffers = handles.as_ref().map_or(&[][..], |handles| &handles.buffers);
    job::claim(&task, buffers, || line.iter().for_each(|line| line.push(task.clone())));
    // After the push, so that a shutdown either waits for the call or is seen here.
    if let Some(line) = line.filter(|line| !line.sink.is_open() || line.sink.is_dead()) {
        task.fail_if_waiting(
            line.sink.death().context(format_args!("`{}` did not run", name.text())),
        );
    }
    arguments.after.iter().for_each(|event| task.depend_on(event));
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

fn own(name: Name, function: FunctionId, message: &mut Message<'_>, returning: &[&[u8]]) -> Work {
    let parts = message.parts.drain(..).map(Part::into_owned).collect();
    // The thread's vector may be far larger than this call, of which a million may wait.
    let wasteful = message.misc.capacity() > 2 * message.misc.len();
    let misc = if wasteful { message.misc.to_vec() } else { mem::take(&mut *message.misc) }.into();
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
    let mut outcome = Outcome::default();
    match line.try_call(Borrowed { function, message: &message, returning: &[] }, &mut outcome) {
        Some(result) => result.map(|()| outcome),
        None => queue_internal(line, function, message).finish(),
    }
}

pub(super) fn queue_internal(
    line: &Arc<Line>,
    function: FunctionId,
    mut message: Message<'_>,
) -> Arc<Task> {
    let work = own(Name::Function(function), function, &mut message, &[]);
    let job = Job::new(Some(work), Venue::Nowhere);
    let task = Task::waiting(Name::Function(function), Some(line.clone()), job);
    line.push(task.clone());
    task.unblock();
    task
}
