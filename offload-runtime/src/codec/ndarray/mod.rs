//! The encodings of ndarray's arrays and views of `Pod` elements, which travel like slices.

mod layout;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use ndarray::{Array, ArrayRef, ArrayView, ArrayViewMut, Dimension};

use self::layout::Layout;
use super::Arguments;
use super::encoding::{ByMut, ByRef, ByValue, ByView, Encoding, Parameter, Returned, Spent};
use super::raw::{self, Argument, Replied};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::Rehearse;
use crate::{Error, Result};

/// Writes the layout of `array`, and gives its elements.
fn put_layout<'a, T: Pod, D: Dimension>(
    array: &'a ArrayRef<T, D>,
    out: &mut Vec<u8>,
) -> Result<Cow<'a, [T]>> {
    let layout = Layout::of(array);
    layout.put(out);
    layout.elements(array)
}

/// The same for an array that is used up.
fn put_layout_of_owned<T: Pod, D: Dimension>(
    array: Array<T, D>,
    out: &mut Vec<u8>,
) -> Result<Vec<T>> {
    let layout = Layout::of(&array);
    layout.put(out);
    layout.take_elements(array)
}

fn send_shared<'a, T: Pod, D: Dimension>(
    array: &'a ArrayRef<T, D>,
    to: &mut Arguments<'a>,
) -> Result<()> {
    match put_layout(array, &mut to.message.misc)? {
        Cow::Borrowed(elements) => raw::put_borrowed(elements, &mut to.message),
        gathered => raw::put_owned(gathered, &mut to.message),
    }
}

fn receive_view<'de, T: Pod, D: Dimension>(
    from: &mut Request<'de>,
) -> Result<ArrayView<'de, T, D>> {
    Layout::take(&mut from.misc)?.viewing(raw::take_slice(from)?)
}

/// Carries an `ArrayView`.
pub struct ArrayViewed<'a, T, D>(PhantomData<(&'a T, D)>);

impl<'a, T, D> Encoding for ArrayViewed<'a, T, D> {
    type Target = ArrayView<'a, T, D>;
}

impl<T, D> Parameter<'_> for ArrayViewed<'_, T, D> {}

impl<'de: 'a, 'a, T: Pod, D: Dimension> ByRef<'de> for ArrayViewed<'a, T, D> {
    type Held = ArrayView<'a, T, D>;

    fn send_ref<'b>(view: &'b Self::Target, _: Rehearse, to: &mut Arguments<'b>) -> Result<()> {
        send_shared(view, to)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<Self::Held> {
        receive_view::<T, D>(from).map(ArrayView::reborrow)
    }

    fn lend(held: &Self::Held) -> &Self::Target {
        held
    }
}

impl<'de: 'a, 'a, T: Pod, D: Dimension> ByValue<'de> for ArrayViewed<'a, T, D> {
    fn send_value(view: Self::Target, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        raw::put_owned(put_layout(&view, &mut to.message.misc)?, &mut to.message).map(|()| None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<Self::Target> {
        Self::receive_ref(from)
    }
}

/// Carries an `ArrayRef` or an `ArrayViewMut`. The callee uses it where the link delivered it.
pub struct ArrayInPlace<T, D>(PhantomData<(T, D)>);

impl<T, D> Encoding for ArrayInPlace<T, D> {
    type Target = ArrayRef<T, D>;
}

impl<T, D> Parameter<'_> for ArrayInPlace<T, D> {}

impl<'de, T: Pod, D: Dimension> ByRef<'de> for ArrayInPlace<T, D> {
    type Held = ArrayView<'de, T, D>;

    fn send_ref<'a>(array: &'a Self::Target, _: Rehearse, to: &mut Arguments<'a>) -> Result<()> {
        send_shared(array, to)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<Self::Held> {
        receive_view(from)
    }

    fn lend(held: &Self::Held) -> &Self::Target {
        held
    }
}

/// A mutable view in the callee.
pub struct HeldView<'de, T, D> {
    argument: Argument<'de>,
    elements: Elements<'de, T, D>,
    /// What it showed at first.
    window: Window<T, D>,
    /// Whether a `&mut` view of it has come to show something else.
    is_displaced: bool,
}

