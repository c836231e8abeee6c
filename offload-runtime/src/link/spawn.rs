//! `posix_spawn`, with what `std::process::Command` cannot ask of it.
//!
//! The standard library can close descriptors or start a session only after a `fork`, which takes
//! time in proportion to the source's memory.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_short, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io, mem, ptr};

use libc::{posix_spawn_file_actions_t, posix_spawnattr_t};
use offload_sink::process::descriptors;
use rustix::process::Pid;

/// What a child leads. Either spares it Ctrl-C, and lets its own children be killed with it.
#[derive(Clone, Copy)]
pub(super) enum Leads {
    Group,
    /// It has no terminal, so nothing that it starts can prompt.
    Session,
}

/// A program with its arguments and its environment, as C takes them.
pub(super) struct Program {
    path: CString,
    args: Vec<CString>,
    env: Vec<CString>,
}

impl Program {
    /// Takes the words of `command`, and the variables that it sets or removes, and nothing else. It gets
    /// this process's other variables if it `inherits`.
    pub(super) fn of(command: &Command, arg0: Option<&OsStr>, inherits: bool) -> io::Result<Self> {
        let text = |text: &OsStr| CString::new(text.as_bytes());
        let assignment = |mut name: OsString, value: &OsStr| {
            name.reserve_exact(value.len() + 2);
            name.push("=");
            name.push(value);
            CString::new(name.into_vec())
        };
        let changes: Vec<_> = command.get_envs().collect();
        let kept = inherits
            .then(env::vars_os)
            .into_iter()
            .flatten()
            .filter(|(name, _)| changes.iter().all(|(other, _)| name != other));
        let set = changes.iter().filter_map(|&(name, value)| Some(assignment(name.into(), value?)));
        let args = [arg0.unwrap_or(command.get_program())].into_iter().chain(command.get_args());
        Ok(Self {
            path: text(command.get_program())?,
            args: args.map(text).collect::<Result<_, _>>()?,
            env: kept
                .map(|(name, value)| assignment(name, &value))
                .chain(set)
                .collect::<Result<_, _>>()?,
        })
    }

    /// Starts it with these standard streams, no other descriptor, and no signal blocked.
    pub(super) fn spawn(&self, streams: [RawFd; 3], leads: Leads) -> io::Result<Pid> {
        let mut actions = Actions::new()?;
        streams.into_iter().zip(0..).try_for_each(|(from, to)| actions.copy(from, to))?;
        match *ADD_CLOSE_FROM {
            // A program that is named by a close-on-exec descriptor needs that until it runs.
            Some(add) if !self.path.as_bytes().starts_with(b"/proc/self/fd/") => {
                // SAFETY: the actions are initialized.
                check(unsafe { add(&mut *actions.0, descriptors::FIRST) })?;
            }
            _ => descriptors::inheritable()?.into_iter().try_for_each(|fd| actions.close(fd))?,
        }
        let attributes = Attributes::new(leads)?;
        let pointers = |texts: &[CString]| -> Vec<*mut c_char> {
            texts.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
        };
        let (path, args, env) = (self.path.as_ptr(), pointers(&self.args), pointers(&self.env));
        let mut pid = 0;
        // SAFETY: both lists end with a null, and all that they point to outlives the call.
        check(unsafe {
            libc::posix_spawnp(
                &mut pid,
                path,
                &*actions.0,
                &*attributes.0,
                args.as_ptr(),
                env.as_ptr(),
            )
        })?;
        Ok(Pid::from_raw(pid).expect("a child has an id"))
    }
}

type AddCloseFrom = unsafe extern "C" fn(*mut posix_spawn_file_actions_t, c_int) -> c_int;

/// glibc has it from 2.34, and musl does not.
static ADD_CLOSE_FROM: LazyLock<Option<AddCloseFrom>> = LazyLock::new(|| {
    let name = c"posix_spawn_file_actions_addclosefrom_np";
    // SAFETY: the address is null, or that of a function with this type.
    unsafe { mem::transmute::<*mut c_void, _>(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
});

struct Actions(Box<posix_spawn_file_actions_t>);

impl Actions {
    fn new() -> io::Result<Self> {
        // SAFETY: all zeros is a valid value, which is initialized where it stays.
        unsafe {
            let mut actions = Box::new(mem::zeroed());
            check(libc::posix_spawn_file_actions_init(&mut *actions)).map(|()| Self(actions))
        }
    }

    fn copy(&mut self, from: RawFd, to: RawFd) -> io::Result<()> {
        // SAFETY: the actions are initialized.
        check(unsafe { libc::posix_spawn_file_actions_adddup2(&mut *self.0, from, to) })
    }

    fn close(&mut self, number: RawFd) -> io::Result<()> {
        // SAFETY: the actions are initialized.
        match unsafe { libc::posix_spawn_file_actions_addclose(&mut *self.0, number) } {
            // It lies above a `ulimit -n` that was lowered later, where glibc does not reach.
            libc::EBADF => Ok(()),
            code => check(code),
        }
    }
}

impl Drop for Actions {
    fn drop(&mut self) {
        // SAFETY: the actions are initialized, and not used again.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut *self.0) };
    }
}

struct Attributes(Box<posix_spawnattr_t>);

impl Attributes {
    fn new(leads: Leads) -> io::Result<Self> {
        let leads = match leads {
            Leads::Group => libc::POSIX_SPAWN_SETPGROUP as c_short,
            Leads::Session => libc::POSIX_SPAWN_SETSID as c_short,
        };
        let flags = leads | (libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF) as c_short;
        // SAFETY: all zeros is a valid value of both types, and each is initialized before its use.
        unsafe {
            let (mut attributes, mut signals) = (Box::new(mem::zeroed()), mem::zeroed());
            check(libc::posix_spawnattr_init(&mut *attributes))?;
            let mut this = Self(attributes);
            libc::sigemptyset(&mut signals);
            check(libc::posix_spawnattr_setsigmask(&mut *this.0, &signals))?;
            // Rust ignores it, and other programs expect the default.
            libc::sigaddset(&mut signals, libc::SIGPIPE);
            check(libc::posix_spawnattr_setsigdefault(&mut *this.0, &signals))?;
            check(libc::posix_spawnattr_setflags(&mut *this.0, flags))?;
            Ok(this)
        }
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        // SAFETY: the attributes are initialized, and not used again.
        unsafe { libc::posix_spawnattr_destroy(&mut *self.0) };
    }
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
