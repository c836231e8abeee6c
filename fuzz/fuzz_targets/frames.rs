//! Any bytes on a stream are frames or an error, with no panic and no huge allocation.

#![no_main]

use offload_sink::wire::stream::{END_MARK, Header, Trailer, inspect};

/// The words of a header, and a body.
type Frame<'a> = ([u64; 5], Option<&'a [u8]>);

/// Adds the hash that a header ends in, which a fuzzer would hardly guess.
fn seal(words: [u64; 5]) -> Vec<u8> {
    let mix =
        |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let hash = words.iter().fold(0x6f66_666c_6f61_6421, mix);
    words.into_iter().chain([hash]).flat_map(u64::to_le_bytes).collect()
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Frame<'_>>, &[u8])| {
    assert!(inspect(&seal([1, 0, 0, 0, 0])).is_ok(), "`seal` no longer matches the format");
    let (frames, tail) = input;
    let mut stream = Vec::new();
    for (mut words, body) in frames {
        // A frame with no body keeps whatever length the fuzzer gave it.
        words[1] = body.map_or(words[1], |body| body.len() as u64);
        stream.extend(seal(words));
        stream.extend(
            body.into_iter()
                .filter(|body| !body.is_empty())
                .flat_map(|body| [body, &END_MARK].concat()),
        );
    }
    stream.extend(tail);
    if let Ok(headers) = inspect(&stream) {
        let bodies: u64 = headers.iter().map(|header| header.len).sum();
        assert!(bodies as usize + headers.len() * Header::SIZE <= stream.len());
    }
    Trailer::extract(&mut tail.to_vec());
});
