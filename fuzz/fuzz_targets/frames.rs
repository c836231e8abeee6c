//! Whatever a sink sends on a stream, the source's own reader gives replies or an error, with no panic.
//!
//! The source prints the sink's output, so run this with `-close_fd_mask=3`.

#![no_main]

use std::io::ErrorKind;
use std::sync::Once;

use offload::fuzzing::read_from_a_sink;
use offload_sink::wire::stream::{END_MARK, Trailer};

/// What a pipe surely holds.
const LONGEST: usize = 4096;

/// A word that is mostly small, as those of a valid header are.
type Word = Result<u8, u64>;

/// A header's kind, code, lane or transfer, length and numbers, and a body.
type Frame<'a> = (u8, u8, u8, [Word; 4], Option<&'a [u8]>);

/// Adds the hash that a header ends in, which a fuzzer would hardly guess.
fn seal(words: [u64; 5]) -> Vec<u8> {
    let mix =
        |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let hash = words.iter().fold(0x6f66_666c_6f61_6421, mix);
    words.into_iter().chain([hash]).flat_map(u64::to_le_bytes).collect()
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Frame<'_>>, &[u8])| {
    static CHECK: Once = Once::new();
    CHECK.call_once(|| {
        let (replies, end) = read_from_a_sink(&seal([11, 0, 0, 0, 0])).unwrap();
        assert_eq!((replies, end.kind()), (1, ErrorKind::UnexpectedEof), "`seal` is out of date");
    });
    let (frames, tail) = input;
    let mut stream = Vec::new();
    for (kind, code, id, words, body) in frames {
        let [len, a, b, c] = words.map(|word| word.map_or_else(|large| large, u64::from));
        // A frame with no body keeps whatever length the fuzzer gave it.
        let len = body.map_or(len, |body| body.len() as u64);
        stream.extend(seal([u64::from_le_bytes([kind, code, 0, 0, id, 0, 0, 0]), len, a, b, c]));
        if let Some(body @ [_, ..]) = body {
            stream.extend([body, &END_MARK].concat());
        }
    }
    stream.extend(tail);
    let (_, end) = read_from_a_sink(&stream[..stream.len().min(LONGEST)]).unwrap();
    assert!(matches!(end.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData), "{end}");
    Trailer::extract(&mut tail.to_vec());
});
