//! `cargo offload info`: starts a sink on each engine as the user's program would, and reports.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Target;
use offload::__private::cards::{can_be_a_sink, on_behalf_of};
use offload::{Engine, EngineInfo, Process};

use crate::args::Args;
use crate::cargo;

pub fn print(args: &Args) -> Result<ExitCode> {
    ensure!(args.cards.is_empty(), "`info` builds nothing; pass --card to `cargo offload build`");
    let engines = Engine::all()?;
    let programs = programs(args)?;
    let mut all_work = true;
    for engine in &engines {
        println!("{engine}");
        all_work &= describe(engine, &programs);
    }
    Ok(if all_work { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether the engine works.
fn describe(engine: &Engine, programs: &[PathBuf]) -> bool {
    let mut works = true;
    let mut complain = |error: offload::Error| {
        field("problem", &error.to_string());
        works = false;
    };
    let mut usable = None;
    for program in programs {
        let (process, image) = on_behalf_of(program, || Process::new(engine));
        image.iter().for_each(|image| field("image", image));
        match process {
            Ok(_) => usable = Some(program),
            Err(error) => complain(error),
        }
    }
    if programs.is_empty() {
        field("image", "none is built here; run `cargo offload build`, or name an executable");
    }
    match usable.map_or_else(|| engine.info(), |usable| on_behalf_of(usable, || engine.info()).0) {
        Ok(info) => print_hardware(&info),
        Err(error) if usable.is_some() || programs.is_empty() => complain(error),
        // What is wrong has been said.
        Err(_) => {}
    }
    works
}

fn print_hardware(info: &EngineInfo) {
    field("hardware", &info.to_string());
    let caches = info.caches.iter().filter(|cache| cache.holds_data);
    let caches: Vec<_> = caches.map(|c| format!("L{} {} KiB", c.level, c.size >> 10)).collect();
    field("caches", &caches.join(", "));
    field("features", &info.features.join(" "));
}

fn field(name: &str, text: &str) {
    if !text.is_empty() {
        println!("  {name:<9} {}", text.trim_end().replace('\n', "\n            "));
    }
}

/// The executables that were named, or else those of the package that are built and use offload.
fn programs(args: &Args) -> Result<Vec<PathBuf>> {
    let named: Vec<_> = args.words.iter().chain(&args.rest).map(PathBuf::from).collect();
    for path in &named {
        let uses_offload =
            path.is_file() && can_be_a_sink(path).context(path.display().to_string())?;
        ensure!(uses_offload, "{} is not an executable that uses offload", path.display());
    }
    if !named.is_empty() || !(args.has("--manifest-path") || is_in_a_package()) {
        return Ok(named);
    }
    let metadata = cargo::metadata(args)?;
    let mut folder = cargo::target_dir(args, &metadata)?;
    folder.extend(args.values("--target").last());
    folder.push(match args.values("--profile").last().and_then(|profile| profile.to_str()) {
        None if args.has("--release") => "release",
        None | Some("dev" | "test") => "debug",
        Some("bench") => "release",
        Some(custom) => custom,
    });
    let packages = cargo::selected_packages(args, &metadata);
    let takes_all = !args.has("--bin") && !args.has("--example");
    let path = |target: &Target| {
        let is_in = |flag| args.values(flag).any(|name| *name == *target.name);
        if target.is_bin() && (takes_all || is_in("--bin")) {
            return Some(folder.join(&target.name));
        }
        (target.is_example() && is_in("--example"))
            .then(|| folder.join("examples").join(&target.name))
    };
    let paths = packages.iter().flat_map(|package| &package.targets).filter_map(path);
    Ok(paths.filter(|path| can_be_a_sink(path).unwrap_or(false)).collect())
}

fn is_in_a_package() -> bool {
    let has_manifest = |folder: &Path| folder.join("Cargo.toml").exists();
    std::env::current_dir().is_ok_and(|current| current.ancestors().any(has_manifest))
}
