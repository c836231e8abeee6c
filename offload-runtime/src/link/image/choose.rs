//! Which executable an engine runs.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use offload_sink::process::is_in_main_executable;

use super::arch::{Arch, generation};
use super::bundle::Part;
use super::elf::Elf;
use super::layout::{Artifact, Kind};
use super::library::OwnLibrary;
use super::platform::Libc;
use super::program::Program;
use super::running::is_same_file;
use super::{Image, Platform, features, stale};
use crate::link::Launch;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

fn refusal(text: String) -> Error {
    Error::new(ErrorKind::Launch, text)
}

/// Chooses the executable for a sink on `platform`.
///
/// In order: the builder's image, `OFFLOAD_IMAGE`, the best bundled card that the CPU supports, this
/// executable, and its counterpart in Cargo's target directory.
pub(crate) fn select(platform: &Platform, launch: &Launch) -> Result<Image> {
    if let Some(image) = select_as_stand_in(platform) {
        return image;
    }
    let running = Program::running();
    match named(launch) {
        Some((path, by)) if is_in_main_executable() => {
            check_named(&path, by, running.ok(), platform)
        }
        Some((path, by)) => match check_named(&path, by, running.ok(), platform)? {
            image if image.is_this_executable() => {
                Err(in_a_library("the program that loaded it is not their image"))
            }
            image => Ok(image),
        },
        None if is_in_main_executable() => {
            let unreadable = |error| refusal(format!("cannot open this program's file: {error}"));
            of_program(running.map_err(unreadable)?, platform)
        }
        None if platform.is_local() => {
            let unusable = |error| {
                in_a_library(&format!(
                    "it cannot be preloaded into the program that loaded it, as {error}"
                ))
            };
            let library = Some(OwnLibrary::find().map_err(unusable)?);
            Ok(Image { library, ..Image::new(running.map_err(unusable)?, None, platform) })
        }
        None => Err(in_a_library("that can be a sink only on the engine `local`")),
    }
}

/// The program whose images this process starts instead of its own, and the last one chosen.
static STAND_IN: Mutex<Option<(PathBuf, Option<String>)>> = Mutex::new(None);

/// Runs `launch`, during which each sink gets the image that `program` would choose. Returns the
/// name of that image too, if one was chosen.
pub fn on_behalf_of<R>(program: &Path, launch: impl FnOnce() -> R) -> (R, Option<String>) {
    *STAND_IN.locked() = Some((program.to_owned(), None));
    let outcome = launch();
    (outcome, STAND_IN.locked().take().and_then(|(_, chosen)| chosen))
}

fn select_as_stand_in(platform: &Platform) -> Option<Result<Image>> {
    let mut stand_in = STAND_IN.locked();
    let (program, chosen) = stand_in.as_mut()?;
    let image = select_for(program, platform);
    *chosen = image.as_ref().ok().map(Image::name);
    Some(image)
}

/// What [`select`] would choose in the program at `path`.
pub(super) fn select_for(path: &Path, platform: &Platform) -> Result<Image> {
    let unreadable = |error| refusal(format!("cannot open {}: {error}", path.display()));
    let host = Program::at(path).map_err(unreadable)?;
    match named(&Launch::default()) {
        Some((path, by)) => check_named(&path, by, Some(host), platform),
        None => of_program(host, platform),
    }
}

fn in_a_library(obstacle: &str) -> Error {
    refusal(format!(
        "the offloaded functions are in a shared library, and {obstacle}; build an executable that links \
         the same crate, and name it in OFFLOAD_IMAGE or with `ProcessBuilder::image`"
    ))
}

/// The image that the user named, and where.
fn named(launch: &Launch) -> Option<(PathBuf, &'static str)> {
    if let Some(path) = &launch.image {
        return Some((path.clone(), "`ProcessBuilder::image`"));
    }
    let path = PathBuf::from(env::var_os("OFFLOAD_IMAGE")?);
    let path = match path.to_str() {
        Some(text) if !path.exists() => text.trim().into(),
        _ => path,
    };
    (!path.as_os_str().is_empty()).then_some((path, "OFFLOAD_IMAGE"))
}

fn check_named(
    path: &Path,
    by: &str,
    host: Option<Arc<Program>>,
    platform: &Platform,
) -> Result<Image> {
    let unusable = |cause: &dyn std::fmt::Display| {
        refusal(format!(
            "cannot use the image {}, which {by} names: {cause}; name the executable that `cargo \
             build --target {}` makes",
            path.display(),
            platform.triple()
        ))
    };
    let card = Program::at(path).map_err(|error| unusable(&error))?;
    let contents = card.contents(None).map_err(|error| unusable(&error))?;
    let is_elf = Elf::read(&contents).map_err(|error| unusable(&error))?.is_some();
    if is_elf && !platform.may_run(card.arch) {
        let built_for = card.arch.map_or("another architecture", |arch| arch.triple);
        let built_for = built_for.split('-').next().unwrap_or_default();
        return Err(unusable(&format!("it is for {built_for}, and the engine is {platform}")));
    }
    match host {
        Some(host) if is_same_file(&host.metadata, &card.metadata) => {
            Ok(Image::new(host, None, platform))
        }
        Some(host) => stale::check(&host, &card).map(|()| Image::new(card, None, platform)),
        None => Ok(Image::new(card, None, platform)),
    }
}

