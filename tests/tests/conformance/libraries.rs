//! COI run functions in a C library.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, fs};

use offload::{Access, Buffer, ErrorKind, Pipeline, Process, offload};
use offload_tests::{Folder, succeed, tests};

use crate::support::*;

const SOURCE: &str = "
#include <stdint.h>
#include <string.h>
#define RUN_FUNCTION(name) void name(uint32_t count, void **buffers, uint64_t *lengths, \\
    void *misc, uint16_t misc_len, void *result, uint16_t result_len)

RUN_FUNCTION(echo) { if (misc) memcpy(result, misc, misc_len < result_len ? misc_len : result_len); }

RUN_FUNCTION(scale) {
    const float *from = buffers[0];
    float *to = buffers[count - 1];
    for (uint64_t i = 0; i < lengths[0] / sizeof *from; i++) to[i] = from[i] * *(uint8_t *)misc;
}

RUN_FUNCTION(fault) { *(volatile int *)misc = 1; }
";

#[offload]
fn arch() -> String {
    env::consts::ARCH.to_owned()
}

/// A process that has loaded the library, compiled for its CPU.
fn loaded() -> Process {
    let (process, folder) = (process(), Folder::new());
    let compiler = match arch_call().on(&process).run().unwrap().as_str() {
        env::consts::ARCH => "cc".to_owned(),
        "x86" => "i686-linux-gnu-gcc".to_owned(),
        other => format!("{other}-linux-gnu-gcc"),
    };
    let (source, library) = (folder.join("kernels.c"), folder.join("lib kernels.so"));
    fs::write(&source, SOURCE).unwrap();
    succeed(Command::new(compiler).args(["-shared", "-fPIC", "-o"]).args([&library, &source]));
    // SAFETY: the library has no initializer, and its functions keep to their arguments or crash.
    unsafe { process.load_library(library) }.unwrap();
    process
}

tests! {
    fn a_run_function_gets_misc_data_buffers_and_a_return_area() {
        let process = loaded();
        let (echo, scale) = (process.function("echo").unwrap(), process.function("scale").unwrap());
        assert_eq!(echo.call(b"Hello COI", [], 11).run().unwrap(), b"Hello COI\0\0");
        assert_eq!(echo.call(&[], [], 0).run().unwrap(), b"");
        assert_eq!(echo.call(&[7; 32_768], [], u16::MAX).run().unwrap()[32_767..32_769], [7, 0]);
        fails(echo.call(&[0; 32_769], [], 0).run(), ErrorKind::Limit, &["32769", "32768"]);

        let (from, mut to) = (Buffer::from_slice(&[1.5f32, -2.0]).unwrap(), Buffer::zeroed(2).unwrap());
        scale.call(&[2], [Access::read(&from), Access::write(&mut to)], 0).enqueue();
        let pipeline = Pipeline::new(&process).unwrap();
        scale.call(&[3], [Access::write::<f32>(&mut to)], 0).on(&pipeline).enqueue();
        assert_eq!(to.map(), [9.0, -12.0]);

        fails(echo.call(&[], [], 0).on(&self::process()).run(), ErrorKind::Misuse, &["another process"]);
        let crashed = process.function("fault").unwrap().call(&[], [], 0).run();
        assert_eq!(fails(crashed, ErrorKind::ProcessDied, &["fault"]).exit_status().unwrap().signal(), Some(libc::SIGSEGV));
    }

    fn a_bad_library_or_name_is_refused() {
        let (process, folder) = (loaded(), Folder::new());
        for name in ["missing", "memcpy", "ec\0ho"] {
            fails(process.function(name), ErrorKind::Misuse, &[name, "load_library"]);
        }
        fs::write(folder.join("text.so"), "not a library").unwrap();
        for name in ["text.so", "absent.so"] {
            // SAFETY: neither can be loaded.
            fails(unsafe { process.load_library(folder.join(name)) }, ErrorKind::Launch, &[name]);
        }
        assert_eq!(add_call(1, 1).on(&process).run().unwrap(), 2);
    }
}
