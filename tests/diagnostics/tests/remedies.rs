//! What the compile errors tell the user to write does work.

use std::borrow::Cow;
use std::error::Error;

use async_trait::async_trait;
use offload::{is_sink, offload};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Counter(usize);

#[test]
fn offload_above_async_trait() {
    #[async_trait]
    trait Count {
        async fn add(&mut self, text: &str) -> bool;
    }

    #[offload]
    #[async_trait]
    impl Count for Counter {
        async fn add(&mut self, text: &str) -> bool {
            self.0 += text.len();
            is_sink()
        }
    }

    let mut counter = Counter(1);
    assert!(pollster::block_on((&mut counter as &mut dyn Count).add("two")));
    assert_eq!(counter.0, 4);
}

#[test]
fn a_trait_method_that_calls_an_offloaded_function() {
    #[derive(Serialize, Deserialize)]
    struct Probe;

    trait Side {
        fn side(&self) -> bool;
    }

    impl Side for Probe {
        fn side(&self) -> bool {
            #[offload]
            fn nested() -> bool {
                is_sink()
            }
            nested() && self.inherent()
        }
    }

    impl Probe
    where
        for<'a> &'a u8: Send,
    {
        #[offload]
        fn inherent(&self) -> bool {
            is_sink()
        }
    }

    assert!(Probe.side());
}

#[test]
fn a_foreign_error_in_a_box() {
    #[offload]
    fn parse(text: &str) -> Result<u32, Box<dyn Error + Send + Sync>> {
        Ok(text.parse()?)
    }

    assert!(parse("x").unwrap_err().to_string().contains("invalid digit"));
}

#[test]
#[allow(mismatched_lifetime_syntaxes)]
fn a_type_that_never_borrows() {
    #[derive(Serialize, Deserialize)]
    struct Label<'a>(Cow<'a, str>);

    #[offload]
    fn replace(label: &mut Label<'static>, text: &str) -> Label<'static> {
        std::mem::replace(label, Label(text.to_owned().into()))
    }

    #[offload]
    fn trim(text: &str) -> Cow<str> {
        text.trim().into()
    }

    let mut label = Label("old".into());
    assert_eq!(replace_call(&mut label, "new").run().unwrap().0, "old");
    assert_eq!((label.0, trim(" a ")), ("new".into(), "a".into()));
}

#[test]
fn a_boxed_iterator_as_an_opaque_one_with_owned_items() {
    #[offload]
    fn words(text: &str, is_reversed: bool) -> impl Iterator<Item = String> {
        let words = text.split(' ').map(str::to_owned);
        let boxed: Box<dyn Iterator<Item = _>> = if is_reversed {
            Box::new(Vec::from_iter(words).into_iter().rev())
        } else {
            Box::new(words)
        };
        boxed
    }

    assert!(words("a b", true).eq(["b", "a"]));
}

#[test]
fn a_resident_in_the_place_of_a_plain_mut() {
    #[offload]
    fn keep(values: Vec<u8>) -> offload::Resident<Vec<u8>> {
        offload::Resident::new(values)
    }

    #[offload]
    fn drain(values: &mut offload::Resident<Vec<u8>>) -> impl Iterator<Item = u8> {
        values.get_mut().drain(..)
    }

    let mut values = keep(vec![1, 2]);
    assert!(drain(&mut values).eq([1, 2]));
    assert_eq!(drain(&mut values).count(), 0);
}
