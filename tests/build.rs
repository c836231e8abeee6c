//! The `coi` engine finds a sink's run function by name, so the executable must export it.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=offload_run");
    println!("cargo::rerun-if-changed=build.rs");
}
