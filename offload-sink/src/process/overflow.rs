//! A sink's last act on a fatal signal: noting whose fault it is, and reporting a stack overflow, which
//! Rust does only in a process whose `main` ran.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

const HANDLER_STACK: usize = 64 << 10;

/// How far from the end of the stack a fault counts as an overflow.
const GUARD: usize = 64 << 10;

thread_local! {
    static STACK_END: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn install_handlers() {
    let fatal = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
    fatal.into_iter().for_each(install_handler);
}

fn install_handler(signal: c_int) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler allocates nothing. Its walk of the stack may
    // wait for the loader's lock, which is recursive.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        // Leave a handler that a sanitizer or a library has set.
        libc::sigaction(signal, ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            action.sa_sigaction = on_fault as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    const TEXT: &[u8] = b"\nan offloaded function has overflowed its stack; \
        give its pipeline a larger `stack_size`\n";
    let end = STACK_END.get();
    // SAFETY: the kernel passes a valid `siginfo_t`, and both calls are async-signal-safe.
    unsafe {
        // A signal that was sent to the whole process may land on any thread.
        if (*info).si_code > 0 || (*info).si_code == libc::SI_TKILL {
            super::suspects::blame_this_thread(super::out_of_memory::is_the_cause_of(signal));
        }
        if signal == libc::SIGSEGV && end != 0 && (*info).si_addr().addr().abs_diff(end) < GUARD {
            libc::write(libc::STDERR_FILENO, TEXT.as_ptr().cast(), TEXT.len());
        }
        // The default action is back, and takes effect when this returns.
        libc::raise(signal);
    }
}

/// While this lives, the handler can run on a thread whose stack is full.
pub(crate) struct Report {
    _handler_stack: Vec<u8>,
}

impl Report {
    pub(crate) fn for_this_thread() -> Self {
        let mut stack = Vec::<u8>::with_capacity(HANDLER_STACK);
        // SAFETY: the attributes are read only after they are filled in. The handler's stack is
        // unregistered before it is freed.
        unsafe {
            let mut attributes = mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                let (mut end, mut size) = (ptr::null_mut(), 0);
                libc::pthread_attr_getstack(&attributes, &mut end, &mut size);
                libc::pthread_attr_destroy(&mut attributes);
                STACK_END.set(end.addr());
            }
            let ss_sp = stack.as_mut_ptr().cast();
            let handler_stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: HANDLER_STACK };
            libc::sigaltstack(&handler_stack, ptr::null_mut());
        }
        Self { _handler_stack: stack }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let (ss_sp, ss_flags) = (ptr::null_mut(), libc::SS_DISABLE);
        // SAFETY: this only unregisters the stack.
        unsafe {
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags, ss_size: 0 }, ptr::null_mut())
        };
    }
}
