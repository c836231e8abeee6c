//! How a shared value can be had again, once it is lost or freed.
//!
//! A call with `retries` leaves its request, and the lineage of each value that it took. That keeps no such
//! value in a sink, unless there is no other way to get it. A call that is made again finds out what it lacks
//! when it is staged, like any other, so a chain of losses needs no recursion.

use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part, try_copy};
use offload_sink::wire::object::{Access, ObjectName};

use super::replicas::{Replicas, Status};
use crate::schedule::call::{Blocker, Call, Job, Label, Slot, Venue};
use crate::schedule::cascade;
use crate::schedule::event::Event;
use crate::schedule::locality::Locality;
use crate::schedule::name::Name;
use crate::schedule::object::{Object, Table};
use crate::schedule::outgoing::{Blocking, Outgoing};
use crate::schedule::retry::Readmission;
use crate::schedule::sink::Sink;
use crate::sink_side::shared::Encoded;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

pub(in crate::schedule) struct Lineage(Mutex<State>);

struct State {
    /// Gone once the value has been freed.
    replicas: Weak<Replicas>,
    origin: Origin,
}

enum Origin {
    /// Only these replicas, which therefore last as long as the lineage.
    Replicas(#[expect(dead_code, reason = "it is only kept")] Arc<Replicas>),
    Source(Encoded),
    /// A call that may be made again at `venue`. `latest` knows how many retries are left.
    Call {
        request: Request,
        venue: Arc<dyn Venue>,
        latest: Call,
    },
}

/// What a call was made with.
pub(in crate::schedule) struct Request {
    function: FunctionId,
    encoder: Option<FunctionId>,
    kill_after: Option<Duration>,
    misc: Vec<u8>,
    parts: Vec<Encoded>,
    /// Each with its access, in the order of the table.
    inputs: Vec<(Arc<Lineage>, Access)>,
}

impl Request {
    pub(in crate::schedule) fn copy(
        Outgoing { function, encoder, kill_after, message, .. }: &Outgoing<'_>,
        inputs: Vec<(Arc<Lineage>, Access)>,
    ) -> Result<Self> {
        let text = "there is no memory to keep its arguments; send less, or set no `retries`";
        let copy = |bytes| try_copy(bytes).ok_or_else(|| Error::new(ErrorKind::Limit, text));
        let parts = message.parts.iter().map(|part| copy(part.bytes()).map(Arc::new));
        let (misc, parts) = (copy(&message.misc)?, parts.collect::<Result<_>>()?);
        Ok(Self {
            function: *function,
            encoder: *encoder,
            kill_after: *kill_after,
            misc,
            parts,
            inputs,
        })
    }

    fn to_job(&self, objects: impl Iterator<Item = (Arc<dyn Object>, Access)>) -> Box<dyn Job> {
        let part = |bytes: &Encoded| Part::shared(bytes.clone());
        let parts = self.parts.iter().map(part).collect();
        let mut message = Message { misc: self.misc.clone().into(), parts, objects: Vec::new() };
        let mut table = Table::default();
        for (object, access) in objects {
            message.objects.push(ObjectName { id: object.id(), access });
            table.push(object, access);
        }
        let mut outgoing = Outgoing::new(self.function, message);
        (outgoing.encoder, outgoing.kill_after) = (self.encoder, self.kill_after);
        Box::new(Remake { outgoing, objects: table })
    }
}

/// A long chain must not need a deep stack.
impl Drop for Request {
    fn drop(&mut self) {
        let inputs = mem::take(&mut self.inputs);
        cascade::run(move || drop(inputs));
    }
}

impl Lineage {
    pub(super) fn new(replicas: &Arc<Replicas>) -> Arc<Self> {
        let origin = Origin::Replicas(replicas.clone());
        Arc::new(Self(Mutex::new(State { replicas: Arc::downgrade(replicas), origin })))
    }

    pub(super) fn record(&self, request: Request, venue: Arc<dyn Venue>, maker: &Event) {
        self.0.locked().origin = Origin::Call { request, venue, latest: maker.call().clone() };
    }

    /// Lets go of the request, and all that it was made from, if it will not be made again.
    pub(super) fn settle(&self, replicas: &Arc<Replicas>) {
        let mut state = self.0.locked();
        let origin = match (replicas.bytes(), &state.origin) {
            (Some(bytes), _) => Origin::Source(bytes),
            (_, Origin::Call { latest, .. }) if latest.label.retries_left() == 0 => {
                Origin::Replicas(replicas.clone())
            }
            _ => return,
        };
        let former = mem::replace(&mut state.origin, origin);
        drop((state, former));
    }

    /// The value's replicas. If it has been freed these are new, with a new id, as a sink may have yet to hear
    /// that the old one is gone.
    fn replicas(&self) -> Arc<Replicas> {
        let mut state = self.0.locked();
        state.replicas.upgrade().unwrap_or_else(|| {
            let replicas = Replicas::new(match &state.origin {
                Origin::Source(bytes) => Some(bytes.clone()),
                _ => None,
            });
            state.replicas = Arc::downgrade(&replicas);
            replicas
        })
    }

    /// Queues its call again if `replicas` are lost, or fails. That call takes `output`, and what `input` makes.
    pub(super) fn remake(
        &self,
        replicas: &Replicas,
        output: Arc<dyn Object>,
        input: impl Fn(Arc<Replicas>, Arc<Self>) -> Arc<dyn Object>,
    ) -> Result<()> {
        let mut state = self.0.locked();
        let Status::Lost(cause) = replicas.status() else { return Ok(()) };
        let (request, venue, latest) = match &mut state.origin {
            Origin::Call { request, venue, latest } if latest.label.retries_left() > 0 => {
                (request, venue.clone(), latest)
            }
            _ => return Err(lost(replicas.maker(), cause)),
        };
        let inputs = request.inputs.iter();
        let inputs =
            inputs.map(|(lineage, access)| (input(lineage.replicas(), lineage.clone()), *access));
        let job = request.to_job(inputs.chain([(output, Access::Move)]));

        let mut label = Label::new(Name::function(request.function), true);
        label.allow_retries(latest.label.retries_left() - 1, venue.clone());
        label.is_remake = true;
        let (call, permit) = Call::staging(Slot::new(label));
        replicas.set_maker(Event::new(call.clone(), Weak::new()));
        let former = mem::replace(latest, call.clone());
        drop((state, former));
        permit.put_back(job).unwrap_or_else(|(ended, job)| ended.abandon(job));
        cascade::run(move || Blocker::first(call, Arc::new(Readmission(venue))).remove());
        Ok(())
    }
}

fn lost(maker: Option<Event>, cause: Option<Error>) -> Error {
    let maker = maker.map_or("a call", |maker| maker.name());
    let effect = format!(
        "the only copy of the result of `{maker}` was lost, with no `retries` left to make it again"
    );
    match cause {
        Some(cause) => cause.cancels(&effect),
        None => Error::new(ErrorKind::Cancelled, effect),
    }
}

/// The job of a call that is made again.
struct Remake {
    outgoing: Outgoing<'static>,
    objects: Table,
}

impl Job for Remake {
    fn outgoing(&mut self) -> &mut Outgoing<'static> {
        &mut self.outgoing
    }

    fn stage(&mut self, sink: &Arc<Sink>, blocking: Blocking) -> Result<bool> {
        self.objects.stage(sink, blocking)
    }

    fn hold_up(&self, blocker: &Blocker) {
        self.objects.hold_up(blocker);
    }

    fn locality(&self) -> Locality {
        self.objects.locality()
    }

    fn size_of_objects(&self) -> usize {
        self.objects.size_since(0)
    }
}
