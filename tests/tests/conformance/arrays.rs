//! Long runs of numbers inside serde values, which travel as raw bytes.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use ndarray::Array2;
use offload::{ErrorKind, Place, Shared, UserEvent, offload};
use offload_tests::tests;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::{fails, process};

/// Around the sizes at which an array becomes a run, gets a part, and goes to the spool.
const COUNTS: [usize; 7] = [0, 31, 32, 256, 4100, 9000, 70_001];

#[offload]
fn echo<T: Serialize + DeserializeOwned>(value: T) -> T {
    value
}

/// The value as the sink sees it, so that two mistakes cannot cancel out.
#[offload]
fn describe<T: Serialize + DeserializeOwned + Debug>(value: &T) -> String {
    format!("{value:?}")
}

#[track_caller]
fn crosses<T: Serialize + DeserializeOwned + Debug + Clone + PartialEq>(value: T) {
    // The second time, its shapes are proven.
    for _ in 0..2 {
        assert!(echo(value.clone()) == value);
    }
    assert!(describe(&value) == format!("{value:?}"));
}

fn numbers<T: TryFrom<i64, Error: Debug>, C: FromIterator<T>>(
    count: usize,
    range: std::ops::Range<i64>,
) -> C {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| random.i64(range.clone()).try_into().unwrap()).collect()
}

#[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
struct Frame {
    name: String,
    pixels: Vec<u8>,
}

fn frame(count: usize) -> Frame {
    Frame { name: "é".repeat(count / 2), pixels: numbers(count, 0..256) }
}

