//! Sinks whose byte order or pointer width may differ from the source's.

use offload::{ErrorKind, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};

#[offload]
fn sink_layout() -> (bool, u32) {
    (cfg!(target_endian = "big"), usize::BITS)
}

/// Whether the sink lays out numbers as this process does.
pub fn same_layout() -> bool {
    sink_layout() == (cfg!(target_endian = "big"), usize::BITS)
}

tests! {
    fn every_primitive_keeps_its_value() {
        macro_rules! check {
            ($($name:ident: $ty:ty),*) => {$({
                // The sink computes, so a conversion that is wrong both ways cannot cancel out.
                #[offload]
                fn $name(one: $ty, from: &[$ty], to: &mut [$ty], grown: &mut Vec<$ty>) -> Vec<$ty> {
                    to.iter_mut().zip(from).for_each(|(to, from)| *to += from + one);
                    grown.push(grown[0] + one);
                    from.iter().map(|from| from + from).collect()
                }

                for len in [3, 5000] {
                    let numbers = |f: fn(usize) -> usize| -> Vec<$ty> {
                        (0..len).map(|index| f(index % 50) as $ty).collect()
                    };
                    let (from, mut to, mut grown) = (numbers(|n| n), numbers(|_| 7), numbers(|_| 9));
                    assert_eq!($name(1 as $ty, &from, &mut to, &mut grown), numbers(|n| 2 * n));
                    assert_eq!(to, numbers(|n| n + 8));
                    assert_eq!(grown, [numbers(|_| 9), vec![10 as $ty]].concat());
                }
            })*};
        }
        check!(a: u8, b: i8, c: u16, d: i16, e: u32, f: i32, g: u64, h: i64, i: u128, j: i128);
        check!(k: usize, l: isize, m: f32, n: f64);
    }

    fn negative_words_keep_their_sign() {
        #[offload]
        fn decrement(one: isize, many: [isize; 3]) -> [isize; 3] {
            many.map(|value| value + one)
        }

        assert_eq!(decrement(-1, [0, -2_147_483_647, 5]), [-1, -2_147_483_648, 4]);
    }

    fn a_word_that_does_not_fit_is_refused() {
        #[offload]
        fn alone(word: usize) -> u64 {
            word as u64
        }

        #[offload]
        fn in_slice(words: &[usize]) -> u64 {
            words[0] as u64
        }

        #[offload]
        fn largest() -> Vec<usize> {
            vec![usize::MAX]
        }

        let (_, sink_bits) = sink_layout();
        for outcome in [alone_call(usize::MAX).run(), in_slice_call(&[usize::MAX]).run()] {
            let expected =
                if sink_bits < usize::BITS { Err(ErrorKind::Encoding) } else { Ok(usize::MAX as u64) };
            assert_eq!(outcome.map_err(|error| error.kind()), expected);
        }
        let expected =
            if sink_bits > usize::BITS { Err(ErrorKind::Encoding) } else { Ok(u64::MAX >> (64 - sink_bits)) };
        let outcome = largest_call().run().map(|words| words[0] as u64);
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
    }

    fn other_pods_cross_only_between_equal_layouts() {
        #[offload]
        fn sum(pairs: &[[u32; 2]]) -> u32 {
            pairs.as_flattened().iter().sum()
        }

        #[offload]
        fn make() -> Vec<[u32; 2]> {
            vec![[1, 2]]
        }

        let (sent, made) = (sum_call(&[[1, 2]]).run(), make_call().run());
        if same_layout() {
            assert_eq!((sent.unwrap(), made.unwrap()), (3, vec![[1, 2]]));
        } else {
            for error in [sent.unwrap_err(), made.unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::Encoding);
                assert!(error.to_string().contains("`[u32; 2]`"), "{error}");
            }
        }
    }

    fn serde_values_cross_between_any_layouts() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Sample(u32, f64, usize, Vec<i16>);

        #[offload]
        fn double(Sample(a, b, c, d): Sample) -> Sample {
            Sample(2 * a, 2.0 * b, 2 * c, d.iter().map(|d| 2 * d).collect())
        }

        assert_eq!(double(Sample(300, 1.5, 70_000, vec![-300])), Sample(600, 3.0, 140_000, vec![-600]));
    }
}
