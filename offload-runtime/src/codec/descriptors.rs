//! The encodings of open files, whose descriptors are passed.

use std::fs::File;
use std::io::{PipeReader, PipeWriter};
use std::marker::PhantomData;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use offload_sink::process::descriptors::private_copy;
use offload_sink::wire::message::Part;

use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Returned, Spent};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::Rehearse;
use super::{Arguments, malformed};
use crate::schedule::descriptors::require;
use crate::{Error, ErrorKind, Result};

/// A type that is an open file, and nothing else.
pub trait Descriptor: AsFd + From<OwnedFd> + Into<OwnedFd> {}

macro_rules! descriptors {
    ($($owner:ty)*) => {$(impl Descriptor for $owner {})*};
}

descriptors!(File OwnedFd PipeReader PipeWriter TcpListener TcpStream UdpSocket);
descriptors!(UnixDatagram UnixListener UnixStream);

fn put(descriptor: OwnedFd, to: &mut Arguments<'_>) {
    require(&mut to.objects);
    to.message.parts.push(Part::Descriptor(descriptor));
}

/// The call may wait in the source for longer than its arguments are borrowed, so it takes a copy.
fn put_copy(descriptor: impl AsFd, to: &mut Arguments<'_>) -> Result<()> {
    let copy = private_copy(descriptor).map_err(|error| {
        Error::new(ErrorKind::Limit, format!("{error}; close some files, or raise `ulimit -n`"))
    });
    copy.map(|copy| put(copy, to))
}

fn take(from: &mut Request<'_>) -> Result<OwnedFd> {
    from.descriptors.iter_mut().find_map(Option::take).ok_or_else(malformed)
}

/// Carries a [`Descriptor`].
pub struct Passed<D>(PhantomData<D>);

impl<D> Encoding for Passed<D> {
    type Target = D;
}

impl<D> Parameter<'_> for Passed<D> {}

impl<'de, D: Descriptor> ByRef<'de> for Passed<D> {
    type Held = D;

    fn send_ref(value: &D, _: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        put_copy(value, to)
    }

    fn receive_ref(from: &mut Request<'de>) -> Result<D> {
        take(from).map(D::from)
    }

    fn lend(held: &D) -> &D {
        held
    }
}

impl<'de, D: Descriptor> ByValue<'de> for Passed<D> {
    fn send_value(value: D, _: Rehearse, to: &mut Arguments<'_>) -> Spent<D> {
        put(value.into(), to);
        Ok(None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<D> {
        Self::receive_ref(from)
    }
}

/// Both sides share the one open file, with its offset, so there is nothing to write back.
impl<D: Descriptor> ByMut for Passed<D> {
    type Kept = ();
    type HeldMut<'de> = (D, i32);

    const PLAIN: bool = false;

    fn send_mut(value: &mut D, to: &mut Arguments<'_>) -> Result<()> {
        put_copy(value, to)
    }

    fn receive_mut(from: &mut Request<'_>) -> Result<(D, i32)> {
        let lent = Self::receive_ref(from)?;
        let number = number(&lent);
        Ok((lent, number))
    }

    fn lend_mut((held, _): &mut (D, i32)) -> &mut D {
        held
    }

    fn send_back((held, lent): (D, i32), _: &mut Answer<'_>) -> Result<()> {
        let text = "it replaced a file that it had by `&mut`, which the caller would not see; \
                    return the new one";
        (number(&held) == lent).then_some(()).ok_or_else(|| Error::misuse(text))
    }

    fn write_back(_: &mut D, (): &(), from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from)
    }
}

fn number(descriptor: &impl AsFd) -> i32 {
    std::os::fd::AsRawFd::as_raw_fd(&descriptor.as_fd())
}

impl<D: Descriptor> Returned for Passed<D> {
    const HAS_DESCRIPTOR: bool = true;

    fn send(value: D, to: &mut Answer<'_>) -> Result<()> {
        to.message.parts.push(Part::Descriptor(value.into()));
        Ok(())
    }

    fn receive(from: &mut Response<'_>) -> Result<D> {
        from.descriptor().map(D::from)
    }
}

/// Carries a `BorrowedFd`.
pub struct Borrowed<'a>(PhantomData<BorrowedFd<'a>>);

impl<'a> Encoding for Borrowed<'a> {
    type Target = BorrowedFd<'a>;
}

impl Parameter<'_> for Borrowed<'_> {}

impl<'de: 'a, 'a> ByValue<'de> for Borrowed<'a> {
    fn send_value(
        value: BorrowedFd<'a>,
        _: Rehearse,
        to: &mut Arguments<'_>,
    ) -> Spent<Self::Target> {
        put_copy(value, to).map(|()| None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<BorrowedFd<'a>> {
        take(from).map(|descriptor| from.keep(descriptor).as_fd())
    }
}
