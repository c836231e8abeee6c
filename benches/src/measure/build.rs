//! `build`: a cold debug build of a crate with one function, and what each further function adds.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::time;
use crate::trial::Figures;

/// The folder of this package, as it was when the benchmark was built.
pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

const SAXPY: &str = "(a: f32, x: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}";

const FURTHER_FUNCTIONS: u8 = 200;

/// `main` must print 5. Each further function gets `attribute`.
pub fn cold(dependencies: &str, main: &str, attribute: &str) -> Result<Figures> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let package = "[package]\nname = \"one\"\nedition = \"2024\"\n[workspace]\n[dependencies]";
    fs::write(root.join("Cargo.toml"), format!("{package}\n{dependencies}\n"))?;
    fs::copy(Path::new(PACKAGE).join("Cargo.lock"), root.join("Cargo.lock"))?;
    fs::create_dir(root.join("src"))?;
    fs::write(root.join("src/main.rs"), main)?;

    let cargo = |subcommand| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([subcommand, "--quiet"]).current_dir(root);
        // No cache may make the build a warm one.
        cargo.env("RUSTC_WRAPPER", "").env("CARGO_TARGET_DIR", root.join("target"));
        let status = cargo.env("CARGO_BUILD_BUILD_DIR", root.join("target")).status()?;
        ensure!(status.success(), "`cargo {subcommand}` ended with {status}");
        Ok(())
    };
    cargo("fetch")?;
    let seconds = time(|| cargo("build"))?;
    let output = Command::new(root.join("target/debug/one")).output()?;
    ensure!(output.stdout == b"5\n", "wrong result from the program: {output:?}");

    // In a library, they are compiled although nothing calls them.
    let rebuild = |count| {
        let functions = (0..count).map(|n| format!("{attribute} pub fn saxpy{n}{SAXPY}\n"));
        fs::write(root.join("src/lib.rs"), String::from_iter(functions))?;
        time(|| cargo("build"))
    };
    let without = rebuild(0)?;
    Ok(vec![seconds, (rebuild(FURTHER_FUNCTIONS)? - without) / f64::from(FURTHER_FUNCTIONS)])
}
