//! A channel with no sink behind it, for a fuzzer to play one.

use std::io;
use std::sync::Arc;

use offload_sink::channel::{self, Request};
use offload_sink::registry;
use offload_sink::wire::message::{Layout, Message, Status};

use super::dispatch::{self, Asker};
use super::grants::Grants;
use super::user_event::Trigger;
use crate::Error;

/// Has a source answer all the requests in `stream`, from a sink that has been granted the user event 0.
///
/// Returns each request with the status of its answer, and the error that ended the stream.
pub fn answer_a_sink(mut stream: &[u8], layout: Layout) -> (Vec<(Request, Status)>, io::Error) {
    let (grants, mut answers) = (Arc::<Grants>::default(), Vec::new());
    let _grant = grants.lend(0, Trigger::new());
    loop {
        let mut request = match channel::read::<Request>(&mut stream) {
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
