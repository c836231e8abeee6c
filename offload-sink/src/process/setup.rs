//! Making this process the sink that the source has asked for.

use std::ffi::CString;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::{
    IS_CONFINED, is_confined, memory_limit, out_of_memory, output, overflow, panics, sandbox,
    signals, terminal,
};
use crate::registry;
use crate::wire::handshake::{Hello, Welcome};
use crate::wire::message::Layout;

/// Confines this process, if `hello` asks for that. After an error, it must not serve.
///
/// A link calls this once it has opened what it needs, and before the program's own constructors.
pub(crate) fn confine(hello: &Hello) -> io::Result<()> {
    let Some(policy) = &hello.sandbox else { return Ok(()) };
    terminal::detach();
    sandbox::enter(policy, hello.memory_limit).map(|()| IS_CONFINED.store(true, Relaxed))
}

/// Sets this process up as the sink that `hello` asks for, and returns the answer.
///
/// A link calls this once, before it starts any thread, and after it has seen to it that the memory
/// limit will hold.
pub(crate) fn prepare(hello: &Hello) -> Welcome {
    if !is_confined() {
        terminal::detach();
    }
    if let Some(limit) = hello.memory_limit {
        memory_limit::set(limit);
        out_of_memory::watch();
    }
    output::WATCHES_CALLS.store(is_confined() || hello.memory_limit.is_some(), Relaxed);
    let _ = rustix::thread::set_name(&CString::from(c"offload-sink"));
    signals::survive_broken_pipes();
    overflow::install_handlers();
    panics::record_locations();
    let keys = if hello.wants_functions { registry::keys() } else { Vec::new() };
    let signatures = registry::functions().iter().map(|function| function.origin.signature);
    Welcome {
        layout: Layout::NATIVE,
        pid: std::process::id(),
        functions: keys.into_iter().zip(signatures).collect(),
        is_confined: Ok(is_confined()),
    }
}