/// The best of `cards` that `platform` supports.
pub(super) fn best_card<'a>(cards: &'a [Part], platform: &Platform) -> Option<&'a Part> {
    let supported = cards.iter().filter(|Part { build, .. }| {
        platform.runs_target(&build.triple) && platform.lacks(&build.features).is_empty()
    });
    // Of equal cards, the first that was named.
    supported.rev().max_by_key(|Part { build, .. }| {
        // A musl card is static and runs anywhere, but a glibc card needs glibc.
        let libc = Libc::of_triple(&build.triple);
        let loads = libc == Some(Libc::Musl) || platform.libc != Some(Libc::Musl);
        let speed = (generation(&build.triple), features::rank(&build.features));
        (loads, speed, libc == platform.libc.or(Some(Libc::Musl)), build.cpu.is_none())
    })
}

fn of_program(host: Arc<Program>, platform: &Platform) -> Result<Image> {
    if platform.is_local() && host.is_running() && host.cards().is_empty() {
        return Ok(Image::new(host, None, platform));
    }
    let own_features = host.features();
    let same_arch = host.arch == platform.arch && (host.arch.is_some() || platform.is_local());
    let host_runs = same_arch && platform.lacks(&own_features).is_empty();
    if let Some(card) = best_card(host.cards(), platform).cloned() {
        // Elsewhere even a plainer card comes first, for it may have been built for an older glibc.
        let host_is_better = host_runs
            && platform.is_local()
            && features::rank(&own_features) > features::rank(&card.build.features);
        return Ok(Image::new(host, (!host_is_better).then_some(card), platform));
    }
    let other_libc = platform.libc.zip(host.libc).is_some_and(|(its, ours)| its != ours);
    if host_runs && !other_libc {
        return Ok(Image::new(host, None, platform));
    }
    let artifact = Artifact::at(&host.path());
    let mut builds = artifact.as_ref().map(|own| own.builds_for(platform)).unwrap_or_default();
    // A plain build for the host's own target most likely had the same flags as the host.
    builds.retain(|build| !same_arch || build.libc() != host.libc);
    let open = |build: &Artifact| {
        let unreadable = |e| refusal(format!("cannot open {}: {e}", build.path().display()));
        let card = Program::at(&build.path()).map_err(unreadable)?;
        stale::check(&host, &card).map(|()| Image::new(card, None, platform))
    };
    match builds.iter().map(open).reduce(|best, next| best.or_else(|first| next.or(Err(first)))) {
        Some(outcome) => outcome,
        None if host_runs => Ok(Image::new(host, None, platform)),
        None => Err(nothing_suits(&host, artifact, platform)),
    }
}

fn nothing_suits(host: &Program, artifact: Option<Artifact>, platform: &Platform) -> Error {
    let triple = platform.triple();
    let mut text = format!("there is no card executable for {platform}");
    let lacking = |features: &[String]| platform.lacks(features).join(", ");
    let same_arch = host.arch == platform.arch && host.arch.is_some();
    if same_arch {
        text += &format!("; its CPU lacks {}, which this program uses", lacking(&host.features()));
    }
    for Part { build, .. } in host.cards() {
        text += &match platform.runs_target(&build.triple) {
            true => format!("; the bundled {build} needs {}", lacking(&build.features)),
            false => format!("; the bundled {build} is for another architecture"),
        };
    }
    let flags = artifact.as_ref().map(Artifact::flags).unwrap_or_default();
    // Naming the baseline overrides a `target-cpu` in the user's own flags.
    let cpu = match platform.arch {
        Some(Arch { name: "x86_64", .. }) if same_arch => "@x86-64",
        _ if same_arch => "@generic",
        _ => "",
    };
    let bundle = |verb| format!("`cargo offload {verb} --card {triple}{cpu}{flags}`");
    text += &match artifact.map(|own| own.for_target(&triple)) {
        Some(card) if card.kind == Kind::Test => format!(
            "; run {}, or `{}` and name that executable in OFFLOAD_IMAGE",
            bundle("test"),
            card.command()
        ),
        _ if same_arch || !host.cards().is_empty() => format!("; run {}", bundle("build")),
        Some(card) => format!("; run `{}`, which makes {}", card.command(), card.path().display()),
        None => format!(
            "; bundle one with {}, or run `cargo build --target {triple}` and name that \
             executable in OFFLOAD_IMAGE",
            bundle("build")
        ),
    };
    refusal(text)
}
