//! Decodes arbitrary bytes as a serde value. Whatever decodes must survive a round trip.

#![no_main]

use std::collections::BTreeMap;
use std::fmt::Debug;

use libfuzzer_sys::fuzz_target;
use offload::ErrorKind;
use offload::fuzzing::{decode_value, encode_value};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// Travels without tags.
#[derive(Serialize, Deserialize, Debug)]
enum Plain {
    Unit,
    Narrow(bool, u8, i8, u16, i16, u32, i32, f32),
    Wide(u64, i64, u128, i128, f64),
    Text { text: String, letter: char, bytes: Vec<u8>, floats: Vec<f64> },
    Maybe(Option<Option<Box<Plain>>>),
    List(Vec<Plain>),
    Map(BTreeMap<(i8, String), Plain>),
}

/// Needs tags. Its names are short, so that the fuzzer finds them.
#[derive(Serialize, Deserialize, Debug)]
enum Rich {
    U,
    N(i64, f32, char, String),
    E(Vec<Vec<()>>),
    O(Option<Option<Box<Rich>>>),
    L(Vec<Rich>),
    M(BTreeMap<u16, Rich>),
    F(Box<Flat>),
    I(Box<Internal>),
    A(Box<Adjacent>),
    X(Box<Untagged>),
}

#[derive(Serialize, Deserialize, Debug)]
struct Flat {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    s: Vec<Rich>,
    #[serde(flatten)]
    rest: BTreeMap<String, Rich>,
}

#[derive(Serialize, Deserialize, Debug)]
#[serde(tag = "t")]
enum Internal {
    U,
    S { r: Rich },
}

#[derive(Serialize, Deserialize, Debug)]
#[serde(tag = "t", content = "c")]
enum Adjacent {
    U,
    N(Rich),
    S { r: Rich },
}

#[derive(Serialize, Deserialize, Debug)]
#[serde(untagged)]
enum Untagged {
    Number(i32),
    Pair(bool, Rich),
}

fn round_trip<T: Serialize + DeserializeOwned + Debug>(mut input: &[u8]) {
    let Ok(value) = decode_value::<T>(&mut input) else { return };
    let mut bytes = Vec::new();
    let sent = encode_value(&value, &mut bytes);
    let mut rest = &bytes[..];
    match sent.and_then(|()| decode_value::<T>(&mut rest)) {
        // By text, so that NaN equals NaN.
        Ok(copy) => assert_eq!((format!("{copy:?}"), rest.len()), (format!("{value:?}"), 0)),
        // The input may have left out levels that a sender writes.
        Err(error) => assert_eq!(error.kind(), ErrorKind::Limit, "{error}"),
    }
}

fuzz_target!(|input: &[u8]| {
    round_trip::<Plain>(input);
    round_trip::<Rich>(input);
    let _ = decode_value::<(&str, &[u8])>(&mut &*input);
    let _ = decode_value::<IgnoredAny>(&mut &*input);
});
