//! The part of Intel's COI interface that we use, under Intel's own names.
//!
//! `tests/tests/coi.rs` includes this file and has a C compiler compare it with Intel's headers, so
//! it refers to nothing else in the crate.
#![allow(missing_docs, non_snake_case, reason = "Intel's headers document these names")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

pub const HOST_LIBRARY: &CStr = c"libcoi_host.so.0";
pub const DEVICE_LIBRARY: &CStr = c"libcoi_device.so.0";

/// A `COIRESULT`.
pub type Code = u32;

/// The name of each [`Code`].
pub const CODE_NAMES: [&str; 31] = [
    "COI_SUCCESS",
    "COI_ERROR",
    "COI_NOT_INITIALIZED",
    "COI_ALREADY_INITIALIZED",
    "COI_ALREADY_EXISTS",
    "COI_DOES_NOT_EXIST",
    "COI_INVALID_POINTER",
    "COI_OUT_OF_RANGE",
    "COI_NOT_SUPPORTED",
    "COI_TIME_OUT_REACHED",
    "COI_MEMORY_OVERLAP",
    "COI_ARGUMENT_MISMATCH",
    "COI_SIZE_MISMATCH",
    "COI_OUT_OF_MEMORY",
    "COI_INVALID_HANDLE",
    "COI_RETRY",
    "COI_RESOURCE_EXHAUSTED",
    "COI_ALREADY_LOCKED",
    "COI_NOT_LOCKED",
    "COI_MISSING_DEPENDENCY",
    "COI_UNDEFINED_SYMBOL",
    "COI_PENDING",
    "COI_BINARY_AND_HARDWARE_MISMATCH",
    "COI_PROCESS_DIED",
    "COI_INVALID_FILE",
    "COI_EVENT_CANCELED",
    "COI_VERSION_MISMATCH",
    "COI_BAD_PORT",
    "COI_AUTHENTICATION_FAILURE",
    "COI_COMM_NOT_INITIALIZED",
    "COI_INCORRECT_FORMAT",
];

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: u32 = $value;)*
        /// Every constant, by name.
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    COI_SUCCESS = 0,
    COI_NOT_INITIALIZED = 2,
    COI_DOES_NOT_EXIST = 5,
    COI_TIME_OUT_REACHED = 9,
    COI_OUT_OF_MEMORY = 13,
    COI_RETRY = 15,
    COI_RESOURCE_EXHAUSTED = 16,
    COI_MISSING_DEPENDENCY = 19,
    COI_UNDEFINED_SYMBOL = 20,
    COI_BINARY_AND_HARDWARE_MISMATCH = 22,
    COI_PROCESS_DIED = 23,
    COI_INVALID_FILE = 24,
    COI_VERSION_MISMATCH = 26,
    COI_BAD_PORT = 27,
    COI_AUTHENTICATION_FAILURE = 28,
    COI_COMM_NOT_INITIALIZED = 29,

    COI_DEVICE_MIC = 2,
    COI_DEVICE_KNC = 4,
    COI_DEVICE_KNL = 5,

    COI_SINK_READ = 1,
    COI_SINK_WRITE = 2,
    COI_SINK_WRITE_ENTIRE = 3,

    COI_BUFFER_NORMAL = 1,
    COI_COPY_UNSPECIFIED = 0,

    COI_PIPELINE_MAX_PIPELINES = 512,
    COI_PIPELINE_MAX_IN_BUFFERS = 16384,
    COI_PIPELINE_MAX_IN_MISC_DATA_LEN = 32768,
}

