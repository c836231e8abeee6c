//! A channel with no sink behind it, for a fuzzer to play one.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use offload_sink::channel::{Allowance, Arrived, Header, Request};
use offload_sink::registry;
use offload_sink::wire::channel::{self, Receiver};
use offload_sink::wire::message::{Layout, Message, Status};

use super::dispatch::{self, Asker};
use super::grants::Grants;
use super::mailbox::{Mail, Mailbox};
use super::user_event::Trigger;
use crate::Error;

/// Has a source answer all the requests in `stream`, from a sink that has been granted the user event 0.
///
/// Returns each request with the status of its answer, and the error that ended the stream.
pub fn answer_a_sink(stream: &[u8], layout: Layout) -> (Vec<(Request, Status)>, io::Error) {
    let (grants, mut answers) = (Arc::<Grants>::default(), Vec::new());
    let _grant = grants.lend(0, Trigger::new());
    let mut inbound = channel::buffered(Box::new(Recorded(Cursor::new(stream.to_vec()))));
    loop {
        let header = Header::<Request>::read(&mut inbound);
        let mut request = match header.and_then(|it| it.read_body(&mut inbound, &mut [])) {
            Ok(request) => request,
            Err(error) => return (answers, error),
        };
        let function_at = |index: u32| {
            let function = registry::functions().get(index as usize);
            function.ok_or_else(|| Error::misuse("there is no such function"))
        };
        let asker = Asker {
            layout,
            grants: &grants,
            #[cfg(feature = "tracing")]
            events: &Default::default(),
            function_at,
        };
        let status = dispatch::answer(asker, &mut request, &mut Message::default());
        answers.push((request.head, status));
    }
}

/// Has a source read all that a confined sink with this `limit` has sent, and answer nothing.
///
/// Returns the size of each request that it then holds, and the error that ended the channel.
pub fn sort_letters(from: Box<dyn Receiver>, limit: u64) -> (Vec<usize>, io::Error) {
    let (mut inbound, allowance) = (channel::buffered(from), Allowance::new(limit));
    let (mailbox, mut mail) = (Mailbox::new(), Mail::default());
    let end = loop {
        let header = Header::<Request>::read(&mut inbound);
        let message = match header.and_then(|it| it.read_within(&mut inbound, &allowance)) {
            Ok(message) => message,
            Err(error) => break error,
        };
        if let Request::Mail(id, letter) = message.head
            && (message.charge.is_some() || !message.head.wants_answer())
        {
            mail.add((id, letter), message, &mut inbound);
            (id == 0).then(|| mailbox.deliver(&mut mail));
        }
    };
    mailbox.collect(&mut mail);
    while mail.items.pop_short().is_some() || mail.items.pop_single().is_some() {}
    assert!(mail.items.is_empty(), "every item can be taken");
    let size = |it: &Arrived<Request>| it.misc.len() + it.parts.iter().map(Vec::len).sum::<usize>();
    (mail.requests.iter().map(size).collect(), end)
}

struct Recorded(Cursor<Vec<u8>>);

impl Read for Recorded {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Receiver for Recorded {}
