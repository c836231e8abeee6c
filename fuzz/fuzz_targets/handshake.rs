//! Any bytes are a handshake or an error, and a welcome is found behind any noise.

#![no_main]

use offload_sink::wire::handshake::{Hello, Welcome};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(hello) = Hello::read(&mut &*bytes) {
        let encoded = hello.encode();
        assert_eq!(Hello::read(&mut &*encoded).unwrap().encode(), encoded);
    }
    let mut noise = Vec::new();
    if let Ok(welcome) = Welcome::read(&mut &*bytes, &mut noise) {
        let (encoded, mut noise_again) = (welcome.encode(), Vec::new());
        let stream = [&noise, &encoded, &b"rest"[..]].concat();
        let mut rest = &*stream;
        assert_eq!(Welcome::read(&mut rest, &mut noise_again).unwrap().encode(), encoded);
        assert_eq!((noise_again, rest), (noise, &b"rest"[..]));
    }
});
