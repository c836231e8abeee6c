//! Each attribute of serde's derive that changes what is written or read.

use std::collections::BTreeMap;

use offload::{ErrorKind, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};

macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
        $item
    )*};
}

types! {
    struct Point { x: i32, y: Option<Option<u8>> }
    struct Meters(f64);
    struct Marker;

    enum External { Unit, Newtype(()), Tuple(u8, i8), Struct { point: Point }, Empty() }

    struct Flat {
        id: u32,
        #[serde(flatten)]
        point: Point,
        #[serde(flatten)]
        rest: BTreeMap<String, External>,
    }

    #[serde(tag = "kind")]
    enum Internal { Unit, Point(Point), Fields { length: Meters, marker: Marker, inner: External } }

    #[serde(tag = "kind", content = "content")]
    enum Adjacent { Unit, Unsigned(u32), Signed(i32), Tuple(u8, u8), Struct { point: Point } }

    #[serde(untagged)]
    enum Untagged { Unit, Integer(i64), Float(f64), Text(String), Point(Point), List(Vec<Untagged>) }

    #[serde(tag = "type")]
    struct Labelled { name: String }

    #[derive(Default)]
    #[serde(default)]
    struct Skips {
        #[serde(skip)]
        neither: u8,
        #[serde(skip_serializing)]
        unwritten: u8,
        first: u8,
        #[serde(skip_deserializing)]
        unread: u8,
        second: u8,
    }

    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        left: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        right: Option<u8>,
    }

    /// Its list of names has `C` in the place of `C`'s index, and yet that index means `D`.
    enum Gaps { #[serde(skip)] _Skipped, #[serde(alias = "a")] A, B(u8), C(u8), D(u8) }
}

const POINT: Point = Point { x: -1, y: Some(None) };

fn externals() -> Vec<External> {
    use External::*;
    vec![Unit, Newtype(()), Tuple(1, -1), Struct { point: POINT }, Empty()]
}

