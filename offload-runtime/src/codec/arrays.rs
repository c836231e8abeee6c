//! The encodings of `Pod` data, which crosses as raw bytes.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::slice;

use bytemuck::{Pod, Zeroable};

use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Returned, Spent};
use super::raw::{self, Argument, Replied};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::Rehearse;
use super::{Arguments, malformed};
use crate::Result;

/// How a `Target` that cannot change its length is seen as a slice.
pub trait Shape {
    type Target: ?Sized;
    type Element: Pod;

    /// The only possible number of elements, if the type fixes it.
    const COUNT: Option<usize>;

    fn elements(target: &Self::Target) -> &[Self::Element];

    fn elements_mut(target: &mut Self::Target) -> &mut [Self::Element];

    /// The inverse of `elements`, for a slice of a possible length.
    fn target(elements: &[Self::Element]) -> &Self::Target;

    fn target_mut(elements: &mut [Self::Element]) -> &mut Self::Target;
}

macro_rules! shape {
    ([$($generics:tt)*] $shape:ty => $target:ty, $count:expr,
     $elements:expr, $elements_mut:expr, $as_target:expr, $as_target_mut:expr) => {
        impl<T: Pod, $($generics)*> Shape for $shape {
            type Target = $target;
            type Element = T;

            const COUNT: Option<usize> = $count;

            fn elements(target: &$target) -> &[T] {
                $elements(target)
            }

            fn elements_mut(target: &mut $target) -> &mut [T] {
                $elements_mut(target)
            }

            fn target(elements: &[T]) -> &$target {
                $as_target(elements).expect("the length was checked")
            }

            fn target_mut(elements: &mut [T]) -> &mut $target {
                $as_target_mut(elements).expect("the length was checked")
            }
        }
    };
}

/// The shape of one value on its own.
pub struct Lone<T>(PhantomData<T>);

shape!([] [T] => [T], None, std::convert::identity, std::convert::identity, Some, Some);
shape!([const N: usize] [T; N] => [T; N], Some(N),
    <[T; N]>::as_slice, <[T; N]>::as_mut_slice, <[T]>::as_array, <[T]>::as_mut_array);
shape!([] Lone<T> => T, Some(1), slice::from_ref, slice::from_mut, <[T]>::first, <[T]>::first_mut);

/// Carries a slice, an array or a lone value. The callee uses it where the link delivered it.
pub struct InPlace<S: ?Sized>(PhantomData<S>);

impl<S: Shape + ?Sized> InPlace<S> {
    fn take<'de>(from: &mut Request<'de>) -> Result<Argument<'de>> {
        let argument = Argument::take::<S::Element>(from)?;
        let possible = S::COUNT.is_none_or(|count| count == argument.count());
        if possible { Ok(argument) } else { Err(malformed()) }
    }
}

impl<S: Shape + ?Sized> Encoding for InPlace<S> {
    type Target = S::Target;
}

impl<S: Shape + ?Sized> Parameter<'_> for InPlace<S> {}

impl<'de, S: Shape + ?Sized> ByRef<'de> for InPlace<S> {
    type Held = Cow<'de, [S::Element]>;

    fn send_ref<'a>(value: &'a S::Target, _: Rehearse, to: &mut Arguments<'a>) -> Result<()> {
        raw::put_borrowed(S::elements(value), &mut to.message)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<Self::Held> {
        Self::take(from)?.view()
    }

    fn lend(held: &Self::Held) -> &S::Target {
        S::target(held)
    }
}

impl<'de, S: Shape<Target: Pod>> ByValue<'de> for InPlace<S> {
    fn send_value(value: S::Target, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        raw::put_owned(S::elements(&value).into(), &mut to.message)?;
        Ok(None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<S::Target> {
        Ok(*S::target(&Self::receive_ref(from)?))
    }
}

/// A `&mut` array in the callee, with the copy that the function works on if it needs one.
pub struct Lent<'de, V>(Argument<'de>, V);

impl<S: Shape + ?Sized> ByMut for InPlace<S> {
    type Kept = ();
    type HeldMut<'de> = Lent<'de, Option<Vec<S::Element>>>;

    fn send_mut(value: &mut S::Target, to: &mut Arguments<'_>) -> Result<()> {
        raw::put_mutable(S::elements(value), &mut to.message)
    }

    fn returning(value: &S::Target) -> Option<&[u8]> {
        raw::returning(S::elements(value))
    }

    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<Self::HeldMut<'de>> {
        let mut argument = Self::take(from)?;
        let needs_copy = argument.in_place::<S::Element>().is_none();
        let copy = needs_copy.then(|| argument.to_vec()).transpose()?;
        Ok(Lent(argument, copy))
    }

    fn lend_mut<'h>(Lent(argument, copy): &'h mut Self::HeldMut<'_>) -> &'h mut S::Target {
        let elements = copy.as_deref_mut().or_else(|| argument.in_place());
        S::target_mut(elements.expect("an array that is not in place was copied"))
    }

    fn send_back(Lent(argument, copy): Self::HeldMut<'_>, to: &mut Answer<'_>) -> Result<()> {
        match copy {
            Some(elements) => argument.send_back_as(elements, to)?,
            None => argument.send_back(to),
        }
        Ok(())
    }

    fn write_back(
        target: &mut S::Target,
        (): &(),
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        let array = Replied::take::<S::Element>(from, Self::returning(target).is_some())?;
        let elements = S::elements_mut(target);
        if array.count() != elements.len() {
            return Err(malformed());
        }
        rest(from).map(|()| array.copy_to(elements))
    }
}