macro_rules! opaque {
    ($($name:ident),*) => {$(
        /// What a handle points to.
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(Engine, Process, Pipeline, Function, Buffer);

/// A `COIEVENT`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Event {
    pub opaque: [u64; 2],
}

/// A `COI_ENGINE_INFO`.
#[repr(C)]
pub struct EngineInfo {
    pub DriverVersion: [i32; 255],
    pub ISA: u32,
    pub NumCores: u32,
    pub MiscFlags: u32,
    pub NumThreads: u32,
    pub CoreMaxFrequency: u32,
    pub Load: [u32; 1024],
    pub PhysicalMemory: u64,
    pub PhysicalMemoryFree: u64,
    pub SwapMemory: u64,
    pub SwapMemoryFree: u64,
    pub VendorId: u16,
    pub DeviceId: u16,
    pub SubSystemId: u16,
    pub BoardStepping: u16,
    pub BoardSKU: u16,
}

/// A `COI_EVENT_CALLBACK`.
pub type EventCallback = unsafe extern "C" fn(Event, Code, *const c_void);

/// A `RunFunctionPtr_t`.
pub type RunFunction =
    unsafe extern "C" fn(u32, *mut *mut c_void, *mut u64, *mut c_void, u16, *mut c_void, u16);

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident($($parameter:ident: $type:ty),* $(,)?);)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> Code,)*
        }

        impl $table {
            /// Looks every function up, or names the first that is missing.
            ///
            /// # Safety
            /// `address` gives the addresses of COI's functions.
            pub unsafe fn find(
                address: impl Fn(&str) -> Option<NonNull<c_void>>,
            ) -> Result<Self, &'static str> {
                Ok(Self {$($name: {
                    type Pointer = unsafe extern "C" fn($($type),*) -> Code;
                    let found = address(stringify!($name)).ok_or(stringify!($name))?;
                    // SAFETY: this is the type that COI's headers give the function.
                    unsafe { std::mem::transmute::<NonNull<c_void>, Pointer>(found) }
                },)*})
            }
        }
    };
}

functions! {
    /// The source's functions.
    Host {
        COIEngineGetCount(device: u32, count: *mut u32);
        COIEngineGetHandle(device: u32, index: u32, engine: *mut *mut Engine);
        COIEngineGetInfo(engine: *mut Engine, size: u32, info: *mut EngineInfo);
        COIProcessCreateFromMemory(
            engine: *mut Engine,
            name: *const c_char,
            image: *const c_void,
            image_len: u64,
            argc: c_int,
            argv: *mut *const c_char,
            copy_environment: u8,
            more_environment: *mut *const c_char,
            proxy_output: u8,
            reserved: *const c_char,
            buffer_space: u64,
            library_path: *const c_char,
            origin: *const c_char,
            origin_offset: u64,
            process: *mut *mut Process,
        );
        COIProcessGetFunctionHandles(
            process: *mut Process,
            count: u32,
            names: *mut *const c_char,
            functions: *mut *mut Function,
        );
        COIProcessDestroy(
            process: *mut Process,
            milliseconds: i32,
            force: u8,
            exit_code: *mut i8,
            signal: *mut u32,
        );
        COIPipelineCreate(
            process: *mut Process,
            cpu_mask: *mut u64,
            stack_size: u32,
            pipeline: *mut *mut Pipeline,
        );
        COIPipelineDestroy(pipeline: *mut Pipeline);
        COIPipelineRunFunction(
            pipeline: *mut Pipeline,
            function: *mut Function,
            buffer_count: u32,
            buffers: *const *mut Buffer,
            access: *const u32,
            dependency_count: u32,
            dependencies: *const Event,
            misc: *const c_void,
            misc_len: u16,
            return_area: *mut c_void,
            return_len: u16,
            completion: *mut Event,
        );
        COIEventRegisterCallback(
            event: Event,
            callback: EventCallback,
            data: *const c_void,
            flags: u64,
        );
        COIBufferCreate(
            size: u64,
            kind: u32,
            flags: u32,
            initial_data: *const c_void,
            process_count: u32,
            processes: *const *mut Process,
            buffer: *mut *mut Buffer,
        );
        COIBufferWrite(
            buffer: *mut Buffer,
            offset: u64,
            data: *const c_void,
            len: u64,
            copy_type: u32,
            dependency_count: u32,
            dependencies: *const Event,
            completion: *mut Event,
        );
        COIBufferRead(
            buffer: *mut Buffer,
            offset: u64,
            data: *mut c_void,
            len: u64,
            copy_type: u32,
            dependency_count: u32,
            dependencies: *const Event,
            completion: *mut Event,
        );
        COIBufferDestroy(buffer: *mut Buffer);
    }
}

functions! {
    /// The source's polling of events, which only Intel's library for cards gets right.
    Events {
        COIEventWait(
            count: u16,
            events: *const Event,
            milliseconds: i32,
            wait_for_all: u8,
            signaled_count: *mut u32,
            signaled: *mut u32,
        );
    }
}

functions! {
    /// The sink's functions.
    Device {
        COIPipelineStartExecutingRunFunctions();
        COIProcessWaitForShutdown();
    }
}

functions! {
    /// The sink's forwarding of output, which a library whose sinks share the source's outputs lacks.
    Proxy {
        COIProcessProxyFlush();
    }
}
