//! The types of the standard library and of well-known crates.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::{CString, OsString};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::ops::Bound;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDate, TimeDelta};
use ndarray::{Array2, ArrayD, IxDyn};
use offload::offload;
use offload_tests::tests;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

/// Its content passes through serde's buffer.
#[derive(Serialize, Deserialize, PartialEq, Debug)]
#[serde(untagged)]
enum Buffered<T> {
    Only(T),
}

/// Its content is read with tags, and not buffered.
#[derive(Serialize, Deserialize, PartialEq, Debug)]
#[serde(tag = "type")]
struct Tagged<T> {
    content: T,
}

/// Like `arrive_equal`, along each of the three ways that a value can be read.
macro_rules! arrive_equal_anywhere {
    ($type:ty: $($value:expr),+ $(,)?) => {
        arrive_equal!($type: $($value),+);
        arrive_equal!((Tagged<$type>, Buffered<$type>):
            $((Tagged { content: $value }, Buffered::Only($value))),+
        );
    };
}

tests! {
    fn nested_options() {
        arrive_equal_anywhere!(Option<Option<Option<()>>>:
            None, Some(None), Some(Some(None)), Some(Some(Some(()))),
        );
    }

    fn extreme_numbers() {
        arrive_equal_anywhere!((u64, i64, usize, char): (u64::MAX, i64::MIN, 1 << 31, char::MAX));
        arrive_equal!((u128, i128): (u128::MAX, i128::MIN));
        arrive_equal!(Tagged<(u128, i128)>: Tagged { content: (u128::MAX, i128::MIN) });
    }

    fn floats_keep_every_bit() {
        type Floats = (f32, f64, Vec<f32>, Vec<f64>);
        #[offload]
        fn echo(plain: Floats, buffered: Buffered<Floats>) -> (Floats, Buffered<Floats>) {
            (plain, buffered)
        }
        for (narrow, wide) in [(0x7f80_0001, 0xfff0_0000_dead_beef), (1 << 31, 1 << 63), (1, 1)] {
            let (a, b) = (f32::from_bits(narrow), f64::from_bits(wide));
            let floats = || (a, b, vec![a], vec![b]);
            let (plain, Buffered::Only(buffered)) = echo(floats(), Buffered::Only(floats()));
            for (a, b, c, d) in [plain, buffered] {
                let bits = (a.to_bits(), b.to_bits(), c[0].to_bits(), d[0].to_bits());
                assert_eq!(bits, (narrow, wide, narrow, wide));
            }
        }
    }

    fn maps_with_any_keys() {
        arrive_equal_anywhere!(BTreeMap<(i8, Option<bool>), HashMap<u64, char>>:
            [((-1, None), [(1, 'a'), (2, 'b')].into()), ((0, Some(true)), [].into())].into(),
        );
    }

    fn elements_of_no_size() {
        arrive_equal!(Vec<()>: vec![], vec![(); 1000]);
        arrive_equal!((BTreeSet<()>, Vec<[u8; 0]>): ([()].into(), vec![[]; 3]));
    }

    fn addresses_keep_their_scope() {
        let scoped = || "[fe80::1%3]:80".parse().unwrap();
        arrive_equal_anywhere!((SocketAddr, IpAddr): (scoped(), [127, 0, 0, 1].into()));
    }

    fn other_standard_types() {
        arrive_equal_anywhere!((Duration, SystemTime, NonZero<u8>, Bound<u8>, VecDeque<u8>):
            (Duration::MAX, SystemTime::UNIX_EPOCH, NonZero::<u8>::MAX, Bound::Unbounded, [1].into()),
        );
        arrive_equal_anywhere!((PathBuf, OsString, CString):
            ("/é".into(), OsString::from_vec(vec![0xff]), c"text".into()),
        );
    }

    fn json_values() {
        arrive_equal_anywhere!(serde_json::Value:
            json!(null),
            json!({ "a": [1, -1, 1.5, u64::MAX, null, true], "b": { "c": "text", "d": {} } }),
        );
    }

    fn raw_json() {
        #[offload]
        fn echo(raw: Box<RawValue>) -> Box<RawValue> {
            raw
        }
        assert_eq!(echo(RawValue::from_string("[1,  2]".into()).unwrap()).get(), "[1,  2]");
    }

    fn toml_values() {
        let text = "when = 1979-05-27T07:32:00Z\nlist = [1, 2.5, 'text']\n[table]\nflag = true";
        let table = || text.parse::<toml::Table>().unwrap();
        arrive_equal_anywhere!(toml::Value: table().into());
        arrive_equal!(toml::value::Datetime: "07:32:00".parse().unwrap());
    }

    fn times_and_ids() {
        let time = || DateTime::parse_from_rfc3339("2001-02-03T04:05:06.000000007+05:30").unwrap();
        arrive_equal_anywhere!((DateTime<FixedOffset>, NaiveDate, TimeDelta, Uuid):
            (time(), NaiveDate::MIN, TimeDelta::nanoseconds(-1), Uuid::from_u128(u128::MAX / 7)),
        );
    }

    fn arrays() {
        let matrix = || Array2::from_shape_fn((3, 2), |(row, column)| (2 * row + column) as f64);
        arrive_equal_anywhere!(Array2<f64>: Array2::zeros((0, 2)), matrix(), matrix().reversed_axes());
        arrive_equal!(ArrayD<i16>: ArrayD::from_elem(IxDyn(&[2, 1, 3]), -7));
    }
}
