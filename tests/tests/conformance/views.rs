//! ndarray's arrays and views.

use ndarray::{
    Array, Array1, Array2, Array3, ArrayD, ArrayRef, ArrayRef2, ArrayView, ArrayView1, ArrayView2,
    ArrayViewMut, ArrayViewMut1, ArrayViewMut2, Axis, Dimension, IxDyn, ShapeBuilder, arr0, s,
};
use offload::{ErrorKind, Pod, offload};
use offload_tests::tests;

use crate::support::fails;

/// Small enough for misc data, and large enough for a part.
const SIDES: [usize; 2] = [5, 120];

fn grid(side: usize, is_column_major: bool) -> Array2<i32> {
    Array::from_shape_fn((side, side + 1).set_f(is_column_major), |(row, column)| {
        (row * 1000 + column) as i32
    })
}

fn grids() -> impl Iterator<Item = Array2<i32>> {
    SIDES.into_iter().flat_map(|side| [grid(side, false), grid(side, true)])
}

#[offload]
fn copy_of<T: Pod, D: Dimension>(view: ArrayView<'_, T, D>) -> Array<T, D> {
    view.to_owned()
}

#[offload]
fn copies(view: &ArrayView2<i32>, by_ref: &ArrayRef2<i32>) -> Array3<i32> {
    ndarray::stack![Axis(0), *view, by_ref.view()]
}

#[offload]
fn negate(mut view: ArrayViewMut2<i32>) -> Vec<i64> {
    view.mapv_inplace(|value| -value);
    view.strides().iter().map(|&stride| stride as i64).collect()
}

#[offload]
fn add_rows(by_ref: &mut ArrayRef2<i32>, view: &mut ArrayViewMut2<'_, i32>) {
    for mut array in [by_ref.view_mut(), view.view_mut()] {
        array.indexed_iter_mut().for_each(|((row, _), value)| *value += row as i32);
    }
}

tests! {
    fn a_view_of_any_strides_arrives_equal() {
        for grid in grids() {
            let row = grid.row(1);
            let views = [
                grid.view(),
                grid.t(),
                grid.slice(s![1..;2, ..;-3]),
                grid.slice(s![..;-1, ..]),
                grid.slice(s![..0, ..]),
                row.broadcast((3, row.len())).unwrap(),
            ];
            for view in views {
                assert_eq!(copy_of(view), view);
                assert_eq!(copies(&view, &view), ndarray::stack![Axis(0), view, view]);
            }
        }
    }

    fn any_dimension_and_element_crosses() {
        let cube = ArrayD::from_shape_fn(IxDyn(&[3, 4, 5, 2, 2, 2, 2]), |at| (at[0] * 100 + at[1] * 10 + at[6]) as f64);
        let turned = cube.view().permuted_axes(IxDyn(&[1, 0, 2, 6, 4, 5, 3]));
        assert_eq!(copy_of(turned.clone()), turned);
        assert_eq!(copy_of(arr0(7u8).view()), arr0(7));
    }

    fn arrays_keep_their_order_both_ways() {
        #[offload]
        fn orders(owned: Array2<i32>, lent: &Array2<i32>, changed: &mut Array2<i32>) -> Array2<i32> {
            assert!(owned.strides() == lent.strides() && lent.strides() == changed.strides() && owned == *lent);
            *changed += 1;
            owned
        }
        for grid in grids() {
            let mut changed = grid.clone();
            let returned = orders(grid.clone(), &grid, &mut changed);
            assert!(returned == grid && changed == &grid + 1);
            assert!(returned.strides() == grid.strides() && changed.strides() == grid.strides());
            assert!(negate(changed.view_mut()).into_iter().eq(grid.strides().iter().map(|&stride| stride as i64)));
        }
    }

    fn writing_back_changes_only_the_elements_in_view() {
        for grid in grids() {
            for part in [s![.., ..], s![1..3, ..], s![.., 1..3], s![..;-2, 1..;2], s![..0, ..]] {
                let (mut there, mut here) = ([grid.clone(), grid.clone()], [grid.clone(), grid.clone()]);
                negate(there[0].slice_mut(part));
                here[0].slice_mut(part).mapv_inplace(|value| -value);
                let [a, b] = &mut there;
                add_rows(&mut a.slice_mut(part), &mut b.slice_mut(part));
                for array in &mut here {
                    array.slice_mut(part).indexed_iter_mut().for_each(|((row, _), value)| *value += row as i32);
                }
                assert_eq!(there, here);
            }
        }
    }

    fn an_array_may_be_reshaped_and_an_owned_one_narrowed() {
        #[offload]
        fn turn_and_trim(turned: &mut Array2<i32>, trimmed: Array2<i32>) -> Array2<i32> {
            turned.swap_axes(0, 1);
            trimmed.slice_move(s![1..3, ..])
        }
        for grid in grids() {
            let mut turned = grid.clone();
            assert_eq!(turn_and_trim(&mut turned, grid.clone().slice_move(s![1.., ..])), grid.slice(s![2..4, ..]));
            assert_eq!(turned, grid.t());
        }
    }

    fn siblings_hold_their_views_until_they_are_waited_for() {
        #[offload]
        fn scale<'a, T: Pod + std::ops::Mul<Output = T>, D: Dimension>(mut view: ArrayViewMut<'a, T, D>, by: T) {
            view.mapv_inplace(|value| value * by);
        }
        #[offload]
        async fn total(mut sums: ArrayViewMut1<'_, i32>, terms: ArrayView1<'_, i32>) {
            sums += &terms;
        }
        let mut array = grid(120, false);
        let (left, right) = array.view_mut().split_at(Axis(1), 60);
        let calls = [scale_call(left, 2).spawn(), scale_call(right, 2).spawn()];
        calls.into_iter().for_each(|call| call.wait().unwrap());
        assert_eq!(array, grid(120, false) * 2);
        fails(scale_call(array.view_mut(), 2).enqueue().wait(), ErrorKind::Misuse, &["`enqueue`"]);

        let mut sums = Array1::ones(121);
        pollster::block_on(total(sums.view_mut(), array.row(0)));
        assert_eq!(sums, &array.row(0) + 1);
    }

    fn a_failed_call_changes_no_element() {
        #[offload]
        fn spoil(mut view: ArrayViewMut2<i32>) {
            view.fill(0);
            panic!("too late");
        }
        #[offload]
        fn turn(array: &mut ArrayRef<i32, ndarray::Ix2>) {
            array.fill(0);
            array.swap_axes(0, 1);
        }
        #[offload]
        fn narrow(view: &mut ArrayViewMut2<i32>) {
            view.fill(0);
            view.slice_collapse(s![1.., ..]);
        }
        for grid in grids() {
            let mut array = grid.clone();
            fails(spoil_call(array.view_mut()).run(), ErrorKind::Panicked, &[]);
            fails(turn_call(&mut array).run(), ErrorKind::Misuse, &["which elements", "`&mut Array`"]);
            fails(narrow_call(&mut array.view_mut()).run(), ErrorKind::Misuse, &["which elements"]);
            assert_eq!(array, grid);
        }
    }
}
