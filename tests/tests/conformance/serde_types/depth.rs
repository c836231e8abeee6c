//! Deep values arrive, or meet the limit. Neither side overflows a small stack.

use std::thread;

use offload::{Error, ErrorKind, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One level for each link.
#[derive(Serialize, Deserialize)]
enum List {
    End,
    Link(Box<List>),
}

impl List {
    fn new(links: usize) -> Self {
        (0..links).fold(Self::End, |rest, _| Self::Link(Box::new(rest)))
    }

    fn links(&self) -> usize {
        let (mut list, mut links) = (self, 0);
        while let Self::Link(rest) = list {
            (list, links) = (rest, links + 1);
        }
        links
    }
}

/// The derived drop would recurse.
impl Drop for List {
    fn drop(&mut self) {
        while let Self::Link(rest) = self {
            let Self::Link(further) = &mut **rest else { break };
            let further = std::mem::replace(&mut **further, Self::End);
            **rest = further;
        }
    }
}

#[offload]
fn count_links(list: &List) -> usize {
    list.links()
}

#[offload]
fn make_list(links: usize) -> List {
    List::new(links)
}

/// Runs `test` on the stack that `thread::spawn` gives.
fn on_small_stack(test: fn()) {
    thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[track_caller]
fn assert_limit(error: Option<Error>, text: &str) {
    let error = error.expect("the call fails");
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

tests! {
    fn the_limit_is_512_levels_each_way() {
        on_small_stack(|| {
            for links in [513, 100_000] {
                assert_limit(count_links_call(&List::new(links)).run().err(), "512");
                assert_limit(make_list_call(links).run().err(), "512");
                assert_eq!(count_links(&List::new(512)), 512);
                assert_eq!(make_list(512).links(), 512);
            }
        });
    }

    fn values_read_without_a_type_may_have_256_levels() {
        #[derive(Serialize, Deserialize, PartialEq, Debug)]
        #[serde(tag = "kind")]
        enum Chain {
            End { name: String },
            Link { name: Option<String>, weights: Option<Vec<f64>>, next: Box<Chain> },
        }
        fn chain(levels: usize) -> Chain {
            let link = |next, _| Chain::Link { name: None, weights: None, next: Box::new(next) };
            (1..levels).fold(Chain::End { name: "end".into() }, link)
        }
        fn json(levels: usize) -> Value {
            (0..levels).fold(Value::Null, |inner, _| Value::Array(vec![inner]))
        }
        #[offload]
        fn make_chain(levels: usize) -> Chain {
            chain(levels)
        }
        #[offload]
        fn echo(value: Value) -> Value {
            value
        }
        on_small_stack(|| {
            assert!(make_chain(256) == chain(256));
            assert_limit(make_chain_call(257).run().err(), "512");
            assert!(echo(json(256)) == json(256));
            assert_limit(echo_call(json(257)).run().err(), "512");
        });
    }

    fn a_type_with_large_frames_meets_the_limit_sooner() {
        #[derive(Serialize, Deserialize, Default)]
        struct Heavy {
            #[serde(skip)]
            _ballast: [[[u64; 32]; 32]; 2],
            next: Option<Box<Heavy>>,
        }
        #[offload]
        fn make_heavy(nodes: usize) -> Box<Heavy> {
            let link = |next, _| Box::new(Heavy { next: Some(next), ..Heavy::default() });
            (1..nodes).fold(Box::default(), link)
        }
        on_small_stack(|| {
            assert!(make_heavy(2).next.is_some());
            assert_limit(make_heavy_call(250).run().err(), "stack");
        });
    }
}
