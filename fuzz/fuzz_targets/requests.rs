//! Whatever a sink sends on its channel, the source runs only what is marked for it, and acts only on
//! what the sink was given.

#![no_main]

use std::io::ErrorKind;

use offload::fuzzing::answer_a_sink;
use offload::offload;
use offload_sink::channel::Request;
use offload_sink::registry::{self, Side};
use offload_sink::wire::message::{Layout, Status};

#[offload(source)]
pub fn for_the_source(
    text: &str,
    input: &[u32],
    output: &mut [u16],
    list: Vec<Option<i64>>,
) -> usize {
    output.reverse();
    text.len() + input.len() + list.len()
}

#[offload]
fn for_sinks() {
    std::process::abort();
}

/// A kind, an argument, the misc data, the parts, and how many of those go back.
type Message<'a> = (u8, u8, &'a [u8], Vec<&'a [u8]>, u8);

libfuzzer_sys::fuzz_target!(|input: (bool, bool, Vec<Message<'_>>, &[u8])| {
    let (big_endian, is_narrow, messages, tail) = input;
    let mut stream = Vec::new();
    for (kind, argument, misc, parts, returning) in messages {
        let counts =
            u64::from(kind % 24) | (parts.len() as u64) << 16 | u64::from(returning % 4) << 32;
        let header = [0, misc.len() as u64, argument.into(), counts];
        let lengths = parts.iter().map(|part| part.len() as u64);
        stream.extend(header.into_iter().chain(lengths).flat_map(u64::to_le_bytes));
        stream.extend([misc, &parts.concat()].concat());
    }
    stream.extend(tail);
    let (answers, end) =
        answer_a_sink(&stream, Layout { big_endian, word: if is_narrow { 4 } else { 8 } });
    assert!(matches!(end.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData), "{end}");
    for (request, status) in answers {
        let is_allowed = match request {
            Request::Call(index) => {
                registry::functions().get(index as usize).is_some_and(|it| it.side == Side::Source)
            }
            Request::Keep(id) | Request::Release(id) | Request::Signal(id) => id == 0,
            Request::Mail(..) => false,
            Request::Event => true,
        };
        assert!(
            status != Status::Panicked && (is_allowed || status == Status::Misuse),
            "{request:?}"
        );
    }
});