enum Elements<'de, T, D> {
    InPlace(ArrayViewMut<'de, T, D>),
    Copied(Array<T, D>),
}

impl<T, D> Elements<'_, T, D> {
    fn get(&mut self) -> &mut ArrayRef<T, D>
    where
        D: Dimension,
    {
        match self {
            Self::InPlace(view) => view,
            Self::Copied(array) => array,
        }
    }
}

/// Which elements a view shows, and how: the first, the shape and the strides.
type Window<T, D> = (*const T, D, D);

fn window<T, D: Dimension>(array: &ArrayRef<T, D>) -> Window<T, D> {
    let mut strides = array.raw_dim();
    strides
        .slice_mut()
        .iter_mut()
        .zip(array.strides())
        .for_each(|(to, stride)| *to = stride.cast_unsigned());
    (array.as_ptr(), array.raw_dim(), strides)
}

impl<T: Pod, D: Dimension> ByMut for ArrayInPlace<T, D> {
    type Kept = ();
    type HeldMut<'de> = HeldView<'de, T, D>;

    fn send_mut(array: &mut Self::Target, to: &mut Arguments<'_>) -> Result<()> {
        match put_layout(array, &mut to.message.misc)? {
            Cow::Borrowed(elements) => raw::put_mutable(elements, &mut to.message),
            gathered => raw::put_owned(gathered, &mut to.message),
        }
    }

    fn returning(array: &Self::Target) -> Option<&[u8]> {
        Layout::of(array).contiguous(array).and_then(raw::returning)
    }

    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<HeldView<'de, T, D>> {
        let (layout, mut argument) = (Layout::take(&mut from.misc)?, Argument::take::<T>(from)?);
        let mut elements = match argument.take_in_place() {
            Some(all) => Elements::InPlace(
                layout.build(all.len(), |shape| ArrayViewMut::from_shape(shape, all))?,
            ),
            None => Elements::Copied(layout.owning(argument.to_vec()?)?),
        };
        Ok(HeldView { argument, window: window(elements.get()), is_displaced: false, elements })
    }

    fn lend_mut<'h>(held: &'h mut HeldView<'_, T, D>) -> &'h mut Self::Target {
        held.elements.get()
    }

    fn send_back(mut held: HeldView<'_, T, D>, to: &mut Answer<'_>) -> Result<()> {
        if held.is_displaced || held.window != window(held.elements.get()) {
            return Err(Error::misuse(
                "it changed which elements a `&mut` view shows, and only their values are written back; \
                 change a view of that view, or take a `&mut Array`",
            ));
        }
        match held.elements {
            Elements::InPlace(_) => held.argument.send_back(to),
            Elements::Copied(array) => {
                held.argument.send_back_as(array.into_raw_vec_and_offset().0, to)?
            }
        }
        Ok(())
    }

    fn write_back(
        target: &mut Self::Target,
        (): &(),
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        let new = Replied::take::<T>(from, Self::returning(target).is_some())?;
        Layout::of(target).write_back(target, &new, from, rest)
    }
}

impl<T: Pod, D: Dimension> ByView for ArrayInPlace<T, D> {
    type View<'h> = ArrayViewMut<'h, T, D>;
    type Watched<'h> = Watched<'h, T, D>;

    fn view<'h>(held: &'h mut HeldView<'_, T, D>) -> Self::View<'h> {
        held.elements.get().view_mut()
    }

    fn watch<'h>(held: &'h mut HeldView<'_, T, D>) -> Self::Watched<'h> {
        Watched {
            window: held.window.clone(),
            view: held.elements.get().view_mut(),
            is_displaced: &mut held.is_displaced,
        }
    }
}