tests! {
    fn plain_structs_and_enums() {
        arrive_equal!((Point, Meters, Marker): (POINT, Meters(0.5), Marker));
        arrive_equal!(Vec<External>: vec![], vec![External::Unit], externals());
    }

    fn flatten() {
        let rest = || externals().into_iter().map(|e| (format!("{e:?}"), e)).collect();
        arrive_equal!(Flat:
            Flat { id: 1, point: POINT, rest: BTreeMap::new() },
            Flat { id: 2, point: Point { x: 0, y: None }, rest: rest() },
        );
    }

    fn internally_tagged() {
        let fields = |inner| Internal::Fields { length: Meters(2.0), marker: Marker, inner };
        arrive_equal!(Internal: Internal::Unit, Internal::Point(POINT));
        arrive_equal!(Vec<Internal>: vec![], externals().into_iter().map(fields).collect());
    }

    fn adjacently_tagged() {
        use Adjacent::*;
        arrive_equal!(Adjacent: Unsigned(3), Signed(3), Unit, Tuple(1, 2), Struct { point: POINT });
    }

    fn untagged() {
        use Untagged::*;
        arrive_equal!(Untagged:
            Unit, Integer(-4), Float(4.0), Text("4".into()), Point(POINT), List(vec![Unit, Integer(1)]),
        );
    }

    fn a_tag_on_a_struct() {
        arrive_equal!(Labelled: Labelled { name: "not the tag".into() });
    }

    fn skipped_fields_get_their_defaults_and_the_rest_stay_in_place() {
        #[offload]
        fn describe(skips: Skips) -> String {
            format!("{skips:?}")
        }
        for _ in 0..2 {
            let seen = describe(Skips { neither: 1, unwritten: 2, first: 3, unread: 4, second: 5 });
            assert_eq!(seen, format!("{:?}", Skips { first: 3, second: 5, ..Skips::default() }));
        }
    }

    fn skip_serializing_if() {
        let sparse = |left, right| Sparse { left, right };
        arrive_equal!(Sparse: sparse(Some(1), Some(2)), sparse(None, Some(2)), sparse(None, None));
        arrive_equal!(Sparse: sparse(None, Some(2)), sparse(Some(1), Some(2)));
    }

    fn a_skipped_variant_does_not_shift_the_others() {
        arrive_equal!(Gaps: Gaps::B(1), Gaps::C(1), Gaps::A, Gaps::D(1));
        arrive_equal!(Gaps: Gaps::A);
    }

    fn what_hides_in_an_empty_part_is_checked_when_it_shows() {
        let labelled = || Labelled { name: "late".into() };
        arrive_equal!(Option<Labelled>: None, Some(labelled()));
        arrive_equal!(Vec<Vec<Labelled>>: vec![], vec![vec![]], vec![vec![], vec![labelled()]]);
        arrive_equal!(Result<u8, Labelled>: Ok(1), Err(labelled()));
        arrive_equal!(BTreeMap<u8, Labelled>: [].into(), [(1, labelled())].into());
    }

    fn a_proof_for_one_field_does_not_serve_another() {
        fn unsigned<'de, D: serde::Deserializer<'de>>(d: D) -> Result<Vec<i32>, D::Error> {
            Ok(Vec::<u16>::deserialize(d)?.into_iter().map(i32::from).collect())
        }
        mod twin {
            #[derive(serde::Serialize, serde::Deserialize, Clone, PartialEq, Debug)]
            pub struct Lists {
                pub odd: Vec<i32>,
            }
        }
        types! {
            struct Lists { even: Vec<i32>, #[serde(deserialize_with = "unsigned")] odd: Vec<i32> }
        }
        let lists = |odd| (twin::Lists { odd: vec![1] }, Lists { even: vec![1], odd });
        arrive_equal!((twin::Lists, Lists): lists(vec![]), lists(vec![1]));
    }

    fn renames_and_conversions() {
        types! {
            #[serde(rename_all(serialize = "camelCase"))]
            struct OneWay { user_name: Option<String>, #[serde(alias = "n")] count: u8 }

            #[serde(from = "String")]
            struct Email(String);

            #[serde(transparent)]
            struct Id { value: u64 }

            #[serde(tag = "kind")]
            enum Buffered { User { email: Email, id: Id } }
        }
        impl From<String> for Email {
            fn from(text: String) -> Self {
                Self(text)
            }
        }
        arrive_equal!(OneWay: OneWay { user_name: Some("name".into()), count: 1 });
        arrive_equal!(Buffered: Buffered::User { email: Email("a@b".into()), id: Id { value: 1 } });
    }

    fn borrowed_text_and_bytes() {
        #[derive(Serialize, Deserialize)]
        struct View<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            title: Option<&'a str>,
            text: &'a str,
            bytes: &'a [u8],
        }
        #[offload]
        fn join(view: View<'_>) -> Vec<u8> {
            [view.title.unwrap_or("").as_bytes(), view.text.as_bytes(), view.bytes].concat()
        }
        assert_eq!(join(View { title: Some("a"), text: "b", bytes: b"" }), b"ab");
        assert_eq!(join(View { title: Some("a"), text: "b", bytes: b"c\xff" }), b"abc\xff");
        assert_eq!(join(View { title: None, text: "b", bytes: b"c\xff" }), b"bc\xff");
    }

    fn what_serde_cannot_place_is_refused() {
        types! {
            struct Shifty(
                #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>,
                #[serde(default)] Option<u8>,
            );
            #[serde(tag = "kind")]
            enum Wide { Number { value: u128 } }
        }
        #[offload]
        fn take(_shifty: Option<Shifty>, _wide: Option<Wide>) {}

        let error = take_call(Some(Shifty(None, Some(1))), None).run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Encoding);
        assert!(error.to_string().contains("give the fields names"), "{error}");
        let error = take_call(None, Some(Wide::Number { value: 1 })).run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Encoding);
        take(Some(Shifty(Some(1), None)), None);
    }
}
