//! Compiles the C parser.

fn main() {
    println!("cargo::rerun-if-changed=src/sheet.c");
    // An optimizer may remove the faults that the examples are there to show.
    cc::Build::new().file("src/sheet.c").opt_level(0).compile("sheet");
}
