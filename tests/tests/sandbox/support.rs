//! The sinks that these tests compare.

use std::env;
use std::fmt::Debug;

use offload::{Engine, ErrorKind, Process, ProcessBuilder, Sandbox, offload};

pub fn engine(item: &str) -> Engine {
    Engine::parse_list(item).unwrap().remove(0)
}

/// One for each link that can carry a sandbox.
pub fn links() -> [Engine; 2] {
    [Engine::local(), engine(&format!("emulate:{}-unknown-linux-gnu", env::consts::ARCH))]
}

/// Those, and one with a shell on the far side.
pub fn engines() -> [Engine; 3] {
    let [local, stream] = links();
    [local, stream, engine("exec:env")]
}

pub fn builder(engine: &Engine) -> ProcessBuilder {
    Process::builder(engine).sandbox(Sandbox::new())
}

pub fn confined(engine: &Engine) -> Process {
    builder(engine).build().unwrap()
}

#[track_caller]
pub fn fails<T: Debug>(result: offload::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[offload]
pub fn add(a: u64, b: u64) -> u64 {
    a + b
}
