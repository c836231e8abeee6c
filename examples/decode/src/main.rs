//! Describes each PNG or XML file that is named.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

use offload_decode::{decode_png, text_of_xml};

fn describe(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    if bytes.starts_with(b"\x89PNG") {
        decode_png(&bytes).map(|image| format!("{} × {} pixels", image.width, image.height))
    } else {
        text_of_xml(&bytes).map(|text| format!("{text:?}"))
    }
}

fn main() -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for path in env::args_os().skip(1) {
        match describe(path.as_ref()) {
            Ok(description) => println!("{}: {description}", path.display()),
            Err(error) => {
                eprintln!("{}: {error}", path.display());
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}
