//! COI's result codes, as errors.

use offload_sink::wire::coi::RUN_FUNCTION;
use offload_sink::wire::coi::abi::*;

use crate::{Error, ErrorKind, Result};

/// The error for a `function` of COI that gave `code`.
///
/// Its kind is `Limit` if the sink can go on, and otherwise `ProcessDied`.
pub(super) fn check(function: &str, code: Code) -> Result<()> {
    if code == COI_SUCCESS {
        return Ok(());
    }
    let kind = match code {
        COI_OUT_OF_MEMORY | COI_RESOURCE_EXHAUSTED | COI_RETRY => ErrorKind::Limit,
        _ => ErrorKind::ProcessDied,
    };
    let name = CODE_NAMES.get(code as usize).map_or(format!("result {code}"), |&name| name.into());
    Err(Error::new(kind, format!("{function} gave {name}; {}", remedy(function, code))))
}

fn remedy(function: &str, code: Code) -> String {
    let text = match (code, function) {
        (COI_RESOURCE_EXHAUSTED | COI_RETRY, "COIPipelineCreate") => {
            return format!(
                "use fewer pipelines and calling threads, for COI allows at most \
                 {COI_PIPELINE_MAX_PIPELINES}"
            );
        }
        (COI_OUT_OF_MEMORY | COI_RESOURCE_EXHAUSTED, _) => {
            "use smaller arguments and buffers, or fewer sinks on this card"
        }
        (COI_DOES_NOT_EXIST, "COIProcessGetFunctionHandles") => return export_remedy(),
        (COI_NOT_INITIALIZED, "COIProcessCreateFromMemory") => {
            "unset SINK_LD_TRACE_LOADED_OBJECTS, and check that the card is online"
        }
        (COI_RETRY, _) => "try again when the card is less busy",
        (COI_MISSING_DEPENDENCY | COI_UNDEFINED_SYMBOL, "COIProcessCreateFromMemory") => {
            "put the card's builds of the image's shared libraries in SINK_LD_LIBRARY_PATH, and \
             build against a glibc no newer than the card's"
        }
        (COI_BINARY_AND_HARDWARE_MISMATCH, _) => {
            "the image, or a library in SINK_LD_LIBRARY_PATH, is for another kind of card"
        }
        (COI_INVALID_FILE, _) => {
            "the image must be a dynamically linked 64-bit executable, as `cargo offload build \
             --card x86_64-unknown-linux-gnu@knl` makes"
        }
        (COI_PROCESS_DIED, _) => "the sink has ended, and its stderr may say why",
        (COI_VERSION_MISMATCH, _) => "install the same release of MPSS on the host and on the card",
        (COI_AUTHENTICATION_FAILURE, _) => "give this user an account on the card, with `micctrl`",
        (
            COI_NOT_INITIALIZED
            | COI_DOES_NOT_EXIST
            | COI_TIME_OUT_REACHED
            | COI_BAD_PORT
            | COI_COMM_NOT_INITIALIZED,
            _,
        ) => "check with `micctrl --status` that the card is online, and that it runs coi_daemon",
        _ => "check the card with `miccheck`, and if it is well, report this as a bug in offload",
    };
    text.to_owned()
}

/// What to do about an image in which COI cannot find the run function.
pub(super) fn export_remedy() -> String {
    format!(
        "build it with `cargo offload build --card x86_64-unknown-linux-gnu@knl`, or put this line \
         in the `main` of its build.rs: \
         println!(\"cargo::rustc-link-arg=-Wl,--export-dynamic-symbol={}\");",
        RUN_FUNCTION.to_string_lossy()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_failure_has_its_name_and_only_a_shortage_spares_the_sink() {
        for (code, name) in (0..).zip(CODE_NAMES).skip(1).chain([(99, "result 99")]) {
            let error = check("COIBufferCreate", code).unwrap_err();
            assert!(error.to_string().starts_with(&format!("COIBufferCreate gave {name}; ")));
            let spares =
                ["COI_OUT_OF_MEMORY", "COI_RETRY", "COI_RESOURCE_EXHAUSTED"].contains(&name);
            assert_eq!(error.kind() == ErrorKind::Limit, spares, "{error}");
        }
    }
}
