//! What cannot be seen through a call: the bytes themselves.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::depth::MAX_DEPTH;
use super::proofs::Table;
use super::{PLAIN, TAGGED, decode, encode};
use crate::ErrorKind;

fn bytes_of<T: Serialize + DeserializeOwned>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(value, |rehearsal| rehearsal.read::<T>(), &mut bytes).unwrap();
    bytes
}

#[track_caller]
fn is_postcard<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    let expected = [vec![PLAIN], postcard::to_stdvec(&value).unwrap()].concat();
    for pass in ["rehearsed", "proven"] {
        assert_eq!(bytes_of(&value), expected, "{pass}: {value:?}");
    }
    assert_eq!(decode::<T>(&mut &expected[..]).unwrap(), value);
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
enum Tree {
    Leaf,
    Label(String),
    Pair(Box<Tree>, Option<Box<Tree>>),
    Node { weight: f32, children: BTreeMap<i16, Vec<Tree>> },
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Flat {
    tree: Tree,
    #[serde(flatten)]
    rest: BTreeMap<String, (char, Option<u64>, Vec<()>)>,
}

fn tree() -> Tree {
    let pair = Tree::Pair(Box::new(Tree::Label("é".into())), Some(Box::new(Tree::Leaf)));
    Tree::Node { weight: 0.5, children: [(-300, vec![pair, Tree::Leaf]), (1, vec![])].into() }
}

fn flat() -> Flat {
    Flat { tree: tree(), rest: [("key".into(), ('ß', Some(1 << 40), vec![(); 3]))].into() }
}

#[test]
fn ordinary_types_are_in_postcards_format() {
    for shift in 0..128 {
        for n in [1_u128 << shift, (1 << shift) - 1, !(1 << shift), u128::MAX << shift] {
            is_postcard((n, n as u64, n as u32, n as u16, n as u8, n as usize));
            is_postcard((n as i128, n as i64, n as i32, n as i16, n as i8, n as isize));
        }
    }
    for length in (0..40).chain([127, 128, 20_000]) {
        let text: String = ('a'..='z').cycle().take(length).collect();
        is_postcard([format!("{text}é"), format!("é{text}"), text]);
    }
    is_postcard((true, '\u{10ffff}', -0.25_f64, (), [1_u8, 2], Some(None::<u8>), Ok::<_, ()>(1)));
    is_postcard(std::ffi::CString::from(c"bytes"));
    is_postcard(tree());
    is_postcard((vec![1_u8, 200], vec![0.5_f32; 63], Box::<[f64]>::from([-1.5]), vec![300_u32]));
}

#[test]
fn formatted_text_is_written_like_a_string() {
    for width in [0, 5, 200] {
        let mut bytes = vec![9];
        encode(&format_args!("{:width$}", ""), |r| r.read::<String>(), &mut bytes).unwrap();
        assert_eq!(bytes[1..], bytes_of(&" ".repeat(width)));
    }
}

#[test]
fn values_follow_one_another() {
    let mut bytes = Vec::new();
    encode(&flat(), |r| r.read::<Flat>(), &mut bytes).unwrap();
    encode("text", |r| r.read::<&str>(), &mut bytes).unwrap();
    encode(&flat(), |r| r.read::<Flat>(), &mut bytes).unwrap();
    assert_eq!(bytes[0], TAGGED);
    let input = &mut &bytes[..];
    assert_eq!(decode::<Flat>(input).unwrap(), flat());
    assert_eq!(decode::<&str>(input).unwrap(), "text");
    assert_eq!(decode::<Flat>(input).unwrap(), flat());
    assert!(input.is_empty());
}

#[test]
fn a_failure_leaves_earlier_values_alone() {
    let busy = std::cell::RefCell::new(1);
    let _borrowed = busy.borrow_mut();
    let mut bytes = vec![1, 2, 3];
    let error = encode(&("text", &busy), |r| r.read::<(&str, i32)>(), &mut bytes).unwrap_err();
    assert_eq!((error.kind(), bytes), (ErrorKind::Encoding, vec![1, 2, 3]));
}

#[test]
fn a_number_too_large_for_the_receiver_is_refused() {
    // `usize` is written as `u64`, and so this is how a 32-bit sink sees one.
    let plain = bytes_of(&(1_u64 << 32));
    let mut tagged = Vec::new();
    encode(&(1_u64 << 32), |r| r.read::<u32>(), &mut tagged).unwrap();
    assert_eq!((plain[0], tagged[0]), (PLAIN, TAGGED));
    for bytes in [plain, tagged] {
        assert_eq!(decode::<u32>(&mut &bytes[..]).unwrap_err().kind(), ErrorKind::Encoding);
    }
}

#[test]
fn a_string_that_is_not_utf8_is_refused() {
    for length in 1..40 {
        for bad in 0..length {
            let mut bytes = bytes_of(&"a".repeat(length));
            bytes[2 + bad] = 0xff;
            assert!(decode::<String>(&mut &bytes[..]).is_err(), "byte {bad} of {length}");
        }
    }
}

#[test]
fn damaged_bytes_give_an_error_or_a_sound_value() {
    fn damage<T: Serialize + DeserializeOwned>(value: T) {
        let bytes = bytes_of(&value);
        for at in 0..bytes.len() {
            assert!(decode::<T>(&mut &bytes[..at]).is_err(), "cut at {at}");
            let mut damaged = bytes.clone();
            for byte in 0..=255 {
                damaged[at] = byte;
                if let Ok(value) = decode::<T>(&mut &damaged[..]) {
                    decode::<T>(&mut &bytes_of(&value)[..]).unwrap();
                }
            }
        }
    }
    damage(tree());
    damage(flat());
    damage((vec![7_u64; 32], 1_u8));
}

#[test]
fn a_damaged_length_is_refused_at_once() {
    let huge = bytes_of(&(u64::MAX >> 2));
    assert!(decode::<Vec<()>>(&mut &huge[..]).is_err());
    assert!(decode::<Vec<u64>>(&mut &huge[..]).is_err());
    assert!(decode::<BTreeMap<(), ()>>(&mut &huge[..]).is_err());
    assert!(decode::<String>(&mut &huge[..]).is_err());

    // Each length fits in the bytes that are left, and together they come to 10^11 elements.
    let mut lengths = postcard::to_stdvec(&(PLAIN, vec![500_000_u32; 200_000])).unwrap();
    lengths.resize(lengths.len() + 500_000, 0);
    assert!(decode::<Vec<Vec<()>>>(&mut &lengths[..]).is_err());
}

#[test]
fn bytes_that_nest_without_end_meet_the_limit() {
    #[derive(Deserialize, Debug)]
    struct Endless(#[expect(dead_code)] Box<Endless>);

    let pairs = [vec![PLAIN], vec![2; 100_000]].concat();
    let some = super::tags::Tag::Some as u8;
    let options =
        [postcard::to_stdvec(&(TAGGED, vec![some; 100_000])).unwrap(), vec![1; 100_000]].concat();
    let errors = [
        decode::<Endless>(&mut &[PLAIN][..]).unwrap_err(),
        decode::<Tree>(&mut &pairs[..]).unwrap_err(),
        decode::<serde::de::IgnoredAny>(&mut &options[..]).unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains(&MAX_DEPTH.to_string()), "{error}");
    }
}

#[test]
fn a_full_table_refuses_more_and_forgets_nothing() {
    let table = Table::<8>::new();
    let keys = (1..=8).map(|n| n * 8);
    assert!(keys.clone().all(|key| !table.contains(key) && table.insert(key)));
    assert!(!table.insert(3) && !table.contains(3) && !table.contains(0));
    assert!(keys.clone().all(|key| table.contains(key) && table.insert(key)));
}

#[test]
fn a_long_sequence_is_the_same_run_from_a_slice_and_number_by_number() {
    let numbers: Vec<i16> = (-3000..3000).collect();
    let raw = numbers.iter().flat_map(|number| number.to_le_bytes());
    let bytes = bytes_of(&numbers);
    assert_eq!(bytes[7..], Vec::from_iter(raw));
    assert_eq!(bytes_of(&std::collections::VecDeque::from(numbers)), bytes);
}

#[test]
fn a_run_reads_no_byte_of_a_part_twice() {
    let read = |places: [u8; 2]| {
        let run = |place| [0x80, 0, super::tags::Tag::U8 as u8, 2, place];
        let bytes = [&[PLAIN][..], &run(places[0]), &run(places[1])].concat();
        let parts = [&[1, 2, 3, 4][..], &[5, 6]].map(crate::codec::span::Span::Private);
        super::decode_as::<[Vec<u8>; 2], _>(&mut &bytes[..], super::Parts::new(parts.into_iter()))
            .map(|runs: [Vec<u8>; 2]| runs.concat())
            .ok()
    };
    assert_eq!(read([2, 1]), Some(vec![1, 2, 3, 4]));
    assert_eq!(read([2, 3]), Some(vec![1, 2, 5, 6]));
    for places in [[2, 2], [3, 2], [3, 1], [1, 1], [2, 4]] {
        assert_eq!(read(places), None, "{places:?}");
    }
}
