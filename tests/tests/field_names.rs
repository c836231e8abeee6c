//! Fields whose names look alike, under each pair of serde's attributes, against `serde_json`.
//!
//! The codec is the same on every engine, so these many types stay out of the conformance suite.
#![allow(non_snake_case, reason = "the names must differ only in case")]

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

use offload::{ErrorKind, Result, Shared, offload};
use offload_tests::tests;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

type Field = Option<u8>;

/// A default that differs from its neighbour's, so that even a misplaced `None` shows.
fn nine() -> Field {
    Some(9)
}

/// A struct of two look-alike fields, and a third that only `rename_all` touches.
trait Subject: Serialize + DeserializeOwned {
    fn new(fields: [Field; 3]) -> Self;
    fn fields(&self) -> [Field; 3];
}

/// What the sink got, which does not depend on a second crossing.
#[offload]
fn seen<T: Subject>(values: Vec<T>) -> Vec<[Field; 3]> {
    values.iter().map(T::fields).collect()
}

/// What `serde_json` makes of some values, if anything, and what a call does.
type Outcomes = (Option<Vec<[Field; 3]>>, Result<Vec<[Field; 3]>>);
type Cross = fn(&[[Field; 3]]) -> Outcomes;

fn cross<T: Subject>(sent: &[[Field; 3]]) -> Outcomes {
    let values: Vec<_> = sent.iter().copied().map(T::new).collect();
    let by_json = serde_json::from_str::<Vec<T>>(&serde_json::to_string(&values).unwrap());
    (by_json.ok().map(|values| values.iter().map(T::fields).collect()), seen_call(values).run())
}

/// One type for each attribute of the left field with each attribute of the right.
macro_rules! subjects {
    ($container:tt, $left:ident: [$($on_left:tt)*], $right:ident: $on_right:tt) => {
        [$(subjects!(@row $container, $left $on_left, $right $on_right)),*].concat()
    };
    (@row $container:tt, $left:ident $on_left:tt, $right:ident [$($on_right:tt)*]) => {
        [$({
            #[derive(Serialize, Deserialize)]
            #[serde $container]
            struct Pair {
                #[serde $on_left]
                $left: Field,
                #[serde $on_right]
                $right: Field,
                page_count: Field,
            }
            impl Subject for Pair {
                fn new([$left, $right, page_count]: [Field; 3]) -> Self {
                    Self { $left, $right, page_count }
                }
                fn fields(&self) -> [Field; 3] {
                    [self.$left, self.$right, self.page_count]
                }
            }
            (stringify!($container $on_left $left, $on_right $right), cross::<Pair> as Cross)
        }),*]
    };
}

fn subjects() -> Vec<(&'static str, Cross)> {
    let underscored = subjects!((),
        _id: [() (skip_deserializing) (skip_serializing_if = "Option::is_none")
            (rename(serialize = "ID")) (skip_deserializing, rename = "I-d")],
        id: [() (skip) (skip_serializing, default = "nine") (alias = "Id")
            (skip_serializing_if = "Option::is_none", default = "nine")]
    );
    let renamed = subjects!((rename_all(serialize = "camelCase")),
        user_name: [(skip_deserializing) (rename = "USER_NAME") (default = "nine")],
        username: [(skip_serializing, default = "nine") (rename(deserialize = "user-name"))
            (skip_serializing_if = "Option::is_none")]
    );
    [underscored, renamed].concat()
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Document {
    #[serde(skip_deserializing)]
    _id: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Field,
}

#[offload]
fn echo<T: Serialize + DeserializeOwned>(value: T) -> T {
    value
}

#[track_caller]
fn assert_arrives<T: Serialize + DeserializeOwned + PartialEq + Debug>(make: impl Fn() -> T) {
    for _ in 0..2 {
        assert_eq!(echo(make()), make());
    }
}

tests! {
    fn random_values_agree_with_json_or_are_refused() {
        let (mut arrived, mut sent_in_all) = (0, 0);
        for (seed, (subject, cross)) in (0..).zip(subjects()) {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..40 {
                let count = random.usize(1..4);
                // Each field has numbers of its own, and some values that are defaults.
                let mut field = |base| [None, nine(), Some(base + random.u8(..10))][random.usize(..3)];
                let sent: Vec<_> = (0..count).map(|_| [10, 20, 30].map(&mut field)).collect();
                let (by_json, outcome) = cross(&sent);
                let case = format!("{subject}: sent {sent:?}, JSON {by_json:?}, got {outcome:?}");
                sent_in_all += 1;
                let got = match outcome {
                    Ok(got) => got,
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Encoding, "{case}");
                        continue;
                    }
                };
                arrived += 1;
                assert_eq!(got.len(), sent.len(), "{case}");
                let by_json = by_json.unwrap_or_else(|| panic!("{case}"));
                // Where JSON loses a field that is renamed one way, it may arrive all the same.
                for (at, got) in got.as_flattened().iter().enumerate() {
                    assert!([&by_json, &sent].iter().any(|all| all.as_flattened()[at] == *got), "{case}");
                }
            }
        }
        assert!(arrived * 10 > sent_in_all * 9, "only {arrived} of {sent_in_all} arrived");
    }

    fn a_field_that_is_not_read_does_not_land_in_its_neighbour() {
        for id in [None, Some(1), None] {
            assert_eq!(echo(Document { _id: Some(7), id }), Document { _id: None, id });
        }
    }

    fn nor_does_it_in_a_shared_value() {
        #[offload]
        fn id_of(document: &Shared<Document>) -> Field {
            document.id
        }
        let shared = Shared::new(Document { _id: Some(7), id: None });
        match shared.and_then(|shared| id_of_call(&shared).run()) {
            Ok(id) => assert_eq!(id, None),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Encoding),
        }
    }

    fn fields_that_are_renamed_one_way_arrive() {
        fn one_two() -> Vec<u8> {
            vec![1, 2]
        }
        #[derive(Serialize, Deserialize, PartialEq, Debug)]
        #[serde(rename_all(serialize = "camelCase"))]
        struct Account {
            is_required: bool,
            #[serde(default = "one_two")]
            in_order: Vec<u8>,
            in_no_order: Option<HashSet<u8>>,
            sub_accounts: HashMap<u8, Account>,
        }
        let leaf = |n| Account {
            is_required: false,
            in_order: vec![2, 1],
            in_no_order: (n > 3).then(|| (0..n).collect()),
            sub_accounts: HashMap::new(),
        };
        assert_arrives(|| leaf(0));
        assert_arrives(|| Account { sub_accounts: (0..9).map(|n| (n, leaf(n))).collect(), ..leaf(9) });
    }

    fn a_tuple_with_a_field_skipped_each_way_moves_up_as_in_json() {
        #[derive(Serialize, Deserialize, PartialEq, Debug)]
        struct Crossed(#[serde(skip_serializing)] u8, #[serde(skip_deserializing)] u8);
        #[offload]
        fn fields(crossed: Crossed) -> (u8, u8) {
            (crossed.0, crossed.1)
        }
        let text = serde_json::to_string(&Crossed(1, 2)).unwrap();
        assert_eq!(serde_json::from_str::<Crossed>(&text).unwrap(), Crossed(2, 0));
        assert_eq!(fields(Crossed(1, 2)), (2, 0));
    }
}
