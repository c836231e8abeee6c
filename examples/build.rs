//! Compiles the C parser, and exports the run function that the `coi` engine looks for.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=offload_run");
    println!("cargo::rerun-if-changed=src/sheet.c");
    // An optimizer may remove the faults that the examples are there to show.
    cc::Build::new().file("src/sheet.c").opt_level(0).compile("sheet");
}
