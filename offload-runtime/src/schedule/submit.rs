//! How a call enters the scheduler. It goes out at once if nothing holds it up, and otherwise waits in a
//! slot.

use std::sync::{Arc, Weak};

use offload_sink::process::{Role, role};

use super::arguments::{Arguments, Fields};
use super::call::{Blocker, Call, Label, Outcome, Slot};
use super::context::{self, check_may_call, may_call};
use super::event::Event;
use super::flight::Manner;
use super::mapping::Mapping;
use super::pending::{Pending, Sent};
use super::place::{Route, Target};
use super::pool::seats::{EXHAUSTED, Seats};
use super::process::Retry;
use super::queue::{CallQueue, HeldLane};
use super::sink::Sink;
use super::succession::Succession;
use super::{blame, builtins, enclosing, route};
use crate::sink_side::control::require_sandbox;
use crate::{Error, Result};

/// Makes a call, and waits for it.
pub(crate) fn run(
    mut arguments: Arguments<'_>,
    returning: &[&[u8]],
    outcome: &mut Outcome,
) -> Result<()> {
    let called = with_route(
        &mut arguments,
        #[inline(always)]
        |route, fields| {
            with_queue(
                (route, fields),
                #[inline(always)]
                |queue, fields, _| {
                    let mut lane = queue.try_hold()?;
                    admit(&lane, fields, true)?;
                    let result = lane.call((fields.name(), fields, returning), outcome);
                    if !fields.objects.is_empty() {
                        fields.release(result.as_ref().err());
                    }
                    Some(result)
                },
            )
        },
    );
    called.unwrap_or_else(|| enqueue(arguments, returning).wait(outcome))
}

/// Queues a call. Its arguments have been copied when this returns. If it is `awaited`, the caller will
/// wait for it in a moment, and it cannot be cancelled.
#[inline]
pub(crate) fn spawn(mut arguments: Arguments<'_>, returning: &[&[u8]], awaited: bool) -> Pending {
    send_now(&mut arguments, returning, awaited)
        .map_or_else(|| enqueue(arguments, returning), Pending::from)
}

/// The first half of [`spawn`]. Its result fits two registers, so an error is left in `arguments`.
pub(crate) fn send_now(
    arguments: &mut Arguments<'_>,
    returning: &[&[u8]],
    awaited: bool,
) -> Option<Sent> {
    with_route(
        arguments,
        #[inline(always)]
        |route, fields| {
            if let Route::Map(mapping) = route
                && let lead @ 2.. = note_call(mapping, fields, returning)
            {
                return returning.is_empty().then(|| send_ahead(&mapping.pool.0, lead, fields))?;
            }
            with_queue(
                (route, fields),
                #[inline(always)]
                |queue, fields, in_pool| {
                    Some(Sent(send(queue, fields, returning, (awaited, in_pool))?, queue.clone()))
                },
            )
        },
    )
}

/// Queues the call of an `async fn`, in no order with others. It comes back if its automatic place must
/// be started first.
pub(crate) fn spawn_unordered<'args>(
    mut arguments: Arguments<'args>,
    returning: &[&[u8]],
) -> Result<Pending, Arguments<'args>> {
    if may_call() && arguments.failure.is_none() && matches!(arguments.objects.home(), Ok(None)) {
        let target =
            arguments.declared_place().or_else(|| route::running_target(arguments.automatic));
        let Some(target) = target else { return Err(arguments) };
        if let Target::Process(hold) = &target {
            // One that waits for its future to be polled would hold up those that share with it.
            let is_fed = arguments.has_stand_ins();
            match if is_fed { hold.0.reserve_queue() } else { hold.0.share_queue() } {
                Ok(share) => arguments.share = Some(share),
                Err(error) => arguments.fail(error),
            }
        }
        arguments.place = Some(target);
    }
    Ok(spawn(arguments, returning, false))
}

