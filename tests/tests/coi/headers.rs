//! Our declarations of COI, restated in C for a compiler to compare with Intel's headers.

use std::ffi::c_void;
use std::fmt::Write;
use std::mem::offset_of;

#[allow(dead_code, reason = "only its declarations are compared")]
#[path = "../../../offload-sink/src/wire/coi/abi.rs"]
mod abi;

/// A type that C has too.
trait InC {
    fn name() -> String;
}

macro_rules! in_c {
    ($($rust:ty => $c:literal,)*) => {$(
        impl InC for $rust {
            fn name() -> String {
                $c.to_owned()
            }
        }
    )*};
}

// C's enums are compatible with `uint32_t`. Its `char` is a type apart, so see `compare`.
in_c! {
    () => "void",
    c_void => "void",
    i8 => "char",
    u8 => "uint8_t",
    u16 => "uint16_t",
    i32 => "int32_t",
    u32 => "uint32_t",
    u64 => "uint64_t",
    abi::Engine => "struct coiengine",
    abi::Process => "struct coiprocess",
    abi::Pipeline => "struct coipipeline",
    abi::Function => "struct coifunction",
    abi::Buffer => "struct coibuffer",
    abi::Event => "COIEVENT",
    abi::EngineInfo => "COI_ENGINE_INFO",
}

impl<T: InC> InC for *const T {
    fn name() -> String {
        format!("{} const *", T::name())
    }
}

impl<T: InC> InC for *mut T {
    fn name() -> String {
        format!("{} *", T::name())
    }
}

impl<T: InC, const N: usize> InC for [T; N] {
    fn name() -> String {
        format!("{}[{N}]", T::name())
    }
}

macro_rules! functions_in_c {
    (@fewer) => {};
    (@fewer $first:ident $($rest:ident)*) => { functions_in_c!($($rest)*); };
    ($($parameter:ident)*) => {
        impl<R: InC, $($parameter: InC),*> InC for unsafe extern "C" fn($($parameter),*) -> R {
            fn name() -> String {
                let parameters = <[String]>::join(&[$($parameter::name()),*], ", ");
                let parameters = if parameters.is_empty() { "void" } else { &parameters };
                format!("__typeof__({} (*)({parameters}))", R::name())
            }
        }
        functions_in_c!(@fewer $($parameter)*);
    };
}

functions_in_c!(A B C D E F G H I J K L M N O);

fn type_of<S, T: InC>(_field: impl Fn(S) -> T) -> String {
    T::name()
}

fn compare(theirs: &str, ours: String) -> String {
    // Rust has one type for `char` and `int8_t`, and this is COI's only use of the second.
    let ours =
        if theirs.contains("ProcessDestroy") { ours.replace("char", "int8_t") } else { ours };
    // GCC 12 does not match a pointer to a constant enum with one to its integer type.
    let ours = ours.replace("uint32_t const *", "COI_ACCESS_FLAGS const *");
    format!("__builtin_types_compatible_p(__typeof__({theirs}), {ours})")
}

/// What must be true in C.
pub fn claims() -> Vec<String> {
    let mut claims = Vec::new();
    // Each pattern names every field, so that nothing new escapes the comparison.
    macro_rules! functions {
        ($table:ident: $($name:ident)*) => {
            let _ = |abi::$table { $($name: _),* }| ();
            $(claims.push(compare(concat!("&", stringify!($name)), type_of(|it: abi::$table| it.$name)));)*
        };
    }
    macro_rules! fields {
        ($type:ident: $($name:ident)*) => {
            let (c, _) = (abi::$type::name(), |abi::$type { $($name: _),* }| ());
            claims.push(format!("sizeof({c}) == {}", size_of::<abi::$type>()));
            claims.push(format!("_Alignof({c}) == {}", align_of::<abi::$type>()));
            $(
                let name = stringify!($name);
                claims.push(format!("offsetof({c}, {name}) == {}", offset_of!(abi::$type, $name)));
                claims.push(compare(&format!("(({c} *)0)->{name}"), type_of(|it: abi::$type| it.$name)));
            )*
        };
    }
    functions!(Host: COIEngineGetCount COIEngineGetHandle COIEngineGetInfo
        COIProcessCreateFromMemory COIProcessGetFunctionHandles COIProcessDestroy
        COIPipelineCreate COIPipelineDestroy COIPipelineRunFunction COIEventRegisterCallback
        COIBufferCreate COIBufferWrite COIBufferRead COIBufferDestroy);
    functions!(Device: COIPipelineStartExecutingRunFunctions COIProcessWaitForShutdown);
    functions!(Events: COIEventWait);
    functions!(Proxy: COIProcessProxyFlush);
    fields!(Event: opaque);
    fields!(EngineInfo: DriverVersion ISA NumCores MiscFlags NumThreads CoreMaxFrequency Load
        PhysicalMemory PhysicalMemoryFree SwapMemory SwapMemoryFree
        VendorId DeviceId SubSystemId BoardStepping BoardSKU);
    claims.push(compare("COI_ACCESS_FLAGS", u32::name()));
    claims.push(compare("RunFunctionPtr_t", abi::RunFunction::name()));

    let codes = abi::CODE_NAMES.into_iter().chain(["COI_NUM_RESULTS"]).zip(0..);
    let constants = abi::CONSTANTS.iter().copied().chain(codes);
    claims.extend(constants.map(|(name, value)| format!("{name} == {value}")));
    claims
}

/// A C file that compiles only if every claim is true.
pub fn program(claims: &[String]) -> String {
    let mut text = "#include <stddef.h>\n".to_owned();
    for part in ["Engine", "Process", "Pipeline", "Event", "Buffer"] {
        writeln!(text, "#include <source/COI{part}_source.h>").unwrap();
    }
    text += "#include <sink/COIPipeline_sink.h>\n#include <sink/COIProcess_sink.h>\n";
    claims
        .iter()
        .for_each(|claim| writeln!(text, "_Static_assert({claim}, \"{claim}\");").unwrap());
    text
}
