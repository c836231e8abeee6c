//! Whatever a sink leaves in a slot and in its file, the source reads a packet inside that file, or
//! finds garbage.

#![no_main]

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offload_sink::wire::memfd::SharedFile;
use offload_sink::wire::memfd::views::Views;
use offload_sink::wire::shm::annex::Annex;
use offload_sink::wire::shm::packet::Packet;
use offload_sink::wire::shm::ring::{Content, Header, RING_BYTES, Ring};

/// A byte, a power of two to multiply it by, or else any word. Valid ones are mostly round.
type Word = Result<(u8, u8), u64>;

fn value(word: Word) -> u64 {
    word.map_or_else(|any| any, |(byte, shift)| u64::from(byte) << (shift % 3 * 6))
}

libfuzzer_sys::fuzz_target!(|input: (Vec<[Word; 7]>, Vec<(u16, Word)>, bool)| {
    let (slots, contents, is_confined) = input;
    let file = Arc::new(SharedFile::create().unwrap());
    let (memory, ring) = (file.allocate(16 << 10).unwrap(), file.allocate(RING_BYTES).unwrap());
    let (size, ring) = (memory.size() + ring.size(), Ring(ring));
    for (index, word) in contents {
        let at = usize::from(index) * 8 % memory.size();
        memory.atomics::<AtomicU64>(at).store(value(word), Relaxed);
    }
    let mut views = Views::limited(file, is_confined.then_some(4 << 10));
    for (call, words) in (0..).zip(slots) {
        let (slot, bytes) = (ring.slot(call), words.map(|word| value(word).to_ne_bytes()));
        slot.put(0, Header::new(0, Content::Packet), bytes.as_flattened());
        let mut misc = Vec::new();
        if ring.annex().take(&bytes[0][..usize::from(bytes[1][0] % 4)], &mut misc).is_some() {
            assert!(misc.len() <= Annex::BYTES);
        }
        match Packet::reply(&mut views, slot) {
            Ok(packet) => {
                let mut bytes = Vec::new();
                packet.parts().chain([packet.misc()]).for_each(|piece| piece.append_to(&mut bytes));
                assert!(bytes.len() <= size * (1 + packet.spooled.len()));
                assert!(packet.objects.len() <= size);
                packet.give_back();
            }
            Err(error) if is_confined && error.kind() == ErrorKind::QuotaExceeded => {}
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}"),
        }
    }
});