impl<S: Shape<Target: Pod>> Returned for InPlace<S> {
    #[inline]
    fn send(value: S::Target, to: &mut Answer<'_>) -> Result<()> {
        raw::answer_fixed(S::elements(&value), to)
    }

    #[inline]
    fn receive(from: &mut Response<'_>) -> Result<S::Target> {
        if size_of::<S::Target>() <= raw::LARGEST_BARE {
            let bytes = from.misc.split_off(..size_of::<S::Target>()).ok_or_else(malformed)?;
            return Ok(bytemuck::pod_read_unaligned(bytes));
        }
        let array = Replied::take::<S::Element>(from, false)?;
        if Some(array.count()) != S::COUNT {
            return Err(malformed());
        }
        let mut value = S::Target::zeroed();
        array.copy_to(S::elements_mut(&mut value));
        Ok(value)
    }
}

/// Carries a `&[T]` whose `&` an alias hides. The call cannot borrow it, so it is copied.
pub struct Aliased<'a, T>(PhantomData<&'a [T]>);

impl<'a, T> Encoding for Aliased<'a, T> {
    type Target = &'a [T];
}

impl<T> Parameter<'_> for Aliased<'_, T> {}

impl<'de: 'a, 'a, T: Pod> ByValue<'de> for Aliased<'a, T> {
    fn send_value(value: &[T], _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        raw::put_owned(value.into(), &mut to.message)?;
        Ok(None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<&'a [T]> {
        raw::take_slice(from)
    }
}

/// An owner of `Pod` elements on the heap.
pub trait Vector: Sized {
    type Element: Pod;

    fn elements(&self) -> &[Self::Element];

    fn elements_mut(&mut self) -> &mut [Self::Element];

    fn into_elements(self) -> Vec<Self::Element>;

    fn from_elements(elements: Vec<Self::Element>) -> Result<Self>;
}

macro_rules! vector {
    ([$($generics:tt)*] $vector:ty, $into_elements:expr, $from_elements:expr) => {
        impl<T: Pod, $($generics)*> Vector for $vector {
            type Element = T;

            fn elements(&self) -> &[T] {
                &self[..]
            }

            fn elements_mut(&mut self) -> &mut [T] {
                &mut self[..]
            }

            fn into_elements(self) -> Vec<T> {
                $into_elements(self)
            }

            fn from_elements(elements: Vec<T>) -> Result<Self> {
                $from_elements(elements)
            }
        }
    };
}

vector!([] Vec<T>, Vec::from, Ok);
vector!([] Box<[T]>, Vec::from, |elements| Ok(Box::from(elements)));
vector!([const N: usize] Box<[T; N]>, <[T]>::into_vec,
    |elements| Box::try_from(elements).map_err(|_| malformed()));

/// Carries a [`Vector`]. The callee gets one of its own.
pub struct OnHeap<V>(PhantomData<V>);

impl<V> Encoding for OnHeap<V> {
    type Target = V;
}

impl<V: Vector> Parameter<'_> for OnHeap<V> {}

impl<'de, V: Vector> ByRef<'de> for OnHeap<V> {
    type Held = V;

    fn send_ref<'a>(value: &'a V, _: Rehearse, to: &mut Arguments<'a>) -> Result<()> {
        raw::put_borrowed(value.elements(), &mut to.message)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<V> {
        V::from_elements(Argument::take::<V::Element>(from)?.to_vec()?)
    }

    fn lend(held: &V) -> &V {
        held
    }
}

impl<'de, V: Vector> ByValue<'de> for OnHeap<V> {
    fn send_value(value: V, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        raw::put_owned(value.into_elements().into(), &mut to.message)?;
        Ok(None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<V> {
        Self::receive_ref(from)
    }
}

impl<V: Vector> ByMut for OnHeap<V> {
    type Kept = ();
    type HeldMut<'de> = Lent<'de, V>;

    fn send_mut(value: &mut V, to: &mut Arguments<'_>) -> Result<()> {
        raw::put_mutable(value.elements(), &mut to.message)
    }

    fn returning(value: &V) -> Option<&[u8]> {
        raw::returning(value.elements())
    }

    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<Lent<'de, V>> {
        let argument = Argument::take::<V::Element>(from)?;
        let vector = V::from_elements(argument.to_vec()?)?;
        Ok(Lent(argument, vector))
    }

    fn lend_mut<'h>(Lent(_, vector): &'h mut Lent<'_, V>) -> &'h mut V {
        vector
    }

    fn send_back(Lent(argument, vector): Lent<'_, V>, to: &mut Answer<'_>) -> Result<()> {
        argument.send_back_as(vector.into_elements(), to)
    }

    fn write_back(target: &mut V, (): &(), from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        let array = Replied::take::<V::Element>(from, Self::returning(target).is_some())?;
        if array.count() == target.elements().len() {
            return rest(from).map(|()| array.copy_to(target.elements_mut()));
        }
        let resized = V::from_elements(array.to_vec()?)?;
        rest(from).map(|()| *target = resized)
    }
}

impl<V: Vector> Returned for OnHeap<V> {
    fn send(value: V, to: &mut Answer<'_>) -> Result<()> {
        raw::answer(value.into_elements().into(), to)
    }

    fn receive(from: &mut Response<'_>) -> Result<V> {
        V::from_elements(Replied::take::<V::Element>(from, false)?.to_vec()?)
    }
}
