//! The source's side of a `Shared`: where its [`replicas`] are, and the [`lineage`] from which it can be had again.

mod lineage;
mod replicas;
mod transfer;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::wire::object::{Access, ObjectId};

use self::lineage::Lineage;
pub(super) use self::lineage::Request;
use self::replicas::{Replicas, Status};
use super::call::{Call, Venue};
use super::context::check_may_call;
use super::enclosing;
use super::event::Event;
use super::locality::Locality;
use super::name::Name;
use super::object::Object;
use super::outgoing::Blocking;
use super::pool::seats::{EXHAUSTED, Seats};
use super::sink::Sink;
use crate::Result;
use crate::sink_side::shared::Encoded;

/// A value that is in use. The sinks free it when no handle and no call has one of these for it.
pub(crate) struct SharedValue {
    replicas: Arc<Replicas>,
    lineage: Arc<Lineage>,
    /// Where it is made, if it is a pool's result.
    pool: OnceLock<Weak<Seats>>,
}

impl SharedValue {
    /// One that the source has encoded.
    pub(crate) fn new(bytes: Vec<u8>) -> Arc<Self> {
        let value = Self::of(Replicas::new(Some(Arc::new(bytes))));
        value.lineage.settle(&value.replicas);
        value
    }

    /// One that a call is to make, and the object for that call's table.
    pub(super) fn unmade() -> (Arc<Self>, Arc<dyn Object>) {
        let value = Self::of(Replicas::new(None));
        (value.clone(), Arc::new(Output(value)))
    }

    fn of(replicas: Arc<Replicas>) -> Arc<Self> {
        Arc::new(Self { lineage: Lineage::new(&replicas), replicas, pool: OnceLock::new() })
    }

    /// Notes the call that makes it, and if that may run again, with what and where.
    pub(super) fn set_maker(&self, maker: Event, again: Option<(Request, Arc<dyn Venue>)>) {
        again.into_iter().for_each(|(request, venue)| self.lineage.record(request, venue, &maker));
        self.replicas.set_maker(maker);
    }

    pub(super) fn set_pool(&self, pool: &Arc<Seats>) {
        self.pool.get_or_init(|| Arc::downgrade(pool));
    }

    /// The end of the call that makes it, if one does.
    pub(crate) fn event(&self) -> Option<Event> {
        self.replicas.maker()
    }

    /// Waits for it, and brings it to the source.
    pub(crate) fn fetch(&self) -> Result<Encoded> {
        check_may_call("waiting for a `Shared`")?;
        loop {
            match self.revive()? {
                Status::Made => {
                    if let Some(bytes) = self.replicas.bring_home()? {
                        self.lineage.settle(&self.replicas);
                        return Ok(bytes);
                    }
                }
                Status::Unmade(maker) => self.wait_for(&maker)?,
                Status::Lost(_) => {}
            }
        }
    }

    /// Inside a callback, it refuses if no process of the pool could take `maker`.
    fn wait_for(&self, maker: &Event) -> Result<()> {
        let pool = self.pool.get().filter(|_| enclosing::is_inside() && !maker.has_ended());
        let wait = Call::manual(Name::SHARED);
        let result = match pool.and_then(Weak::upgrade) {
            Some(pool) if pool.is_exhausted(&wait) && !maker.has_ended() => {
                Err(enclosing::refusal(EXHAUSTED).in_call(maker.name()))
            }
            _ => maker.wait(Duration::MAX).unwrap_or(Ok(())),
        };
        wait.finish(Ok(None), None);
        result
    }

    /// Has it made again if it is lost, or else fails.
    fn revive(&self) -> Result<Status> {
        if let Status::Lost(_) = self.replicas.status() {
            let value =
                |replicas, lineage| Arc::new(Self { replicas, lineage, pool: OnceLock::new() });
            let output = Output(value(self.replicas.clone(), self.lineage.clone()));
            let input = |replicas, lineage| value(replicas, lineage) as Arc<dyn Object>;
            self.lineage.remake(&self.replicas, Arc::new(output), input)?;
        }
        Ok(self.replicas.status())
    }

    /// What a later call's [`Request`] keeps of it.
    pub(super) fn lineage(&self) -> Arc<Lineage> {
        self.lineage.clone()
    }
}

impl Object for SharedValue {
    fn id(&self) -> ObjectId {
        ObjectId::Shared(self.replicas.id)
    }

    fn size_since(&self, id: u64) -> usize {
        if self.replicas.id >= id { self.replicas.size() } else { 0 }
    }

    fn maker(&self) -> Option<Event> {
        match self.replicas.status() {
            Status::Unmade(maker) => Some(maker),
            Status::Made | Status::Lost(_) => None,
        }
    }

    fn locate(&self, locality: &mut Locality) {
        self.replicas.locate(locality);
    }

    fn check(&self) -> Result<()> {
        let Status::Unmade(maker) = self.revive()? else { return Ok(()) };
        maker.result().unwrap_or(Ok(())).map_err(|cause| cause.cancels("a `Shared` has no value"))
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, blocking: Blocking) -> Result<bool> {
        if self.replicas.is_in(sink) {
            return Ok(true);
        }
        self.check()?;
        if blocking == Blocking::Allowed { self.replicas.bring_to(sink) } else { Ok(false) }
    }
}

impl Drop for SharedValue {
    fn drop(&mut self) {
        if role() == Role::Source {
            self.lineage.settle(&self.replicas);
        }
    }
}

/// A value, in the table of the call that makes it.
struct Output(Arc<SharedValue>);

impl Object for Output {
    /// Its encoder is filled in when the sink is known.
    fn id(&self) -> ObjectId {
        ObjectId::Output { id: self.0.replicas.id, encoder: 0 }
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, _: Blocking) -> Result<bool> {
        self.0.replicas.expect_in(sink);
        Ok(true)
    }
}
