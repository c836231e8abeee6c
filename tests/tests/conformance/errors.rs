//! The errors that functions return, and what a stub makes of a failed call.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, fs, io, process};

use anyhow::Context;
use offload::{ErrorKind, offload};
use offload_tests::{alone, tests};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

fn panic_text<R>(call: impl FnOnce() -> R) -> String {
    let payload = catch_unwind(AssertUnwindSafe(call)).err().expect("the call panics");
    *payload.downcast().expect("the payload is a `String`")
}

/// An error with a cause and no serde.
#[derive(Debug)]
enum Layered {
    Parse(std::num::ParseIntError),
    Offload(offload::Error),
}

impl fmt::Display for Layered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bad setting")
    }
}

impl Error for Layered {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Parse(cause) => Some(cause),
            Self::Offload(cause) => Some(cause),
        }
    }
}

impl From<offload::Error> for Layered {
    fn from(error: offload::Error) -> Self {
        Self::Offload(error)
    }
}

const LAYERED_TEXT: &str = "bad setting: invalid digit found in string";

fn parse(text: &str) -> Result<u32, Layered> {
    text.parse().map_err(Layered::Parse)
}

/// A value that breaks serde where it says.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fragile {
    Sound,
    FailsToSerialize,
    PanicsInSerialize,
    /// Only in the source, so that the sink's trial of it passes.
    FailsToReachSource,
    FailsToReachSink,
    PanicsInSink,
}

impl Serialize for Fragile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::FailsToSerialize => Err(ser::Error::custom("will not serialize")),
            Self::PanicsInSerialize => panic!("{self:?}"),
            _ => serializer.serialize_u8(*self as u8),
        }
    }
}

impl<'de> Deserialize<'de> for Fragile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match (u8::deserialize(deserializer)?, offload::is_sink()) {
            (3, false) | (4, true) => Err(de::Error::custom("will not deserialize")),
            (5, true) => panic!("{:?}", Self::PanicsInSink),
            _ => Ok(Self::Sound),
        }
    }
}

impl Fragile {
    fn numbered(number: u8) -> Self {
        use Fragile::*;
        [Sound, FailsToSerialize, PanicsInSerialize, FailsToReachSource][usize::from(number)]
    }
}

