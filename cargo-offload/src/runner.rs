//! `run` and `test`. Cargo does the running, with this program as its runner, so that the choice of
//! executable, the environment and the working directory are exactly Cargo's. The runner writes the
//! bundles, because Cargo puts its plain executables back just before.

use std::convert::Infallible;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cargo_metadata::cargo_platform::Platform;
use offload::__private::cards::{Runner, is_bundle};

use crate::args::{Args, RUNNER_VERB, Verb};
use crate::cargo;
use crate::plan::Plan;
use crate::toolchain::write_if_changed;

/// Holds a [`Handover`] as JSON.
const HANDOVER: &str = "OFFLOAD_CARGO_RUNNER";

#[derive(serde::Serialize, serde::Deserialize)]
struct Handover {
    /// The file that holds the [`Plan`], which may be too long for a variable.
    plan: PathBuf,
    /// The user's own runner, if any.
    runner: Vec<OsString>,
    /// The variables that were changed to put this program in its place, with their old values.
    restore: Vec<(String, Option<OsString>)>,
}

/// The user's `cargo run` or `cargo test`.
pub fn command(args: &Args) -> Command {
    let mut command = cargo::command();
    command.arg(if args.verb == Verb::Test { "test" } else { "run" });
    command.args(args.without(&[])).args(&args.words).arg("--").args(&args.rest);
    command
}

pub fn run_with(plan: &Plan, args: &Args) -> Result<Infallible> {
    let variable = Runner::variable(&plan.host_triple);
    ensure!(
        !args.values("--config").any(|setting| setting.to_string_lossy().contains(".runner")),
        "a runner in --config would run the program without its cards; set {variable} instead"
    );
    let cfgs = plan.host_cfgs.lines().filter_map(|line| line.parse().ok()).collect::<Vec<_>>();
    let holds =
        |key: &str| key.parse().is_ok_and(|key: Platform| key.matches(&plan.host_triple, &cfgs));
    // Cargo is about to read every config file, whoever owns it.
    let runner = Runner::configured(&plan.host_triple, |_| true, &holds)?;
    let runner = runner.map(|runner| runner.words).unwrap_or_default();

    let this = env::current_exe()?;
    let mut changes = Vec::new();
    let program = match this.to_str().filter(|path| !path.contains(char::is_whitespace)) {
        Some(path) => path.to_owned(),
        // Cargo splits the variable at spaces, so it must find this program by name.
        None => {
            let path = env::var_os("PATH").unwrap_or_default();
            let folders =
                this.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
            changes.push(("PATH".to_owned(), env::join_paths(folders)?));
            this.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
    };
    changes.push((variable, format!("{program} {RUNNER_VERB}").into()));

    let json = serde_json::to_vec(plan)?;
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&json);
    let file = plan.scratch.join(format!("plans/{hash:016x}.json"));
    write_if_changed(&file, &json)?;
    let restore = changes.iter().map(|(name, _)| (name.clone(), env::var_os(name))).collect();
    let handover = serde_json::to_string(&Handover { plan: file, runner, restore })?;
    cargo::become_it(command(args).envs(changes).env(HANDOVER, handover))
}

/// Runs the bundle of the executable that Cargo names, or the executable itself if it has no cards.
pub fn stand_in(words: &[OsString]) -> Result<Infallible> {
    let misused = "only Cargo runs this command; use `cargo offload run`";
    let handover: Handover = serde_json::from_str(&env::var(HANDOVER).ok().context(misused)?)?;
    let (program, arguments) = words.split_first().context(misused)?;
    let plan = fs::read(&handover.plan).with_context(|| handover.plan.display().to_string())?;
    let plan: Plan = serde_json::from_slice(&plan)?;

    let real = fs::canonicalize(program)?;
    let is_asked = |path: &Path| fs::canonicalize(path).is_ok_and(|path| path == real);
    let asked = plan.executables.iter().find(|executable| is_asked(&executable.host.path));
    if asked.is_some_and(|executable| executable.is_test) {
        // A test may run the package's binaries.
        for binary in plan.executables.iter().filter(|executable| !executable.is_test) {
            if !is_bundle(&binary.host.path)? {
                binary.bundle()?;
            }
        }
    }
    let path = asked.map_or(Ok(program.into()), |executable| executable.bundle())?;

    let mut command = Command::new(handover.runner.first().map_or(path.as_os_str(), |r| r));
    match handover.runner.split_first() {
        Some((_, flags)) => command.args(flags).arg(&path),
        None => command.arg0(program),
    };
    for (name, value) in handover.restore {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    cargo::become_it(command.args(arguments).env_remove(HANDOVER))
}
