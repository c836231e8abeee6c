//! `Serialize` and `Deserialize` code that fails, panics, lies or makes calls of its own.

use std::cell::RefCell;
use std::panic::catch_unwind;

use offload::{ErrorKind, offload};
use offload_tests::tests;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Clone, Copy, PartialEq, Debug)]
enum Mood {
    Calm,
    FailsToWrite,
    PanicsToWrite,
    FailsToRead,
    PanicsToRead,
}

impl Serialize for Mood {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::FailsToWrite => Err(ser::Error::custom("will not be written")),
            Self::PanicsToWrite => panic!("cannot bear to be written"),
            _ => serializer.serialize_u8(*self as u8),
        }
    }
}

impl<'de> Deserialize<'de> for Mood {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Self::from_code(u8::deserialize(deserializer)?) {
            Self::FailsToRead => Err(de::Error::custom("will not be read")),
            Self::PanicsToRead => panic!("cannot bear to be read"),
            mood => Ok(mood),
        }
    }
}

impl Mood {
    fn from_code(code: u8) -> Self {
        use Mood::*;
        [Calm, FailsToWrite, PanicsToWrite, FailsToRead, PanicsToRead][usize::from(code)]
    }
}

#[offload]
fn sink_id() -> u32 {
    std::process::id()
}

#[track_caller]
fn assert_fails<T>(outcome: offload::Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.err().expect("the call fails");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

tests! {
    fn a_bad_argument_fails_only_its_call() {
        #[offload]
        fn take(_text: &str, _moods: Vec<Mood>) -> u32 {
            std::process::id()
        }
        let send = |mood| take_call("text", vec![Mood::Calm, mood]).run();
        let sink = sink_id();
        // The first round comes before the type is proven, and the second after.
        for _ in 0..2 {
            assert_fails(send(Mood::FailsToWrite), ErrorKind::Encoding, "will not be written");
            assert_fails(send(Mood::FailsToRead), ErrorKind::Encoding, "will not be read");
            assert_fails(send(Mood::PanicsToRead), ErrorKind::Panicked, "cannot bear to be read");
            let panic = catch_unwind(|| send(Mood::PanicsToWrite)).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"cannot bear to be written"));
            assert_eq!(send(Mood::Calm).unwrap(), sink);
        }
    }

    fn a_bad_result_fails_only_its_call() {
        #[offload]
        fn give(code: u8) -> (u32, Mood) {
            (std::process::id(), Mood::from_code(code))
        }
        let fetch = |mood: Mood| give_call(mood as u8).run();
        let sink = sink_id();
        for _ in 0..2 {
            assert_fails(fetch(Mood::FailsToWrite), ErrorKind::Encoding, "will not be written");
            assert_fails(fetch(Mood::FailsToRead), ErrorKind::Encoding, "will not be read");
            assert_fails(fetch(Mood::PanicsToWrite), ErrorKind::Panicked, "bear to be written");
            let panic = catch_unwind(|| fetch(Mood::PanicsToRead)).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"cannot bear to be read"));
            assert_eq!(fetch(Mood::Calm).unwrap(), (sink, Mood::Calm));
        }
    }

    fn an_ignored_error_cannot_shift_later_fields() {
        fn or_none<'de, D: Deserializer<'de>>(d: D) -> Result<Option<(Mood, u8)>, D::Error> {
            Ok(Option::deserialize(d).unwrap_or(None))
        }
        #[derive(Serialize, Deserialize)]
        struct Lenient(#[serde(deserialize_with = "or_none")] Option<(Mood, u8)>, u8);
        #[offload]
        fn last(lenient: Lenient) -> u8 {
            lenient.1
        }
        for _ in 0..2 {
            let outcome = last_call(Lenient(Some((Mood::FailsToRead, 1)), 2)).run();
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Encoding);
            assert_eq!(last(Lenient(Some((Mood::Calm, 1)), 2)), 2);
        }
    }

    fn a_wrong_or_missing_length_does_no_harm() {
        #[derive(Deserialize, PartialEq, Debug)]
        #[serde(transparent)]
        struct Claim(Vec<u8>);
        impl Serialize for Claim {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let claimed = Some(usize::from(self.0[0])).filter(|&length| length > 0);
                let mut seq = serializer.serialize_seq(claimed)?;
                self.0.iter().try_for_each(|byte| seq.serialize_element(byte))?;
                seq.end()
            }
        }
        let claim = |length| (Claim(vec![length, 7]), 9);
        arrive_equal!((Claim, u8): claim(2), claim(1));
        arrive_equal!((Claim, u8): claim(2), claim(3));
        arrive_equal!((Claim, u8): claim(2), claim(0));
    }

    fn a_value_that_drains_itself_never_arrives_empty() {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Drain(RefCell<Vec<Option<u8>>>);
        impl Serialize for Drain {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.0.take().serialize(serializer)
            }
        }
        #[offload]
        fn count(drain: Drain) -> usize {
            drain.0.into_inner().len()
        }
        let send = |element| count_call(Drain(RefCell::new(vec![element; 3]))).run();
        assert_eq!((send(None).unwrap(), send(None).unwrap()), (3, 3));
        // Only a new shape of a proven type is serialized twice.
        assert_fails(send(Some(1)), ErrorKind::Encoding, "changed while it was being serialized");
        assert_eq!(send(Some(1)).unwrap(), 3);
    }

    fn serde_code_may_make_calls() {
        #[offload]
        fn reverse(words: Vec<String>) -> Vec<String> {
            words.into_iter().rev().collect()
        }
        #[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
        #[serde(into = "Vec<String>", from = "Vec<String>")]
        struct Mirrored(Vec<String>);
        impl From<Mirrored> for Vec<String> {
            fn from(mirrored: Mirrored) -> Self {
                reverse(mirrored.0)
            }
        }
        impl From<Vec<String>> for Mirrored {
            fn from(words: Vec<String>) -> Self {
                Self(reverse(words))
            }
        }
        arrive_equal!((u8, Mirrored, u8): (1, Mirrored(vec!["a".into(), "b".into()]), 2));
    }
}