tests! {
    fn a_serde_error_arrives_as_it_is() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        enum Refusal {
            TooLarge { limit: u32 },
        }

        #[offload]
        fn check(n: u32, tries: &mut u32) -> Result<u32, Refusal> {
            *tries += 1;
            if n > 9 { Err(Refusal::TooLarge { limit: 9 }) } else { Ok(n) }
        }

        let mut tries = 0;
        assert_eq!(check(1, &mut tries), Ok(1));
        assert_eq!(check_call(10, &mut tries).run().unwrap(), Err(Refusal::TooLarge { limit: 9 }));
        assert_eq!(tries, 2, "an `Err` is a result, so arguments are written back");
    }

    fn an_io_error_keeps_its_kind_code_and_text() {
        #[offload]
        fn fail(how: u8) -> io::Result<Vec<u8>> {
            match how {
                0 => fs::read("/no/such/file"),
                1 => Err(io::Error::new(io::ErrorKind::InvalidData, "bad magic")),
                2 => Err(io::ErrorKind::UnexpectedEof.into()),
                3 => Err(io::Error::other(parse("x").unwrap_err())),
                _ => Ok(vec![how]),
            }
        }

        let parts = |error: io::Error| (error.kind(), error.raw_os_error(), error.to_string());
        let [missing, custom, bare, layered] = [0, 1, 2, 3].map(|how| parts(fail(how).unwrap_err()));
        assert_eq!(missing, parts(fs::read("/no/such/file").unwrap_err()));
        assert_eq!(custom, (io::ErrorKind::InvalidData, None, "bad magic".into()));
        assert_eq!(bare, parts(io::ErrorKind::UnexpectedEof.into()));
        assert_eq!(layered, (io::ErrorKind::Other, None, LAYERED_TEXT.into()));
        assert_eq!(fail(4).unwrap(), [4]);
    }

    fn other_errors_arrive_as_text_with_their_causes() {
        #[offload]
        fn own(text: &str) -> Result<u32, Layered> {
            parse(text)
        }

        #[offload]
        fn boxed(text: &str) -> Result<u32, Box<dyn Error>> {
            Ok(parse(text)?)
        }

        #[offload]
        fn sendable(text: &str) -> Result<u32, Box<dyn Error + Send + Sync + 'static>> {
            Ok(parse(text)?)
        }

        #[offload]
        fn any(text: &str) -> anyhow::Result<u32> {
            parse(text).context("cannot start")
        }

        let Err(Layered::Offload(error)) = own("x") else { panic!("it did not arrive as text") };
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Returned, LAYERED_TEXT));
        assert_eq!(boxed("x").unwrap_err().to_string(), LAYERED_TEXT);
        assert_eq!(sendable("x").unwrap_err().to_string(), LAYERED_TEXT);
        assert_eq!(format!("{:#}", any("x").unwrap_err()), format!("cannot start: {LAYERED_TEXT}"));
        assert_eq!((own("1").unwrap(), boxed("2").unwrap(), any("3").unwrap()), (1, 2, 3));
    }

    fn an_error_need_only_be_displayed() {
        struct Message(String);

        impl fmt::Display for Message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl From<offload::Error> for Message {
            fn from(error: offload::Error) -> Self {
                Self(error.to_string())
            }
        }

        #[offload]
        fn fail() -> Result<(), Message> {
            Err(Message("no".into()))
        }

        assert_eq!(fail().unwrap_err().0, "no");
    }

    fn a_crash_is_an_err_where_the_error_type_can_hold_it() {
        #[offload]
        fn with_io() -> io::Result<()> {
            process::exit(3)
        }

        #[offload]
        fn with_anyhow() -> anyhow::Result<()> {
            process::exit(3)
        }

        #[offload]
        fn with_box() -> Result<(), Box<dyn Error>> {
            process::exit(3)
        }

        #[offload]
        fn with_ours() -> offload::Result<()> {
            process::exit(3)
        }

        alone(|| {
            let errors: [offload::Error; 4] = [
                with_io().unwrap_err().downcast().unwrap(),
                with_anyhow().unwrap_err().downcast().unwrap(),
                *with_box().unwrap_err().downcast().unwrap(),
                with_ours().unwrap_err(),
            ];
            assert_eq!(errors.map(|error| error.kind()), [ErrorKind::ProcessDied; 4]);
        });
    }

    fn a_crash_is_otherwise_a_panic_that_names_the_function() {
        #[offload]
        fn with_string() -> Result<(), String> {
            process::exit(3)
        }

        #[offload]
        fn never() -> ! {
            process::exit(3)
        }

        alone(|| {
            assert!(panic_text(with_string).contains("with_string"));
            assert!(panic_text(|| never()).contains("never"));
            assert_eq!(never_call().run().unwrap_err().kind(), ErrorKind::ProcessDied);
        });
    }

    fn a_panic_resumes_even_where_an_err_could_hold_it() {
        #[offload]
        fn bad(n: u32) -> io::Result<()> {
            panic!("bad {n}")
        }

        assert_eq!(panic_text(|| bad(7)), "bad 7");
        assert_eq!(bad_call(8).run().unwrap_err().kind(), ErrorKind::Panicked);
    }

    fn broken_serde_fails_only_its_call_and_writes_nothing_back() {
        use ErrorKind::{Encoding, Panicked};
        use Fragile::*;

        #[offload]
        fn spoil(_input: Fragile, [result, last]: [u8; 2], number: &mut u32, large: &mut [u8],
                 grown: &mut Vec<u8>, fragile: &mut Fragile) -> Fragile {
            *number += 1;
            large.fill(1);
            grown.push(1);
            *fragile = Fragile::numbered(last);
            Fragile::numbered(result)
        }

        let attempt = |input, left_behind| {
            let (mut number, mut large, mut grown) = (0, vec![0; 9000], vec![]);
            let outcome =
                spoil_call(input, left_behind, &mut number, &mut large, &mut grown, &mut Sound).run();
            let changed = [number == 1, large[8999] == 1, grown == [1]];
            assert_eq!(changed, [outcome.is_ok(); 3]);
            outcome
        };
        for (input, left_behind, kind, text) in [
            (FailsToSerialize, [0, 0], Encoding, "will not serialize"),
            (FailsToSerialize, [0, 0], Encoding, "`_input`"),
            (FailsToReachSink, [0, 0], Encoding, "will not deserialize"),
            (PanicsInSink, [0, 0], Panicked, "PanicsInSink"),
            (Sound, [1, 0], Encoding, "will not serialize"),
            (Sound, [0, 1], Encoding, "will not serialize"),
            (Sound, [2, 0], Panicked, "PanicsInSerialize"),
            (Sound, [0, 2], Panicked, "PanicsInSerialize"),
            (Sound, [3, 0], Encoding, "will not deserialize"),
            (Sound, [0, 3], Encoding, "will not deserialize"),
        ] {
            let error = attempt(input, left_behind).unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.to_string().contains(text) && error.to_string().contains("spoil"), "{error}");
            assert_eq!(attempt(Sound, [0, 0]).unwrap(), Sound);
        }
        assert_eq!(panic_text(|| attempt(PanicsInSerialize, [0, 0])), "PanicsInSerialize");
        assert_eq!(attempt(Sound, [0, 0]).unwrap(), Sound);
    }
}
