//! `Pod` data, which crosses as raw bytes.

use std::collections::VecDeque;

use bytemuck::Zeroable;
use offload::{Buffer, ErrorKind, Pod, offload};
use offload_tests::{on_local, tests};

use crate::layouts::same_layout;

/// Zero, and each size at which the runtime changes its way, give or take one.
fn sizes() -> impl Iterator<Item = usize> {
    let thresholds = [1, 56, 4096, 32_768, 65_536, 1 << 20];
    // An array's header and the other arguments shift the size of misc data.
    thresholds.into_iter().flat_map(|size| size - 1..=size + 1).chain(2..72).chain(4080..4095)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[offload]
fn echo<T: Pod>(values: &[T]) -> Vec<T> {
    assert!(values.as_ptr().is_aligned());
    values.to_vec()
}

#[offload]
fn reverse<T: Pod>(values: &mut [T]) {
    assert!(values.as_ptr().is_aligned());
    values.reverse();
}

#[offload]
fn resize(values: &mut Vec<u32>, len: usize, fill: u32) {
    values.resize(len, fill);
    values.iter_mut().for_each(|value| *value += 1);
}

macro_rules! pod {
    ($(#[$layout:meta])* $name:ident($field:ty)) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        $(#[$layout])*
        struct $name($field);

        // SAFETY: its one field is a `Pod` that fills it.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}
    };
}

pod!(
    #[repr(C)]
    Point([f32; 3])
);
pod!(
    #[repr(C, align(256))]
    Page([u64; 32])
);

tests! {
    fn every_size_arrives_and_comes_back() {
        for len in sizes() {
            let sent = pattern(len);
            assert!(echo(&sent) == sent, "{len} bytes");
            let mut changed = sent.clone();
            reverse(&mut changed);
            assert!(changed.iter().eq(sent.iter().rev()), "{len} bytes");
        }
    }

    fn queued_calls_of_middling_sizes_keep_their_own_bytes() {
        #[offload]
        fn stretch(bytes: &[u8], len: usize, buffers: &[&Buffer<u8>]) -> Vec<u8> {
            let first = buffers.iter().map(|buffer| buffer.map()[0]);
            first.chain(bytes.iter().copied()).cycle().take(len).collect()
        }

        let buffers = [1, 2, 3, 4].map(|byte| Buffer::from_slice(&[byte]).unwrap());
        let (mut random, mut in_flight) = (fastrand::Rng::with_seed(1), VecDeque::new());
        for _ in 0..400 {
            let [sent, returned] = [(); 2].map(|()| random.choice([1, 40, 70, 900, 4000, 5000]).unwrap());
            let bytes = Vec::from_iter((0..sent).map(|_| random.u8(..)));
            let named = Vec::from_iter(&buffers[..random.usize(..=4)]);
            let right = (1..=named.len() as u8).chain(bytes.clone()).cycle().take(returned);
            in_flight.push_back((stretch_call(&bytes, returned, &named).spawn(), Vec::from_iter(right)));
            for (call, right) in in_flight.drain(..in_flight.len().saturating_sub(random.usize(..4))) {
                assert!(call.wait().unwrap() == right);
            }
        }
    }

    fn elements_are_aligned_after_any_other_argument() {
        #[offload]
        fn sum(_before: &str, a: &[u128], b: &mut [u64]) -> u128 {
            assert!(a.as_ptr().is_aligned() && b.as_ptr().is_aligned());
            b[0] += 1;
            a.iter().sum()
        }

        let mut counter = [0];
        for shift in 0..17 {
            assert_eq!(sum(&"x".repeat(shift), &[1 << 100, 2], &mut counter), (1 << 100) + 2);
        }
        assert_eq!(counter, [17]);
    }

    fn several_arrays_keep_their_order() {
        #[offload]
        fn mix(a: &mut [u16], b: &[u16], c: &mut Vec<u16>, d: Vec<u16>, e: &mut [u16]) -> Vec<u16> {
            a.fill(b[0]);
            c.extend(&d);
            e.fill(d[0]);
            vec![9; b.len()]
        }

        // Every mixture of small and large.
        for large in 0..32 {
            let len = |bit: u32| if large >> bit & 1 == 1 { 5000 } else { 5 };
            let [mut a, b, mut c, d, mut e] = [0, 1, 2, 3, 4].map(|bit| vec![bit as u16; len(bit)]);
            assert_eq!(mix(&mut a, &b, &mut c, d.clone(), &mut e), vec![9; len(1)]);
            assert_eq!((a, e), (vec![1; len(0)], vec![3; len(4)]));
            assert_eq!(c, [vec![2; len(2)], d].concat());
        }
    }

    fn a_mutable_vector_may_change_its_length() {
        for before in [0, 3, 5000] {
            for after in [0, 3, 4, 5000, 6000] {
                let mut values = vec![1; before];
                resize(&mut values, after, 7);
                let expected = (0..after).map(|index| if index < before { 2 } else { 8 });
                assert!(values.into_iter().eq(expected), "{before} to {after}");
            }
        }
    }

    fn arrays_vectors_and_boxes_work_in_every_position() {
        #[offload]
        fn arrays(a: [u32; 3], b: &[u32; 5000], c: &mut [u32; 5000]) -> [u32; 2000] {
            c[4999] = a[2] + b[4999];
            [a[0]; 2000]
        }

        #[offload]
        #[expect(clippy::ptr_arg, clippy::boxed_local)]
        fn owners(a: &Vec<f32>, b: Box<[f32]>, c: &mut Box<[f32]>, d: Box<[f32; 2]>) -> Box<[f32]> {
            *c = [a[0], d[1]].into();
            b
        }

        #[offload]
        fn fallible(len: usize) -> Result<Vec<u8>, String> {
            if len == 0 { Err("empty".into()) } else { Ok(pattern(len)) }
        }

        let mut c = [0; 5000];
        assert_eq!((arrays([1, 2, 3], &[4; 5000], &mut c), c[4998], c[4999]), ([1; 2000], 0, 7));
        let mut c = Box::default();
        assert_eq!(*owners(&vec![1.0], [2.0; 3000].into(), &mut c, [3.0, 4.0].into()), [2.0; 3000]);
        assert_eq!(*c, [1.0, 4.0]);
        assert_eq!((fallible(0), fallible(9000)), (Err("empty".into()), Ok(pattern(9000))));
    }

    fn aliases_work() {
        type Real = f64;
        type Column = Vec<Real>;
        type Row = [Real];
        type View<'a> = &'a [Real];

        #[offload]
        fn concatenate(_shift: u8, a: Column, b: &Row, c: View<'_>) -> Column {
            [&a, b, c].concat()
        }

        for len in [1, 2000] {
            let [a, b, c] = [1.0, 2.0, 3.0].map(|value| vec![value; len]);
            assert_eq!(concatenate(0, a.clone(), &b, &c), [a, b, c].concat());
        }
    }

    fn slices_may_be_in_options_and_lists() {
        #[offload]
        fn sums(first: Option<&[u32]>, rest: &[&[u32]]) -> Vec<u32> {
            first.iter().chain(rest).map(|row| row.iter().sum()).collect()
        }

        let rows: Vec<_> = (0..200).map(|value| vec![value; 1100]).collect();
        let views: Vec<&[u32]> = rows.iter().map(Vec::as_slice).collect();
        assert!(sums(None, &views).into_iter().eq((0..200).map(|value| value * 1100)));
        assert_eq!(sums(Some(&[1, 2]), &[&[]]), [3, 0]);
    }

    fn a_pod_needs_no_serde() {
        #[offload]
        fn swap(a: Point, b: &Point, c: &mut Point) -> Point {
            *c = a;
            *b
        }

        let [a, b, mut c] = [1.0, 2.0, 3.0].map(|value| Point([value; 3]));
        if same_layout() {
            assert_eq!((swap(a, &b, &mut c), c), (b, a));
            assert_eq!(echo(&[a, b].repeat(500)), [a, b].repeat(500));
        } else {
            assert_eq!(swap_call(a, &b, &mut c).run().unwrap_err().kind(), ErrorKind::Encoding);
        }
    }

    fn elements_may_be_over_aligned() {
        for len in [0, 1, 100] {
            let sent: Vec<_> = (0..len).map(|index| Page([index; 32])).collect();
            let mut changed = sent.clone();
            if same_layout() {
                reverse(&mut changed);
                assert!(echo(&sent) == sent && changed.iter().eq(sent.iter().rev()));
            } else {
                assert_eq!(reverse_call(&mut changed).run().unwrap_err().kind(), ErrorKind::Encoding);
            }
        }
    }

    fn elements_may_have_no_size() {
        #[offload]
        fn lengths(a: &[()], b: &mut [()], c: &mut Vec<[u32; 0]>) -> (usize, usize) {
            c.push([]);
            (a.len(), b.len())
        }

        let mut grown = vec![[]; 2];
        assert_eq!((lengths(&[(); 1 << 30], &mut [(); 3], &mut grown), grown.len()), ((1 << 30, 3), 3));
        assert_eq!(echo(&[(); 5]).len(), 5);
    }

    fn floats_keep_their_bits() {
        let bits = [0x7fc0_1234, 0xff80_0001, 0x8000_0000, 1];
        let echoed: Vec<_> = echo(&bits.map(f32::from_bits)).into_iter().map(f32::to_bits).collect();
        assert_eq!(echoed, bits);
    }

    #[cfg(target_pointer_width = "64")]
    #[ignore = "slow, and needs 5 GiB of memory"]
    fn a_slice_may_exceed_four_gibibytes() {
        #[offload]
        fn ends(bytes: &[u8]) -> (u64, u8, u8) {
            (bytes.len() as u64, bytes[0], bytes[bytes.len() - 1])
        }

        // Other engines get a size that only passes the links' own chunks.
        let len = if on_local() { (4 << 30) + 1 } else { (64 << 20) + 1 };
        let mut bytes = vec![0; len];
        (bytes[0], bytes[len - 1]) = (1, 2);
        assert_eq!(ends(&bytes), (len as u64, 1, 2));
    }
}
