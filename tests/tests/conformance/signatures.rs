//! Every form of function and of parameter.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, OsStr, OsString};
use std::fmt::Display;
use std::ops::Add;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use offload::{Pod, is_sink, offload};
use offload_tests::{alone, tests};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Counter {
    name: String,
    count: u32,
}

fn counter(count: u32) -> Counter {
    Counter { name: format!("counter {count}"), count }
}

/// Passes `value` through, in a sink only, so that a body that ran in the source fails its test.
fn there<T>(value: T) -> T {
    assert!(is_sink());
    value
}

impl Counter {
    #[offload]
    fn new(count: u32) -> Self {
        there(counter(count))
    }

    #[offload]
    fn get(&self) -> u32 {
        there(self.count)
    }

    #[offload]
    fn bump(&mut self, by: u32) -> u32 {
        self.count += by;
        there(self.get())
    }

    #[offload]
    fn into_name(mut self) -> String {
        self.name.push('!');
        there(self.name)
    }

    #[offload]
    fn unbox(self: Box<Self>, other: &Self) -> u32 {
        there(self.count + other.count)
    }

    const STEP: u32 = 7;

    #[offload]
    fn step() -> u32 {
        there(Self::STEP)
    }

    /// Named like the free function that it calls.
    #[offload]
    #[expect(clippy::self_named_constructors)]
    fn counter(count: u32) -> Counter {
        there(counter(count + 1))
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Stack<T>(Vec<T>);

#[offload]
impl<T: Serialize + DeserializeOwned> Stack<T> {
    const LIMIT: usize = 3;

    fn push(&mut self, item: T) -> bool {
        self.0.push(item);
        there(self.0.len() == Self::LIMIT)
    }

    #[offload]
    fn pair<U: Serialize + DeserializeOwned>(first: T, second: U) -> (U, T) {
        there((second, first))
    }

    #[cfg(any())]
    fn absent(&self) -> Missing {}
}

trait Area {
    type Unit;

    fn area(&self) -> Self::Unit;
}

#[offload]
impl Area for Counter {
    type Unit = u64;

    fn area(&self) -> Self::Unit {
        there(u64::from(self.count).pow(2))
    }
}

#[offload]
impl Area for [f32] {
    type Unit = f32;

    fn area(&self) -> f32 {
        there(self.iter().product())
    }
}

impl Counter {
    /// The trait's method must not be mistaken for this one.
    fn area(&self) -> u64 {
        0
    }
}

#[offload]
impl Add<u32> for Counter {
    type Output = Self;

    fn add(self, more: u32) -> Self {
        there(counter(self.count + more))
    }
}

#[derive(Serialize, Deserialize)]
struct Words<'a>(&'a str);

#[offload]
impl<'a> Words<'a> {
    fn count(&self, word: &'a str) -> usize {
        there(self.0.split(' ').filter(|each| *each == word).count())
    }
}

tests! {
    fn numbers_cross_exactly() {
        type All = (u8, i16, u32, i64, u128, usize, isize, bool, char, u64, u32);

        #[offload]
        #[expect(clippy::too_many_arguments)]
        fn all(a: u8, b: i16, c: &u32, d: i64, e: u128, f: usize, g: isize, h: bool, i: char,
               j: f64, k: f32, (): ()) -> All {
            there((a, b, *c, d, e, f, g, h, i, j.to_bits(), k.to_bits()))
        }

        let nan = 0x7ff8_0000_0000_1234;
        let got = all(255, -2, &3, i64::MIN, u128::MAX, 6, -7, true, 'ß', f64::from_bits(nan), -0.0, ());
        assert_eq!(got, (255, -2, 3, i64::MIN, u128::MAX, 6, -7, true, 'ß', nan, 1 << 31));
    }

    fn methods_take_every_receiver() {
        let mut made = Counter::new(2);
        assert_eq!((made.get(), made.bump(3), made.count), (2, 5, 5));
        assert_eq!(made.bump_call(1).run().unwrap(), 6);
        assert_eq!(made.get_call().run().unwrap(), 6);
        assert_eq!(Box::new(counter(1)).unbox(&made), 7);
        assert_eq!(made.into_name(), "counter 2!");
        assert_eq!(Counter::step(), 7);
        assert_eq!(Counter::counter(1), counter(2));
        assert_eq!(Counter::counter_call(2).run().unwrap(), counter(3));
    }

    fn a_whole_generic_impl_block_is_offloaded() {
        let (mut numbers, mut words) = (Stack(vec![1u8, 2]), Stack(vec![]));
        assert!(numbers.push(3));
        assert!(!words.push_call("one".to_owned()).run().unwrap());
        assert_eq!((numbers.0, words.0), (vec![1, 2, 3], vec!["one".to_owned()]));
        assert_eq!(Stack::pair(1u8, 'b'), ('b', 1));
    }

    fn trait_impls_are_offloaded() {
        let shape: &dyn Area<Unit = u64> = &counter(9);
        assert_eq!((shape.area(), counter(9).area()), (81, 0));
        assert_eq!(counter(1) + 2, counter(3));
    }

    fn traits_may_provide_methods_and_be_for_unsized_types() {
        trait Side: Serialize + DeserializeOwned {
            #[offload]
            fn in_sink(&self) -> bool {
                is_sink()
            }
        }

        impl Side for u8 {}

        assert!(1u8.in_sink() && 1u8.in_sink_call().run().unwrap());
        assert_eq!([2.0f32, 3.0].area(), 6.0);
    }

    fn self_may_borrow_in_a_whole_block() {
        let text = String::from("to be or not to be");
        assert_eq!(Words(&text).count("be"), 2);
        assert_eq!(Words(&text).count_call("or").run().unwrap(), 1);
    }

    fn generic_functions_need_no_list_of_instances() {
        #[offload]
        fn largest<T>(largest: &[T]) -> Option<T>
        where
            T: Ord + Clone + Serialize + DeserializeOwned,
        {
            there(largest.iter().max().cloned())
        }

        #[offload]
        fn total<T: Pod + Add<Output = T>, const N: usize>(values: [T; N], start: &mut T) -> usize {
            *start = values.into_iter().fold(*start, T::add);
            there(N)
        }

        #[offload]
        fn size<T>() -> usize {
            there(size_of::<T>())
        }

        assert_eq!(largest(&[1, 9, 4]), Some(9));
        assert_eq!(largest_call(&['a', 'z']).run().unwrap(), Some('z'));
        assert_eq!(largest::<String>(&[]), None);
        let mut sum = 0.5;
        assert_eq!((total([1.0; 40], &mut sum), total([2.0; 3], &mut sum), sum), (40, 3, 46.5));
        assert_eq!((size::<u8>(), size_call::<[u32; 3]>().run().unwrap()), (1, 12));
    }

    fn instances_for_types_of_one_name_stay_apart() {
        #[offload]
        fn size<T>() -> usize {
            there(size_of::<T>())
        }

        // Between executables these have one key, and are refused instead of confused.
        let small = {
            struct Local(#[expect(dead_code)] u8);
            size_call::<Local>().run()
        };
        let large = {
            struct Local(#[expect(dead_code)] u64);
            size_call::<Local>().run()
        };
        match (small, large) {
            (Ok(small), Ok(large)) => assert_eq!((small, large), (1, 8)),
            (small, large) => assert!(small.is_err() && large.is_err() && !offload_tests::on_local()),
        }
    }

    fn impl_trait_parameters_work() {
        #[offload]
        fn show(
            first: impl Display + Serialize + DeserializeOwned,
            rest: &[impl Display + Serialize + DeserializeOwned],
            log: &mut (impl Extend<char> + Serialize + DeserializeOwned),
        ) -> String {
            log.extend(['x']);
            there(rest.iter().fold(first.to_string(), |text, item| format!("{text} {item}")))
        }

        let (mut text, mut list) = (String::new(), vec!['w']);
        assert_eq!(show(1, &['a', 'b'], &mut text), "1 a b");
        assert_eq!(show_call(true, &[2.5], &mut list).run().unwrap(), "true 2.5");
        assert_eq!((text, list), ("x".to_owned(), vec!['w', 'x']));
    }

    fn conversion_parameters_need_no_serde() {
        #[offload]
        fn join<P, T: Pod>(a: impl AsRef<Path>, b: P, c: impl Into<String>, d: impl AsRef<[T]>) -> String
        where
            P: AsRef<str>,
        {
            there(format!("{} {} {} {}", a.as_ref().display(), b.as_ref(), c.into(), d.as_ref().len()))
        }

        let shared: Rc<str> = "b".into();
        assert_eq!(join("a", &shared, 'c', [0u32; 5]), "a b c 5");
        assert_eq!(join_call(Path::new("x"), shared, "z", vec![0.0f32]).run().unwrap(), "x b z 1");
    }

    fn parameters_may_be_patterns() {
        #[offload]
        fn free((a, b): (u32, u32), Counter { count, .. }: &Counter, _: u8, mut c: u32, _d: u8,
                &e: &u32, [f, ..]: [u32; 2]) -> u32 {
            c += 1;
            there(a + b + count + c + e + f)
        }

        #[offload]
        fn generic<T: Pod>((a, b): (u32, u32), _: T, mut c: u32, _d: u8, whole @ [f, _]: [u32; 2]) -> u32 {
            c += 1;
            there(a + b + c + f + whole[1])
        }

        assert_eq!(free((1, 2), &counter(4), 0, 7, 0, &16, [32, 0]), 63);
        assert_eq!(free_call((1, 2), &counter(4), 0, 7, 0, &16, [32, 0]).run().unwrap(), 63);
        assert_eq!(generic((1, 2), 0u8, 3, 0, [8, 16]), 31);
    }

    fn raw_identifiers_unsafe_and_extern_work() {
        #[offload]
        fn r#match(r#type: u32) -> u32 {
            there(r#type + 1)
        }

        /// # Safety
        /// `index` is in range.
        #[offload]
        unsafe fn pick(values: &[u32], index: usize) -> u32 {
            // SAFETY: the caller's promise.
            there(unsafe { *values.get_unchecked(index) })
        }

        #[offload]
        extern "C" fn twice(n: u32) -> u32 {
            there(2 * n)
        }

        assert_eq!((r#match(1), match_call(2).run().unwrap(), twice(4)), (2, 3, 8));
        // SAFETY: both indices are in range.
        let picked = unsafe { (pick(&[5, 6], 1), pick_call(&[5, 6], 0).run().unwrap()) };
        assert_eq!(picked, (6, 5));
    }

    fn cfg_removes_parameters() {
        #[offload]
        fn sum(#[cfg(any())] absent: &mut Missing, #[cfg(test)] a: u32, b: &mut u32) -> u32 {
            #![allow(clippy::let_and_return)]
            *b += a;
            let total = there(*b);
            total
        }

        assert_eq!((sum(1, &mut 2), sum_call(3, &mut 4).run().unwrap()), (3, 7));
    }

    fn macro_rules_may_make_functions() {
        macro_rules! make {
            ($($visibility:vis $name:ident($argument:ident: $ty:ty) -> $result:ty $body:block)*) => {$(
                #[offload]
                $visibility fn $name($argument: $ty, extra: u32) -> ($result, u32) {
                    there(($body, extra))
                }
            )*};
        }
        macro_rules! whole_body {
            ($name:ident $body:block) => {
                #[offload]
                fn $name() -> bool $body
            };
        }
        make! {
            pub(crate) length(extra: &[u8]) -> usize { extra.len() }
            clear(values: &mut Vec<u8>) -> () { values.clear() }
        }
        whole_body!(side { is_sink() });

        let mut values = vec![1, 2];
        assert_eq!((length(&values, 5), clear(&mut values, 6)), ((2, 5), ((), 6)));
        assert!(values.is_empty() && side());
    }

    fn functions_of_one_name_stay_apart() {
        let first = {
            #[offload]
            fn which() -> u32 { there(1) }
            (which(), which_call().run().unwrap())
        };
        let second = {
            #[offload]
            fn which() -> u32 { there(2) }
            (which(), which_call().run().unwrap())
        };
        assert_eq!((first, second), ((1, 1), (2, 2)));
    }

    fn a_body_keeps_its_items_to_itself_and_exists_once() {
        #[offload]
        fn next(step: Counter) -> u32 {
            static CALLS: AtomicU32 = AtomicU32::new(0);
            struct Counter(u32);
            impl Counter {
                fn new(count: u32) -> Self {
                    Self(count)
                }
            }
            CALLS.fetch_add(Counter::new(step.count).0, Relaxed)
        }

        #[offload]
        fn nested() -> u32 {
            next(counter(1))
        }

        alone(|| {
            assert_eq!((next(counter(1)), next_call(counter(1)).run().unwrap(), nested()), (0, 1, 2));
        });
    }

    fn recursion_stays_in_the_sink() {
        #[offload]
        fn fibonacci(n: u32) -> u64 {
            if n < 2 { there(n.into()) } else { fibonacci(n - 1) + fibonacci(n - 2) }
        }

        assert_eq!(fibonacci(20), 6765);
    }

    fn arguments_may_borrow() {
        #[derive(Serialize, Deserialize)]
        struct Label<'a> {
            text: &'a str,
        }

        #[offload]
        fn join<'a>(a: Option<&'a str>, b: &[&'a str], c: Cow<'_, str>, d: Label<'_>,
                    e: &HashMap<&str, u8>, f: &CStr) -> String {
            there(format!("{a:?} {b:?} {c} {} {e:?} {f:?}", d.text))
        }

        let (text, map) = (String::from("d"), HashMap::from([("e", 1)]));
        let joined = join(Some("a"), &["b", ""], "c".into(), Label { text: &text }, &map, c"f");
        assert_eq!(joined, r#"Some("a") ["b", ""] c d {"e": 1} "f""#);
    }

    fn references_may_be_in_options_and_lists() {
        #[offload]
        fn counts(a: Option<&Counter>, b: Vec<&Counter>, c: &[&Counter], d: [&Counter; 2],
                  e: &Option<&u32>, f: Option<&[String]>) -> Vec<u32> {
            let counters = a.into_iter().chain(b).chain(c.iter().copied()).chain(d);
            let lengths = f.map(|f| f.len() as u32);
            there(counters.map(|counter| counter.count).chain(e.copied()).chain(lengths).collect())
        }

        let [a, b, c] = [1, 2, 3].map(counter);
        let all = counts(Some(&a), vec![&b, &c], &[&a], [&c, &b], &Some(&8), Some(&[]));
        assert_eq!(all, [1, 2, 3, 1, 3, 2, 8, 0]);
        assert_eq!(counts_call(None, vec![], &[], [&a, &a], &None, None).run().unwrap(), [1, 1]);
    }

    fn paths_need_not_be_utf8() {
        #[offload]
        fn join(a: &Path, b: &OsStr, c: Option<&Path>, d: OsString, e: &mut PathBuf) -> PathBuf {
            e.push(b);
            there(a.join(b).join(c.unwrap()).join(d))
        }

        let odd = OsStr::from_bytes(b"\xff");
        let mut changed = PathBuf::from("e");
        let joined = join(odd.as_ref(), odd, Some(odd.as_ref()), odd.into(), &mut changed);
        assert_eq!(joined.as_os_str().as_bytes(), b"\xff/\xff/\xff/\xff");
        assert_eq!(changed.as_os_str().as_bytes(), b"e/\xff");
    }

    fn mutable_arguments_are_written_back() {
        #[offload]
        fn change(a: &mut u64, b: &mut String, c: &mut [String], d: &mut BTreeMap<u8, bool>,
                  e: &mut [bool; 40], f: &mut Option<Counter>) {
            *a += 1;
            b.push('b');
            c.reverse();
            d.insert(1, true);
            e[39] = true;
            *f = there(None);
        }

        let (mut a, mut b, mut c) = (1, "a".to_owned(), ["x".to_owned(), "y".to_owned()]);
        let (mut d, mut e, mut f) = (BTreeMap::new(), [false; 40], Some(counter(1)));
        change(&mut a, &mut b, &mut c, &mut d, &mut e, &mut f);
        assert_eq!((a, &*b, c.concat(), d[&1], e[38], e[39], f), (2, "ab", "yx".into(), true, false, true, None));
    }

    fn a_stub_does_not_need_send() {
        #[derive(Serialize, Deserialize)]
        struct Local(u32, std::marker::PhantomData<Rc<()>>);

        #[offload]
        fn renew(local: &mut Local) -> Local {
            local.0 += 1;
            there(Local(10, local.1))
        }

        let mut local = Local(1, Default::default());
        assert_eq!((renew(&mut local).0, local.0), (10, 2));
    }
}
