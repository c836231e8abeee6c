//! Seeded random trees that mix every attribute.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV6};

use offload::offload;
use offload_tests::{on_local, tests};
use serde::{Deserialize, Serialize};

macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize, Clone, PartialEq, Debug)]
        $item
    )*};
}

types! {
    enum Node {
        Unit,
        Numbers(i64, u16, f32),
        Text { text: String, letter: char, bytes: Vec<u8> },
        Address(SocketAddr),
        Maybe(Option<Option<Box<Node>>>),
        List(Vec<Node>),
        Map(BTreeMap<(i8, bool), Node>),
        Sparse(Box<Sparse>),
        Flat(Box<Flat>),
        Internal(Box<Internal>),
        Adjacent(Box<Adjacent>),
        Untagged(Box<Untagged>),
        Labelled(Box<Labelled>),
        #[serde(skip)]
        _Skipped,
        AfterSkipped(u8),
    }

    struct Sparse {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        before: Vec<Node>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        after: Vec<Node>,
    }

    struct Flat {
        #[serde(flatten)]
        sparse: Sparse,
        #[serde(flatten)]
        rest: BTreeMap<String, Node>,
    }

    #[serde(tag = "kind")]
    enum Internal { Unit, Newtype(Sparse), Struct { node: Node } }

    #[serde(tag = "kind", content = "content")]
    enum Adjacent { Unit, Newtype(Node), Tuple(Node, i8), Struct { node: Node } }

    #[serde(untagged)]
    enum Untagged { Number(i32), Pair(bool, Node), Struct { node: Node } }

    #[serde(tag = "type")]
    struct Labelled {
        #[serde(skip_deserializing)]
        unread: u8,
        node: Node,
        #[serde(default, skip_serializing)]
        unwritten: u8,
    }
}

/// The kinds of node up to `Map`, which need no tags.
const PLAIN_KINDS: u8 = 7;
const ALL_KINDS: u8 = 14;

struct Grower {
    random: fastrand::Rng,
    kinds: u8,
}

impl Grower {
    fn node(&mut self, depth: u8) -> Node {
        let below = depth.saturating_sub(1);
        let bits = self.random.u64(..) >> self.random.u8(..64);
        let form = self.random.u8(..);
        match self.random.u8(..if depth == 0 { 4 } else { self.kinds }) {
            0 => Node::Unit,
            1 => Node::Numbers((bits as i64).wrapping_neg(), bits as u16, self.random.f32()),
            2 => Node::Text {
                text: self.some(|g| g.random.char(..)).into_iter().collect(),
                letter: self.random.char(..),
                bytes: self.some(|g| g.random.u8(..)),
            },
            3 => {
                let ip = self.random.u128(..).into();
                Node::Address(SocketAddrV6::new(ip, form.into(), 0, bits as u32).into())
            }
            4 => Node::Maybe((form > 60).then(|| (form > 120).then(|| self.node(below).into()))),
            5 => Node::List(self.some(|g| g.node(below))),
            6 => {
                let pairs = self.some(|g| ((g.random.i8(..), g.random.bool()), g.node(below)));
                Node::Map(pairs.into_iter().collect())
            }
            7 => Node::Sparse(self.sparse(below).into()),
            8 => {
                let pairs = self.some(|g| (g.random.u8(..).to_string(), g.node(below)));
                let rest = pairs.into_iter().collect();
                Node::Flat(Flat { sparse: self.sparse(below), rest }.into())
            }
            9 => Node::Internal(Box::new(match form % 3 {
                0 => Internal::Unit,
                1 => Internal::Newtype(self.sparse(below)),
                _ => Internal::Struct { node: self.node(below) },
            })),
            10 => Node::Adjacent(Box::new(match form % 4 {
                0 => Adjacent::Unit,
                1 => Adjacent::Newtype(self.node(below)),
                2 => Adjacent::Tuple(self.node(below), bits as i8),
                _ => Adjacent::Struct { node: self.node(below) },
            })),
            11 => Node::Untagged(Box::new(match form % 3 {
                0 => Untagged::Number(bits as i32),
                1 => Untagged::Pair(self.random.bool(), self.node(below)),
                _ => Untagged::Struct { node: self.node(below) },
            })),
            12 => {
                Node::Labelled(Labelled { unread: 0, node: self.node(below), unwritten: 0 }.into())
            }
            _ => Node::AfterSkipped(form),
        }
    }

    fn sparse(&mut self, depth: u8) -> Sparse {
        Sparse { before: self.some(|g| g.node(depth)), after: self.some(|g| g.node(depth)) }
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.random.u8(..4)).map(|_| make(self)).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Parcel<const KINDS: u8>(Node);

/// A type that has once needed tags keeps them. So each run has a type of its own, is proven on
/// plain trees, and then meets other kinds of node, up to the one that it is named after.
macro_rules! runs {
    ($($kinds:literal)*) => {$({
        #[offload]
        fn echo(parcel: Parcel<$kinds>) -> Parcel<$kinds> {
            parcel
        }
        run($kinds, |node| echo(Parcel(node)).0);
    })*};
}

fn run(kinds: u8, echo: fn(Node) -> Node) {
    assert!((PLAIN_KINDS..=ALL_KINDS).contains(&kinds));
    let trees = if on_local() { 600 } else { 60 };
    for tree in 0..trees {
        let seed = u64::from(kinds) << 32 | tree;
        let kinds = if tree < trees / 4 { PLAIN_KINDS } else { kinds };
        let node = Grower { random: fastrand::Rng::with_seed(seed), kinds }.node(tree as u8 % 6);
        assert_eq!(echo(node.clone()), node, "seed {seed}");
    }
}

tests! {
    fn random_trees_arrive_equal() {
        runs!(7 8 11 14);
    }
}
