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