/// A view that is lent by `&mut`, and what it must still show afterwards.
pub struct Watched<'h, T, D: Dimension> {
    view: ArrayViewMut<'h, T, D>,
    window: Window<T, D>,
    is_displaced: &'h mut bool,
}

impl<'h, T, D: Dimension> Deref for Watched<'h, T, D> {
    type Target = ArrayViewMut<'h, T, D>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl<T, D: Dimension> DerefMut for Watched<'_, T, D> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.view
    }
}

impl<T, D: Dimension> Drop for Watched<'_, T, D> {
    fn drop(&mut self) {
        *self.is_displaced = self.window != window(&self.view);
    }
}

/// Carries an `Array`. The callee gets one of its own.
pub struct ArrayOnHeap<T, D>(PhantomData<(T, D)>);

impl<T, D> Encoding for ArrayOnHeap<T, D> {
    type Target = Array<T, D>;
}

impl<T, D> Parameter<'_> for ArrayOnHeap<T, D> {}

impl<'de, T: Pod, D: Dimension> ByRef<'de> for ArrayOnHeap<T, D> {
    type Held = Array<T, D>;

    fn send_ref<'a>(array: &'a Self::Target, _: Rehearse, to: &mut Arguments<'a>) -> Result<()> {
        send_shared(array, to)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<Self::Held> {
        Self::receive_mut(from).map(|(_, array)| array)
    }

    fn lend(held: &Self::Held) -> &Self::Target {
        held
    }
}

impl<'de, T: Pod, D: Dimension> ByValue<'de> for ArrayOnHeap<T, D> {
    fn send_value(array: Self::Target, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        let elements = put_layout_of_owned(array, &mut to.message.misc)?;
        raw::put_owned(elements.into(), &mut to.message).map(|()| None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<Self::Target> {
        Self::receive_ref(from)
    }
}

impl<T: Pod, D: Dimension> ByMut for ArrayOnHeap<T, D> {
    type Kept = ();
    type HeldMut<'de> = (Argument<'de>, Array<T, D>);

    fn send_mut(array: &mut Self::Target, to: &mut Arguments<'_>) -> Result<()> {
        ArrayInPlace::send_mut(array, to)
    }

    fn returning(array: &Self::Target) -> Option<&[u8]> {
        ArrayInPlace::returning(array)
    }

    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<Self::HeldMut<'de>> {
        let (layout, argument) = (Layout::take(&mut from.misc)?, Argument::take::<T>(from)?);
        layout.owning(argument.to_vec()?).map(|array| (argument, array))
    }

    fn lend_mut<'h>((_, array): &'h mut Self::HeldMut<'_>) -> &'h mut Self::Target {
        array
    }

    fn send_back((argument, array): Self::HeldMut<'_>, to: &mut Answer<'_>) -> Result<()> {
        argument.send_back_as(put_layout_of_owned(array, &mut to.message.misc)?, to)
    }

    fn write_back(
        target: &mut Self::Target,
        (): &(),
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        let layout = Layout::take(&mut from.misc)?;
        let new = Replied::take::<T>(from, Self::returning(target).is_some())?;
        if layout == Layout::of(target) {
            return layout.write_back(target, &new, from, rest);
        }
        let reshaped = layout.owning(new.to_vec()?)?;
        rest(from).map(|()| *target = reshaped)
    }
}

impl<T: Pod, D: Dimension> Returned for ArrayOnHeap<T, D> {
    fn send(array: Self::Target, to: &mut Answer<'_>) -> Result<()> {
        raw::answer(put_layout_of_owned(array, &mut to.message.misc)?.into(), to)
    }

    fn receive(from: &mut Response<'_>) -> Result<Self::Target> {
        Layout::take(&mut from.misc)?.owning(Replied::take::<T>(from, false)?.to_vec()?)
    }
}