tests! {
    fn every_kind_of_number_and_of_owner_arrives_equal() {
        for count in [31, 4100] {
            let narrow: (Vec<i8>, Box<[u16]>, Arc<[i16]>) = (numbers(count, -128..128), numbers(count, 0..1 << 16), numbers(count, -999..999));
            let wide: (VecDeque<u32>, Vec<i32>, Vec<u64>, Vec<i64>) =
                (numbers(count, 0..1 << 32), numbers(count, -1 << 31..1 << 31), numbers(count, 0..i64::MAX), numbers(count, i64::MIN..0));
            let pointers: (Vec<usize>, Vec<isize>) = (numbers(count, 0..1 << 32), numbers(count, -1 << 31..1 << 31));
            let floats = (Vec::from_iter((0..count).map(|at| at as f32 / 3.0)), Vec::from_iter((0..count).map(|at| -0.1 * at as f64)));
            crosses((narrow, wide, pointers, floats, Bytes::from(frame(count).pixels)));
        }
    }

    fn arrays_of_every_size_arrive_equal() {
        COUNTS.into_iter().for_each(|count| crosses(frame(count)));
    }

    fn rows_and_numbers_written_one_by_one_arrive_equal() {
        crosses((0..300).map(|row| vec![row as f32; row]).collect::<Vec<_>>());
        crosses((7, Array2::from_shape_fn((90, 101), |(row, column)| (row * 1000 + column) as f64)));
        crosses((0..300).map(|at| (at % 100 != 99).then_some(at)).collect::<Vec<Option<u32>>>());
    }

    fn arrays_cross_beside_and_inside_flatten_and_tagged_enums() {
        #[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
        #[serde(tag = "kind")]
        enum Source {
            Camera { samples: Vec<i32> },
        }
        #[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
        struct Shot {
            depths: Vec<f64>,
            source: Source,
            #[serde(flatten)]
            frame: Frame,
            #[serde(flatten)]
            notes: BTreeMap<String, String>,
        }
        for count in [40, 9000] {
            let (source, notes) = (Source::Camera { samples: numbers(count, -9..9) }, [("lens".into(), "wide".into())].into());
            crosses(Shot { depths: vec![0.5; count], source, frame: frame(count), notes });
        }
    }

    fn a_large_value_is_written_back_borrowed_from_shared_and_kept_waiting() {
        #[offload]
        fn grow(frame: &mut Frame, (tail, name): (&[u8], &str), shared: &Shared<Frame>) {
            frame.pixels.extend(tail.iter().chain(&shared.pixels));
            frame.name = name.into();
        }
        let (mut value, other, go) = (frame(70_001), frame(80_000), UserEvent::new());
        let shared = Shared::new(frame(9000)).unwrap();
        let call = grow_call(&mut value, (&other.pixels, &other.name), &shared).after(&go.event()).spawn();
        go.signal();
        call.wait().unwrap();
        assert!(value.name == other.name);
        assert!(value.pixels == [frame(70_001).pixels, other.pixels, frame(9000).pixels].concat());
    }

    fn a_large_value_is_not_built_again_to_check_it() {
        static BUILT: AtomicUsize = AtomicUsize::new(0);
        #[derive(Serialize, Deserialize)]
        #[serde(from = "Vec<u8>")]
        struct Counted(Vec<u8>);
        impl From<Vec<u8>> for Counted {
            fn from(bytes: Vec<u8>) -> Self {
                BUILT.fetch_add(bytes.len(), Relaxed);
                Self(bytes)
            }
        }
        #[offload]
        fn swap(rows: Vec<(String, Counted)>, image: Counted) -> (Counted, Vec<(String, Counted)>) {
            (image, rows)
        }
        #[offload]
        fn built_in_the_sink() -> usize {
            BUILT.load(Relaxed)
        }
        let rows = (0..20_000).map(|_| ("row".into(), Counted(vec![1; 100]))).collect();
        let in_the_sink = process().install(|| (swap(rows, Counted(vec![2; 2_000_000])), built_in_the_sink()).1);
        for built in [in_the_sink, BUILT.load(Relaxed)] {
            assert!((4_000_000..4_100_000).contains(&built), "{built}");
        }
    }

    fn a_deserialize_never_sees_a_value_that_was_cut_short() {
        static CUT: AtomicUsize = AtomicUsize::new(0);
        #[derive(Serialize, Deserialize)]
        #[serde(from = "(usize, Vec<String>, Vec<u8>)")]
        struct Checked(usize, Vec<String>, Vec<u8>);
        impl From<(usize, Vec<String>, Vec<u8>)> for Checked {
            fn from((count, names, bytes): (usize, Vec<String>, Vec<u8>)) -> Self {
                CUT.fetch_add(usize::from(names.len() != count || bytes.len() != count), Relaxed);
                Self(count, names, bytes)
            }
        }
        let checked = |count| Checked(count, vec!["a long enough name".into(); count], vec![1; count]);
        assert_eq!(echo(checked(70_000)).1.len(), 70_000);
        assert_eq!(echo(vec![checked(5000), checked(70_000)]).len(), 2);
        assert_eq!(CUT.load(Relaxed), 0);
    }

    fn a_reverse_call_carries_them_too() {
        #[offload(source)]
        fn reversed(mut frame: Frame) -> Frame {
            frame.pixels.reverse();
            frame
        }
        #[offload]
        fn twice(frame: Frame) -> Frame {
            reversed(reversed(frame))
        }
        assert!(twice(frame(70_001)) == frame(70_001));
    }

    fn a_visitor_of_the_user_sees_every_number() {
        #[derive(Serialize, Deserialize)]
        struct Doubled(#[serde(deserialize_with = "doubled")] Vec<u32>);
        struct Doubling;
        impl<'de> Visitor<'de> for Doubling {
            type Value = Vec<u32>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("numbers")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<Vec<u32>, A::Error> {
                std::iter::from_fn(|| all.next_element().transpose()).map(|number| number.map(|n: u32| 2 * n)).collect()
            }
        }
        fn doubled<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u32>, D::Error> {
            deserializer.deserialize_seq(Doubling)
        }
        for count in COUNTS {
            assert!(echo(Doubled(vec![3; count])).0 == vec![12; count]);
        }
    }

    fn the_checks_of_an_element_and_of_its_array_still_run() {
        #[derive(Serialize, Deserialize, Clone, Debug)]
        #[serde(try_from = "u16", into = "u16")]
        struct Even(u16);
        impl TryFrom<u16> for Even {
            type Error = &'static str;

            fn try_from(number: u16) -> Result<Self, Self::Error> {
                if number.is_multiple_of(2) { Ok(Self(number)) } else { Err("it is odd") }
            }
        }
        impl From<Even> for u16 {
            fn from(even: Even) -> u16 {
                even.0
            }
        }
        let mut all = vec![Even(2); 70_001];
        assert_eq!(echo(all.clone()).len(), 70_001);
        all[70_000].0 = 3;
        fails(echo_call(all).run(), ErrorKind::Encoding, &["it is odd"]);
    }

    fn an_index_that_the_sink_cannot_hold_is_refused() {
        #[offload]
        fn pointer_width() -> u32 {
            usize::BITS
        }
        let call = echo_call((0, vec![usize::MAX; 9000])).run();
        match pointer_width() < usize::BITS {
            true => drop(fails(call, ErrorKind::Encoding, &[])),
            false => assert!(call.unwrap().1 == vec![usize::MAX; 9000]),
        }
    }
}
