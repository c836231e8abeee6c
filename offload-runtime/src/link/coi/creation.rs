//! Having COI create a process.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use offload_sink::wire::coi::IMAGE_NAME;
use offload_sink::wire::coi::abi::{self, Host};

use super::library::{self, Coi};
use super::process::Process;
use super::raw::{Handle, Recipe, pointer_to};
use super::{ending, interrupt, results};
use crate::Result;

pub(super) fn create(coi: &Coi, mut recipe: Recipe) -> Result<Arc<Process>> {
    let own_copy = coi.emulator.as_ref().map(|it| it.prepare(&mut recipe)).transpose()?;
    let host = own_copy.as_ref().map_or(coi.host, |copy| copy.host);
    ending::before_the_library_is_unloaded();
    let handle =
        Handle::new(interrupt::keeping_the_handler(&host, || create_from_memory(&host, &recipe))?);
    let emulated = own_copy.map(|copy| copy.adopt(handle)).transpose()?;
    let (life, state, changed) = Default::default();
    let process =
        Arc::new(Process { life, handle, emulated, state, changed, host, events: coi.events });
    ending::keep(&process).map(|()| process)
}

fn create_from_memory(host: &Host, recipe: &Recipe) -> Result<*mut abi::Process> {
    let [args, env] = [&recipe.startup.args, &recipe.startup.env].map(|texts| {
        Vec::from_iter(texts.iter().map(|text| CString::new(&text[..]).expect("it holds no NUL")))
    });
    let [argv, envp] = [&args, &env].map(|texts| -> Vec<*const c_char> {
        let end = (!texts.is_empty()).then_some(ptr::null());
        texts.iter().map(|text| CStr::as_ptr(text)).chain(end).collect()
    });
    let (engine, mut process) = (library::engine(host, recipe.card)?, ptr::null_mut());
    // SAFETY: each pointer is null where COI allows it, or to what outlives the call. COI changes
    // neither array.
    let code = unsafe {
        (host.COIProcessCreateFromMemory)(
            engine,
            IMAGE_NAME.as_ptr(),
            recipe.image.as_ptr().cast(),
            recipe.image.len() as u64,
            args.len() as c_int,
            pointer_to(&argv).cast_mut(),
            false.into(),
            pointer_to(&envp).cast_mut(),
            true.into(),
            ptr::null(),
            // The card then takes memory for buffers as they need it.
            0,
            recipe.library_path.as_ptr(),
            ptr::null(),
            0,
            &mut process,
        )
    };
    results::check("COIProcessCreateFromMemory", code).map(|()| process)
}