/// Moves a call from this thread's pipeline to one of its own, where it waits for the thread's earlier calls.
/// Returns the first, unless the call has a `Resident` or a place that is no process.
pub(super) fn leave_pipeline(arguments: &mut Arguments<'_>) -> Result<Option<Arc<CallQueue>>> {
    if arguments.objects.home()?.is_some() {
        return Ok(None);
    }
    let target = arguments.place.clone().or_else(|| arguments.declared_place());
    let target = target.map_or_else(|| route::implicit_target(arguments.automatic), Ok)?;
    let (Target::Process(hold), Route::Queue(left)) = (&target, route::at(&target)?) else {
        return Ok(None);
    };
    if !left.is_idle() {
        arguments.after.push(Event::new(builtins::mark(&left)?, Weak::new()));
    }
    arguments.share = Some(hold.0.reserve_queue()?);
    arguments.place = Some(target);
    Ok(Some(left))
}

/// Tries `send` on the call's route, unless it must wait for an event. An error is left in `arguments`.
#[inline(always)]
fn with_route<'args, T>(
    arguments: &mut Arguments<'args>,
    send: impl FnOnce(&Route, &mut Arguments<'args>) -> Option<T>,
) -> Option<T> {
    if !may_call() {
        return None;
    }
    let named = match arguments.is_bare() & arguments.place.is_none() {
        true => None,
        false
            if arguments.failure.is_some()
                || arguments.options.need_slot()
                || !(arguments.after.is_empty()
                    || arguments.after.iter().all(Event::fires_in_a_moment)) =>
        {
            return None;
        }
        false => {
            arguments.seal();
            named_route(arguments).map_err(|error| arguments.fail(error)).ok()?
        }
    };
    let mut cached = None;
    let route = match &named {
        Some(route) => route,
        None => {
            &cached
                .insert(
                    route::take_implicit(arguments.automatic)
                        .map_err(|error| arguments.fail(error))
                        .ok()?,
                )
                .route
        }
    };
    let sent = send(route, arguments);
    cached.into_iter().for_each(|cached| cached.put_back());
    sent
}

/// The route that the call's objects, its library or its `on` dictate, if any does.
#[inline(always)]
fn named_route(fields: &Fields<'_>) -> Result<Option<Route>> {
    if let Some(home) = fields.objects.home()? {
        let agrees = fields.place.as_ref().is_none_or(|place| place.has(home));
        let elsewhere = "its `Resident` lives elsewhere than `on` says; leave `on` out";
        let route = agrees.then(|| Some(Route::Queue(home.clone())));
        return route.ok_or_else(|| Error::misuse(elsewhere));
    }
    match (&fields.share, &fields.place, &fields.foreign) {
        (Some(queue), ..) => Ok(Some(Route::Queue(Arc::clone(queue)))),
        (_, Some(place), Some((_, home))) if !place.is_in(&home.0.sink) => {
            Err(Error::misuse("its library is in another process than `on` says; leave `on` out"))
        }
        (_, Some(place), _) => route::at(place).map(Some),
        (_, None, Some((_, home))) => route::at(&Target::Process(home.clone())).map(Some),
        (_, None, None) => fields.declared_place().as_ref().map(route::at).transpose(),
    }
}

