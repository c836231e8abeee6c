//! COI run functions in C libraries.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use offload_sink::wire::message::MISC_LIMIT;
use offload_sink::wire::object;

use super::buffer::Buffer;
use super::call::Call;
use super::process::Process;
use crate::builtin;
use crate::codec::{Arguments, Prepared};
use crate::schedule::buffer::Region;
use crate::schedule::hold::Hold;
use crate::schedule::name::Name;
use crate::sink_side::libraries;
use crate::{Error, ErrorKind, Result};

/// A function with COI's seven parameters, from [`Process::function`].
///
/// ```no_run
/// use offload::{Access, Buffer, Engine, Process};
///
/// let process = Process::new(&Engine::local())?;
/// // SAFETY: `scale` multiplies its one buffer by the float in its misc data.
/// unsafe { process.load_library("libkernels.so") }?;
/// let mut data = Buffer::from_slice(&[1.0f32, 2.0])?;
/// process.function("scale")?.call(&2f32.to_ne_bytes(), [Access::write(&mut data)], 0).run()?;
/// assert_eq!(data.map(), [2.0, 4.0]);
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
pub struct RunFunction {
    process: Arc<Hold>,
    index: u64,
    name: Name,
}

impl Process {
    /// Finds a COI run function in the libraries that [`load_library`](Self::load_library) has loaded.
    ///
    /// # Errors
    /// [`Misuse`](ErrorKind::Misuse) if none of them exports `name`.
    pub fn function(&self, name: &str) -> Result<RunFunction> {
        let reply = self.ask(&libraries::FIND, builtin::message(&name))?;
        let index = builtin::take(&mut &*reply.misc)?;
        Ok(RunFunction { process: self.0.clone(), index, name: Name::foreign(name) })
    }
}

impl RunFunction {
    /// A call with this misc data and these buffers. Its result is the return area, which starts as
    /// `return_len` zeros.
    ///
    /// It runs in the function's process: [`on`](Call::on) may name only a pipeline of that. More
    /// than COI's 32,768 bytes of misc data fail with [`Limit`](ErrorKind::Limit).
    pub fn call<'args, 'out>(
        &self,
        misc: &'args [u8],
        buffers: impl IntoIterator<Item = Access<'out>>,
        return_len: u16,
    ) -> Call<'args, 'out, Vec<u8>> {
        let mut arguments = Arguments::new(libraries::CALL.0.id());
        builtin::put(&mut arguments.message, &(self.index, return_len));
        if misc.len() <= MISC_LIMIT {
            arguments.message.misc.extend_from_slice(misc);
        } else {
            let (name, len) = (self.name.text(), misc.len());
            let text = format!(
                "`{name}` got {len} bytes of misc data, and the limit is {MISC_LIMIT}; use a `Buffer`"
            );
            arguments.fail(Error::new(ErrorKind::Limit, text));
        }
        arguments.foreign = Some((self.name, self.process.clone()));
        for access in buffers {
            match access.buffer {
                Ok(buffer) => _ = arguments.attach(buffer, access.access),
                Err(error) => arguments.fail(error),
            }
        }
        Call::__new(Prepared {
            arguments,
            write_back: (),
            unpack: |outcome, _| Ok(outcome.reply.misc.to_vec()),
        })
    }
}

impl fmt::Debug for RunFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunFunction").field("name", &self.name.text()).finish_non_exhaustive()
    }
}

/// A buffer for a [`RunFunction`], and what the function does with it. See there for an example.
pub struct Access<'out> {
    buffer: Result<Arc<Region>>,
    access: object::Access,
    borrow: PhantomData<&'out ()>,
}

impl<'out> Access<'out> {
    /// The function only reads `buffer`.
    pub fn read<T: Pod>(buffer: &'out Buffer<T>) -> Self {
        Self { buffer: buffer.memory.region(), access: object::Access::Read, borrow: PhantomData }
    }

    /// The function may read and write `buffer`.
    pub fn write<T: Pod>(buffer: &'out mut Buffer<T>) -> Self {
        Self {
            buffer: buffer.memory.region_mut().cloned(),
            access: object::Access::Write,
            borrow: PhantomData,
        }
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}
