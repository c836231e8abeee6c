//! A caller that holds the lane sends its call itself, past the backlog.

use std::sync::atomic::Ordering::Acquire;

use super::HeldLane;
use crate::Result;
use crate::link::{Lost, Wait};
use crate::schedule::call::{Call, Job, Outcome};
use crate::schedule::flight::Manner;
use crate::schedule::name::Name;
use crate::schedule::outgoing::Outgoing;

/// A request as its caller holds it: its name, its content, and the arrays that come back changed.
type Lent<'a> = (Name, &'a Outgoing<'a>, &'a [&'a [u8]]);

impl HeldLane<'_> {
    /// Whether a call can go out at once, ahead of no other. The other methods need that.
    #[inline(always)]
    pub(in crate::schedule) fn admits(&self, alone: bool) -> bool {
        let queue = self.work();
        self.flight.has_room(alone)
            && !queue.backlogged.load(Acquire)
            && queue.sink.is_open()
            && !queue.sink.is_doomed()
            && queue
                .intake()
                .is_none_or(|it| it.admits(&self.flight, 1) && queue.is_fit(it, &self.flight))
    }

    /// Makes a whole call on this thread. The lane must be empty.
    #[inline(always)]
    pub(in crate::schedule) fn call(
        &mut self,
        request: Lent<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (queue, flight, name) = (self.work(), &mut self.flight, request.0);
        flight.send(request, Manner::Awaited, None).map_err(|error| error.in_call(name.text()))?;
        match flight.receive(&mut outcome.reply, Wait::Sleep(None)) {
            Ok(_) => queue.accept(flight, name, outcome),
            Err(Lost) => {
                let error = flight.lose_oldest(name);
                queue.lose_all(flight);
                Err(error)
            }
        }
    }

    /// Sends a call. It must then be [launched](Self::launch).
    #[inline(always)]
    pub(in crate::schedule) fn send(&mut self, request: Lent<'_>, manner: Manner) -> Result<()> {
        self.flight.send(request, manner, None)
    }

    /// Gives the call that was just sent its slot. If it is `urgent`, its reply is read as soon as it
    /// comes.
    #[inline(always)]
    pub(in crate::schedule) fn launch(
        &mut self,
        (name, manner): (Name, Manner),
        job: Option<Box<dyn Job>>,
        urgent: bool,
    ) -> Call {
        let (flight, cancellable) = (&mut self.flight, manner == Manner::Cancellable);
        let slot = flight.take_slot(name, !cancellable);
        slot.label.set_number(flight.sent() - 1);
        let [call, in_flight] = slot.share(cancellable);
        flight.push(in_flight, job);
        if urgent {
            self.work().attention.need();
        }
        call
    }
}