/// Tries `send` on the route's queue, or on that of a free process of its pool, which it is told.
#[inline(always)]
fn with_queue<'args, T>(
    (route, arguments): (&Route, &mut Arguments<'args>),
    send: impl FnOnce(&Arc<CallQueue>, &mut Arguments<'args>, bool) -> Option<T>,
) -> Option<T> {
    let engaged;
    let (queue, in_pool) = match route {
        Route::Queue(queue) => (queue, false),
        route => {
            engaged = engage(route.pool()?, 1, arguments)?;
            (&engaged, true)
        }
    };
    let sent = send(queue, arguments, in_pool);
    if in_pool && sent.is_none() {
        queue.disengage();
    }
    sent
}

#[inline(always)]
fn engage(seats: &Seats, lead: u16, Fields { objects, .. }: &Fields<'_>) -> Option<Arc<CallQueue>> {
    // A call that must wait would only keep a process from an earlier one whose data is there.
    objects.is_available().then_some(())?;
    seats.engage(lead, (!objects.is_empty()).then_some(|| objects.locality()))
}

/// Claims the call's objects and gets the sink ready, if that and its turn in `lane` need no wait.
#[inline(always)]
fn admit(lane: &HeldLane<'_>, fields: &mut Fields<'_>, alone: bool) -> Option<()> {
    (lane.admits(alone) && fields.objects.try_acquire(&lane.work().sink)).then_some(())
}

/// Sends a call that is not waited for here, if it can go at once. An error is left in `arguments`.
#[inline(always)]
fn send(
    queue: &Arc<CallQueue>,
    arguments: &mut Arguments<'_>,
    returning: &[&[u8]],
    (awaited, in_pool): (bool, bool),
) -> Option<Call> {
    queue.sink.driver.start().map_err(|error| arguments.fail(error)).ok()?;
    let (name, goes_alone) = (arguments.name(), in_pool | arguments.goes_alone());
    let manner = match (awaited, goes_alone) {
        (true, _) => Manner::Awaited,
        (false, true) => Manner::Committed,
        (false, false) => Manner::Cancellable,
    };
    let mut lane = queue.try_hold()?;
    admit(&lane, arguments, manner != Manner::Cancellable)?;
    if let Err(error) = lane.send((name, arguments, returning), manner) {
        arguments.objects.release(Some(&error.in_call(name.text())));
        arguments.fail(error);
        return None;
    }
    // Other calls may wait for its process or its objects, and its time limit must end with it.
    let urgent = goes_alone | !arguments.objects.is_empty();
    let job = arguments.outlasts_sending().then(|| arguments.take_job().after_sending()).flatten();
    Some(lane.launch((name, manner), job, urgent))
}

/// Sends a call of a `map`, if a lane of its pool has room for one with this lead. The call keeps its
/// request, since it may be taken back. An error is left in `arguments`.
#[inline(never)]
fn send_ahead(seats: &Seats, lead: u16, arguments: &mut Arguments<'_>) -> Option<Sent> {
    let queue = engage(seats, lead, arguments)?;
    let mut try_send = || {
        let (name, mut lane) = (arguments.name(), queue.try_hold()?);
        (lane.admits_ahead(lead) && arguments.objects.try_acquire(&queue.sink)).then_some(())?;
        let sent = arguments.copy_borrowed(&[]).and_then(|()| lane.send_ahead(name, arguments));
        sent.map_err(|error| arguments.fail(error)).ok()?;
        let call = lane.launch((name, Manner::Cancellable), Some(arguments.take_job()), true);
        call.label.set_lead(lead);
        queue.intake().inspect(|intake| call.label.set_member(intake.member));
        Some(call)
    };
    let Some(call) = try_send() else {
        queue.disengage();
        return None;
    };
    Some(Sent(call, queue))
}

/// The second half: has a call wait in the source, or fails it.
#[inline(never)]
pub(crate) fn enqueue(mut arguments: Arguments<'_>, returning: &[&[u8]]) -> Pending {
    let (route, left) = match prepare_to_wait(&mut arguments, returning) {
        Ok(prepared) => prepared,
        Err(error) => return refuse(arguments, &error),
    };
    let mut slot = Slot::new(Label::new(arguments.name(), true));
    fill_in(&mut slot.label, &route, &arguments, returning);
    let first;
    let queue = match &route {
        Route::Queue(queue) => Some(queue),
        Route::Succession(succession) => {
            first = succession.queue();
            Some(&first)
        }
        Route::Pool(_) | Route::Map(_) => None,
    };
    let (call, permit) = Call::staging(slot);
    let blocker = Blocker::first(call.clone(), route.venue());
    let take_place = || queue.into_iter().for_each(|queue| queue.push(call.clone()));
    arguments.objects.claim(Some(&blocker), take_place);
    // After the push, so that a shutdown either waits for the call or is seen here.
    let is_over = |sink: &Sink| !sink.is_open() || (sink.is_dead() && !call.label.has_retries());
    if let Some(queue) = queue.filter(|queue| is_over(&queue.sink)) {
        blocker.another().fail(blame::not_run(&queue.sink, call.name(), None));
        context::stall_during_exit();
    }
    if let Some(cause) =
        enclosing::is_inside().then(|| deadlock(&call, &arguments, &route)).flatten()
    {
        blocker.another().fail(enclosing::refusal(cause).in_call(call.name()));
    }
    arguments.after.iter().for_each(|event| event.hold_up(&blocker));
    left.inspect(|left| builtins::barrier(left, &call));
    permit.put_back(arguments.into_job()).unwrap_or_else(|(ended, job)| ended.abandon(job));
    blocker.remove_first();
    Pending::new(call, route)
}

/// In its place, since a copy of it would stall.
fn fill_in(label: &mut Label, route: &Route, fields: &Fields<'_>, returning: &[&[u8]]) {
    let lead = match route {
        Route::Map(mapping) => note_call(mapping, fields, returning),
        Route::Pool(_) => 1,
        _ => {
            // A call that goes to a `Resident` counts towards the bound of its map too.
            route::with_mapping(|mapping| {
                _ = mapping.note_call(
                    fields,
                    returning,
                    (fields.objects.size_since(mapping.first_id), true),
                )
            });
            1
        }
    };
    let is_fixed = matches!(route, Route::Queue(_));
    label.goes_alone = lead == 1 && (!is_fixed || fields.goes_alone());
    label.set_lead(lead);
    label.kill_on_drop = fields.options.kill_on_drop;
    if !is_fixed && may_retry(fields) {
        label.allow_retries(fields.options.retries, route.venue());
    }
}

/// Counts a call of a `map`, and gives its lead.
#[inline(always)]
fn note_call(mapping: &Mapping, fields: &Fields<'_>, returning: &[&[u8]]) -> u16 {
    let objects = &fields.objects;
    mapping.note_call(
        fields,
        returning,
        (objects.size_since(mapping.first_id), objects.is_ordered()),
    )
}

fn may_retry(fields: &Fields<'_>) -> bool {
    fields.options.retries > 0 && fields.objects.allows_retry()
}

/// Why a call that has taken its claims could only wait for one that this thread is answering.
#[cold]
fn deadlock(call: &Call, fields: &Fields<'_>, route: &Route) -> Option<&'static str> {
    let shares_buffer = || enclosing::extents(&fields.message.objects).iter().any(enclosing::uses);
    match route {
        Route::Queue(queue) if enclosing::occupies(&queue.sink, queue.lane) => {
            Some("its pipeline, or that of its `Resident`, is running the call")
        }
        _ if route.pool().is_some_and(|pool| pool.is_exhausted(call)) => Some(EXHAUSTED),
        _ if fields.objects.must_wait() && shares_buffer() => {
            Some("its `Buffer` is in use by the call")
        }
        _ if fields.after.iter().any(Event::is_behind_enclosing) => Some("it is behind the call"),
        _ => None,
    }
}

/// Returns its route, and the pipeline that it has left for that, if any.
fn prepare_to_wait(
    arguments: &mut Arguments<'_>,
    returning: &[&[u8]],
) -> Result<(Route, Option<Arc<CallQueue>>)> {
    let automatic = arguments.automatic;
    if automatic.is_sandbox && role() == Role::Sink {
        require_sandbox()?;
    }
    check_may_call("a call")?;
    context::stall_during_exit();
    arguments.failure.take().map_or(Ok(()), Err)?;
    arguments.seal();
    let left = if arguments.options.wants_own_pipeline { leave_pipeline(arguments)? } else { None };
    let named = named_route(arguments)?;
    let is_implicit = named.is_none();
    let mut route = match named {
        Some(route) => route,
        // The job keeps its place alive.
        None => route::at(arguments.place.insert(route::implicit_target(automatic)?))?,
    };
    if let Route::Queue(queue) = &route {
        queue.sink.driver.start()?;
        if is_implicit && may_retry(arguments) && route::is_automatic(automatic) {
            let calls = Retry::Calls { sink: queue.sink.number, lane: queue.lane };
            let successor = move || automatic.retry_queue(calls);
            route = Route::Succession(Succession::new(queue.clone(), successor));
        }
    }
    arguments.copy_borrowed(returning).map(|()| (route, left))
}

/// A call that fails at once. It still poisons what it was to write, when its turn comes.
#[cold]
fn refuse(mut arguments: Arguments<'_>, error: &Error) -> Pending {
    let name = arguments.name();
    let error = error.in_call(name.text());
    if may_call() {
        arguments.objects.claim(None, || ());
        arguments.objects.release(Some(&error));
    }
    arguments.into_job().finish(Some(&error));
    Pending::refused(name, error)
}
