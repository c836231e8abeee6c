//! `cargo offload`: builds a program for its host and its cards, and bundles them into one file.

mod args;
mod build;
mod card;
mod cargo;
mod info;
mod plan;
mod runner;
mod toolchain;

use std::env;
use std::process::ExitCode;

use anyhow::Result;

use args::{Args, Request, Verb};

const HELP: &str = "\
Builds a program for its host and its cards, and bundles them into one file.

Usage: cargo offload build [--card CARD]... [CARGO'S FLAGS]
       cargo offload run   [--card CARD]... [CARGO'S FLAGS] [-- ARGS]
       cargo offload test  [--card CARD]... [CARGO'S FLAGS] [FILTER] [-- ARGS]
       cargo offload info  [CARGO'S FLAGS | EXECUTABLE...]

Commands:
  build  Put the bundled executables at Cargo's usual paths
  run    Build, bundle and run one
  test   Build, bundle and run the tests
  info   List the engines in OFFLOAD_ENGINES, their hardware, and the image that each would run

Options:
      --card TRIPLE[@CPU]  A card, such as aarch64-unknown-linux-gnu or
                           x86_64-unknown-linux-gnu@x86-64-v4. It may repeat. The default is
                           `cards = [...]` under [package.metadata.offload]
      --zigbuild           Link the cards with cargo-zigbuild. A glibc version after a triple,
                           as in aarch64-unknown-linux-gnu.2.17, does so for that card
  -h, --help               Print this text
  -V, --version            Print the version";

fn main() -> ExitCode {
    run().unwrap_or_else(|error| match error.downcast_ref::<cargo::Failed>() {
        // Cargo has said why.
        Some(failed) => failed.exit_code(),
        None => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    })
}

fn run() -> Result<ExitCode> {
    match Request::parse(env::args_os().skip(1))? {
        Request::Help => println!("{HELP}"),
        Request::Version => println!("cargo-offload {}", env!("CARGO_PKG_VERSION")),
        Request::Runner(command) => match runner::stand_in(&command)? {},
        Request::Command(args) => return command(&args),
    }
    Ok(ExitCode::SUCCESS)
}

fn command(args: &Args) -> Result<ExitCode> {
    match args.verb {
        Verb::Info => return info::print(args),
        // Cargo cannot build doctests without running them, so they get no cards.
        Verb::Test if args.has("--doc") => match cargo::become_it(&mut runner::command(args))? {},
        _ if args.only_builds() => {
            for executable in &build::all(args)?.executables {
                let path = executable.bundle()?;
                cargo::status(args, "Bundled", path.display());
            }
        }
        _ => match runner::run_with(&build::all(args)?, args)? {},
    }
    Ok(ExitCode::SUCCESS)
}
