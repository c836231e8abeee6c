//! How an array of any strides lies in a message: its order and its shape, and then its elements in that order.

use std::borrow::Cow;

use bytemuck::Pod;
use ndarray::{
    Array, ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Dimension, RawData, Shape, ShapeBuilder,
};

use crate::Result;
use crate::codec::malformed;
use crate::codec::number::Number;
use crate::codec::raw::Replied;
use crate::codec::response::{Response, Rest};
use crate::codec::span::out_of_memory;

#[derive(Clone, PartialEq)]
pub(super) struct Layout<D> {
    is_column_major: bool,
    shape: D,
}

impl<D: Dimension> Layout<D> {
    /// An array is column-major if its first axis moves through memory more slowly than its last.
    pub(super) fn of<T>(array: &ArrayRef<T, D>) -> Self {
        let axes = array.shape().iter().zip(array.strides());
        let mut steps = axes
            .filter(|&(&len, &stride)| len > 1 && stride != 0)
            .map(|(_, stride)| stride.unsigned_abs());
        let is_column_major =
            steps.next().zip(steps.next_back()).is_some_and(|(first, last)| first < last);
        Self { is_column_major, shape: array.raw_dim() }
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        self.is_column_major.put(out);
        self.shape.ndim().put(out);
        self.shape.slice().iter().for_each(|len| len.put(out));
    }

    pub(super) fn take(input: &mut &[u8]) -> Result<Self> {
        let (is_column_major, axes) = (bool::take(input)?, usize::take(input)?);
        if axes > input.len() / size_of::<u64>() || D::NDIM.is_some_and(|fixed| fixed != axes) {
            return Err(malformed());
        }
        let mut shape = D::zeros(axes);
        for len in shape.slice_mut() {
            *len = usize::take(input)?;
        }
        Ok(Self { is_column_major, shape })
    }

    /// An array of this layout, which `make` builds from `count` elements.
    pub(super) fn build<A, E>(
        &self,
        count: usize,
        make: impl FnOnce(Shape<D>) -> Result<A, E>,
    ) -> Result<A> {
        let shape = self.shape.clone().set_f(self.is_column_major);
        (self.shape.size_checked() == Some(count))
            .then(|| make(shape).ok())
            .flatten()
            .ok_or_else(malformed)
    }

    pub(super) fn owning<T>(&self, elements: Vec<T>) -> Result<Array<T, D>> {
        self.build(elements.len(), |shape| Array::from_shape_vec(shape, elements))
    }

    pub(super) fn viewing<'a, T>(&self, elements: &'a [T]) -> Result<ArrayView<'a, T, D>> {
        self.build(elements.len(), |shape| ArrayView::from_shape(shape, elements))
    }

    /// `array`, turned so that this order is row-major.
    fn turned<S: RawData>(&self, array: ArrayBase<S, D>) -> ArrayBase<S, D> {
        if self.is_column_major { array.reversed_axes() } else { array }
    }

    /// The elements of `array`, which has this layout, if they lie in order.
    pub(super) fn contiguous<'a, T>(&self, array: &'a ArrayRef<T, D>) -> Option<&'a [T]> {
        self.turned(array.view()).to_slice()
    }

    /// The elements of `array`, which has this layout, copied only if they do not lie in order.
    pub(super) fn elements<'a, T: Pod>(&self, array: &'a ArrayRef<T, D>) -> Result<Cow<'a, [T]>> {
        if let Some(elements) = self.contiguous(array) {
            return Ok(elements.into());
        }
        let no_memory = |()| out_of_memory(array.len().saturating_mul(size_of::<T>()));
        let mut elements = bytemuck::try_zeroed_vec(array.len()).map_err(no_memory)?;
        self.build(array.len(), |shape| ArrayViewMut::from_shape(shape, &mut elements))?
            .assign(array);
        Ok(elements.into())
    }

    /// Like [`elements`](Self::elements), for an array that is used up.
    pub(super) fn take_elements<T: Pod>(&self, array: Array<T, D>) -> Result<Vec<T>> {
        if let Cow::Owned(elements) = self.elements(&array)? {
            return Ok(elements);
        }
        let len = array.len();
        let (mut elements, start) = array.into_raw_vec_and_offset();
        elements.drain(..start.unwrap_or(0));
        elements.truncate(len);
        Ok(elements)
    }

    /// Runs `rest`, and if that succeeds, gives `target`, which has this layout, the `new` elements.
    pub(super) fn write_back<T: Pod>(
        &self,
        target: &mut ArrayRef<T, D>,
        new: &Replied<'_>,
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        if new.count() != target.len() {
            return Err(malformed());
        }
        if let Some(elements) = self.turned(target.view_mut()).into_slice() {
            return rest(from).map(|()| new.copy_to(elements));
        }
        let new = self.owning(new.to_vec()?)?;
        rest(from).map(|()| target.assign(&new))
    }
}
