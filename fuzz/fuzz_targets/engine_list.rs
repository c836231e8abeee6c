//! Any text is a list of engines or a `Launch` error, and a list displays as text that parses back.

#![no_main]

use offload::{Engine, ErrorKind};

libfuzzer_sys::fuzz_target!(|list: &str| {
    match Engine::parse_list(list) {
        Ok(engines) => {
            let shown: Vec<_> = engines.iter().map(Engine::to_string).collect();
            assert_eq!(Engine::parse_list(&shown.join(",")).unwrap(), engines);
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::Launch),
    }
});
