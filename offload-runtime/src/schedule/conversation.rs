//! Giving a call a mailbox, for its stand-ins or for the iterator that it returns.

use std::sync::{Arc, Mutex};

use offload_sink::wire::object::{Access, ObjectId};

use super::arguments::Arguments;
use super::context::may_call;
use super::generator::Generator;
use super::grants::Grant;
use super::hosting::{Hosting, Hosts};
use super::mailbox::Mailbox;
use super::object::Object;
use super::outgoing::Blocking;
use super::sink::Sink;
use super::switchboard::{self, Addressee};
use super::workers::UNLIMITED;
use super::{cascade, enclosing, submit};
use crate::Result;
use crate::sync::Lock;

/// Keeps a mailbox open for as long as its call has its objects.
struct Conversation {
    addressee: Addressee,
    /// Here until the helper thread has been started.
    hosts: Mutex<Option<MakeHosts>>,
}

/// Makes what a helper thread answers with, on that thread.
pub(crate) type MakeHosts = Box<dyn FnOnce() -> Box<dyn Hosts> + Send>;

/// Adds a mailbox to the table of a call whose arguments are all there. With `hosts`, a helper thread answers.
pub(crate) fn for_stand_ins(
    arguments: &mut Arguments<'_>,
    hosts: Option<MakeHosts>,
) -> Arc<Mailbox> {
    let mailbox = Mailbox::new();
    attach(arguments, Addressee { mailbox: mailbox.clone(), generator: None }, hosts);
    arguments.is_exclusive = true;
    mailbox
}

/// Likewise for an iterator, which `needs_reader` if its reader is to answer stand-ins.
pub(crate) fn for_iterator(arguments: &mut Arguments<'_>, needs_reader: bool) -> Arc<Generator> {
    let (mailbox, call) = (Mailbox::new(), (arguments.name(), &arguments.message.objects[..]));
    let (generator, tenure) = Generator::new(call, mailbox.clone(), needs_reader);
    attach(arguments, Addressee { mailbox, generator: Some(generator.clone()) }, None);
    arguments.tenure = Some(tenure);
    generator
}

/// Has the stand-ins of a call use the mailbox of its iterator, so that one thread can wait for both.
pub(crate) fn share_with_stand_ins(
    arguments: &mut Arguments<'_>,
    generator: &Generator,
) -> Arc<Mailbox> {
    arguments.is_exclusive = true;
    generator.mailbox.clone()
}

fn attach(arguments: &mut Arguments<'_>, addressee: Addressee, hosts: Option<MakeHosts>) {
    let buffers = enclosing::extents(&arguments.message.objects);
    if !buffers.is_empty() {
        addressee.mailbox.buffers.get_or_init(|| buffers.into());
    }
    // So the sink knows that the hosts have been moved to a helper.
    let access = if hosts.is_some() { Access::Move } else { Access::Read };
    arguments.attach(Arc::new(Conversation { addressee, hosts: Mutex::new(hosts) }), access);
}

/// Gives a plain call a pipeline of its own. Returns false if its place or its time limit does not allow that.
///
/// An iterator that waits for its reader to answer holds up its pipeline. So it may run ahead only where the
/// calls that its reader makes in between cannot be behind it.
pub(crate) fn isolate(arguments: &mut Arguments<'_>) -> bool {
    let may_move = may_call() && arguments.failure.is_none() && arguments.kill_after.is_none();
    may_move
        && submit::leave_pipeline(arguments)
            .map_err(|it| arguments.fail(it))
            .is_ok_and(|it| it.is_some())
}

impl Object for Conversation {
    fn id(&self) -> ObjectId {
        ObjectId::Mailbox(self.addressee.mailbox.id)
    }

    /// So its call starts when it is sent, and no more helpers wait than calls run.
    fn is_ordered(&self) -> bool {
        true
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, _: Blocking) -> Result<bool> {
        let mailbox = &self.addressee.mailbox;
        if let Some(first) = mailbox.sink.get().filter(|first| !Arc::ptr_eq(first, sink)) {
            return Err(first.death());
        }
        switchboard::serve(sink)?;
        let mut hosts = self.hosts.locked();
        if hosts.is_some() {
            let (thread, mailbox, hosts) = (UNLIMITED.reserve()?, mailbox.clone(), hosts.take());
            let help = |hosts: MakeHosts| Hosting::new(mailbox).serve_until_closed(&mut *hosts());
            // The hosts' destructors are the user's.
            thread.run(move || cascade::isolate(|| hosts.map_or((), help)));
        }
        Ok(true)
    }

    fn grant(&self, sink: &Arc<Sink>) -> Option<Grant> {
        if self.addressee.mailbox.sink.set(sink.clone()).is_ok()
            && !switchboard::of(sink).is_some_and(|it| it.register(self.addressee.clone()))
        {
            self.addressee.mailbox.close();
        }
        None
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        let mailbox = &self.addressee.mailbox;
        match mailbox.sink.get().and_then(|sink| switchboard::of(sink)) {
            Some(switchboard) => switchboard.unregister(mailbox),
            None => drop(mailbox.close()),
        }
    }
}
