//! Building the host and its cards.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Artifact, Message, Metadata, PackageId};
use offload::__private::cards::sources;

use crate::args::{Args, Verb};
use crate::card::{Card, Settings};
use crate::cargo;
use crate::plan::{Built, Executable, Plan};
use crate::toolchain::{FLAG_SEPARATOR, Toolchain, is_installed, target_variable};

/// COI finds the sink's one run function by name.
const EXPORT: &str = "-Clink-arg=-Wl,--export-dynamic-symbol=offload_run";
/// Zig's linker cannot export a single symbol.
const EXPORT_ALL: &str = "-Clink-arg=-rdynamic";
const NO_CARD: &str = "no card is named; add --card TRIPLE, or `cards = [\"TRIPLE\"]` under \
    [package.metadata.offload] in Cargo.toml";

struct Builder<'a> {
    args: &'a Args,
    metadata: Metadata,
    /// Our folder in the target directory.
    scratch: PathBuf,
    recipes: Vec<Recipe>,
}

/// How to build one card, whose tools have been found.
struct Recipe {
    card: Card,
    zigbuild: bool,
    toolchain: Toolchain,
    features: Vec<String>,
    linker: Option<String>,
}

/// Builds the host's executables and their cards.
pub fn all(args: &Args) -> Result<Plan> {
    let metadata = cargo::metadata(args)?;
    let scratch = cargo::target_dir(args, &metadata)?.join("offload");
    let mut builder = Builder { args, metadata, scratch, recipes: Vec::new() };
    // A missing tool is reported before the long builds.
    let selected = cargo::selected_packages(args, &builder.metadata);
    let selected: Vec<_> = selected.into_iter().map(|package| package.id.clone()).collect();
    for package in &selected {
        builder.recipes_for(package)?;
    }
    ensure!(selected.is_empty() || !builder.recipes.is_empty(), NO_CARD);
    let host = Toolchain::probe(args, &builder.scratch, None)?;
    let start = SystemTime::now();
    let plan = builder.build(&host)?;
    // Nothing checks a bundle later, so its parts must come from the same sources.
    match edited_since(start, &plan) {
        None => Ok(plan),
        Some(source) => {
            let text = format!("{} changed during the build", source.display());
            cargo::status(args, "Rebuilding", text);
            builder.build(&host)
        }
    }
}

/// A source of both a host and one of its cards that changed after `start`.
fn edited_since(start: SystemTime, plan: &Plan) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let now = SystemTime::now();
    plan.executables.iter().find_map(|Executable { host, cards, .. }| {
        let is_edited = |source: &PathBuf| {
            // Cargo itself writes its lock file, before it builds the host.
            let built = modified(&host.path).filter(|_| source.ends_with("Cargo.lock"));
            modified(source).is_some_and(|time| (start..now).contains(&time) && Some(time) > built)
        };
        let mut edited = sources(&host.path).into_iter().filter(is_edited);
        edited.find(|source| cards.iter().any(|card| sources(&card.path).contains(source)))
    })
}

impl Builder<'_> {
    fn build(&mut self, host: &Toolchain) -> Result<Plan> {
        let mut command = self.command(cargo::command(), "build", &[]);
        let echo = self.args.only_builds() && self.wants_json();
        let artifacts = executables(cargo::messages(&mut command, echo)?);
        ensure!(
            !artifacts.is_empty(),
            "this builds no executable, so there is nothing to bundle; select one with --package, \
             --bin or --example"
        );
        let features = host.added_features()?;
        let mut wanted = Vec::new();
        let mut executables = Vec::new();
        for (artifact, path) in &artifacts {
            wanted.push(self.recipes_for(&artifact.package_id)?);
            let (triple, features) = (host.triple.clone(), features.clone());
            let host = Built { path: path.clone(), triple, cpu: None, features };
            executables.push(Executable {
                host,
                is_test: artifact.profile.test,
                cards: Vec::new(),
            });
        }
        ensure!(wanted.iter().any(|recipes| !recipes.is_empty()), NO_CARD);
        for (index, recipe) in self.recipes.iter().enumerate() {
            if !wanted.iter().any(|recipes| recipes.contains(&index)) {
                continue;
            }
            let built = self.build_card(recipe)?;
            for (at, (artifact, _)) in artifacts.iter().enumerate() {
                if wanted[at].contains(&index) {
                    executables[at].cards.push(recipe.counterpart(artifact, &built)?);
                }
            }
        }
        executables.retain(|executable| !executable.cards.is_empty());
        let (host_triple, host_cfgs) = (host.triple.clone(), host.cfgs()?);
        Ok(Plan { host_triple, host_cfgs, scratch: self.scratch.clone(), executables })
    }

    /// The indices of the recipes for a package's cards, which are added if they are new.
    fn recipes_for(&mut self, package: &PackageId) -> Result<Vec<usize>> {
        let settings = self.settings(package)?;
        let cards = if self.args.cards.is_empty() { &settings.cards } else { &self.args.cards };
        let mut indices = Vec::new();
        for card in cards {
            let zigbuild = self.args.zigbuild || settings.zigbuild || card.glibc.is_some();
            let known = self.recipes.iter().position(|r| r.card == *card && r.zigbuild == zigbuild);
            indices.push(known.unwrap_or(self.recipes.len()));
            if known.is_none() {
                self.recipes.push(Recipe::new(self.args, &self.scratch, card, zigbuild)?);
            }
        }
        Ok(indices)
    }

    fn settings(&self, id: &PackageId) -> Result<Settings> {
        if let Some(package) = self.metadata.packages.iter().find(|package| package.id == *id) {
            let place = || format!("[package.metadata.offload] in {}", package.manifest_path);
            if let Some(own) = Settings::from_metadata(&package.metadata).with_context(place)? {
                return Ok(own);
            }
        }
        let shared = Settings::from_metadata(&self.metadata.workspace_metadata);
        Ok(shared.context("[workspace.metadata.offload]")?.unwrap_or_default())
    }

    fn build_card(&self, recipe: &Recipe) -> Result<Vec<(Artifact, PathBuf)>> {
        let Recipe { card, toolchain, zigbuild, linker, .. } = recipe;
        cargo::status(self.args, "Card", card);
        let replaced = ["--target", "--target-dir", "--artifact-dir"];
        let mut command = match zigbuild {
            true => self.command(Command::new("cargo-zigbuild"), "zigbuild", &replaced),
            false => self.command(cargo::command(), "build", &replaced),
        };
        let folder = self.scratch.join(format!("{card}{}", if *zigbuild { "+zig" } else { "" }));
        command.args(["--target", &card.target()]).arg("--target-dir").arg(&folder);
        // Cards share their build scripts and macros. Cargo keeps units apart by their rustflags,
        // unless those remap paths, but not by their linker.
        let remaps = toolchain.rustflags.iter().any(|flag| flag.contains("--remap-path"));
        let units = if remaps || *zigbuild { folder } else { self.scratch.join("build") };
        command.env("CARGO_BUILD_BUILD_DIR", units);
        command.env("CARGO_ENCODED_RUSTFLAGS", toolchain.rustflags.join(FLAG_SEPARATOR));
        command.envs(linker.iter().map(|name| (target_variable(&card.triple, "LINKER"), name)));
        Ok(executables(cargo::messages(
            &mut command,
            self.args.only_builds() && self.wants_json(),
        )?))
    }

    /// The user's command without its run, and without the flags in `replaced`.
    fn command(&self, mut command: Command, build: &str, replaced: &[&str]) -> Command {
        match self.args.verb {
            Verb::Test => command.args(["test", "--no-run"]).args(&self.args.words),
            _ => command.arg(build).args(self.default_run().map(|name| format!("--bin={name}"))),
        };
        let mut dropped = [replaced, &["--no-run"]].concat();
        if !(self.args.only_builds() && self.wants_json()) {
            dropped.push("--message-format");
            let short = self.args.values("--message-format").any(|format| format == "short");
            let short = if short { ",json-diagnostic-short" } else { "" };
            command.arg(format!("--message-format=json-render-diagnostics{short}"));
        }
        command.args(self.args.without(&dropped));
        command
    }

    fn wants_json(&self) -> bool {
        self.args.values("--message-format").any(|format| format.to_string_lossy().contains("json"))
    }

    /// The one executable that `cargo run` would build, where `cargo build` would build them all.
    fn default_run(&self) -> Option<&str> {
        if self.args.verb != Verb::Run || self.args.has("--bin") || self.args.has("--example") {
            return None;
        }
        let selected = cargo::selected_packages(self.args, &self.metadata);
        selected.into_iter().find_map(|package| package.default_run.as_deref())
    }
}

fn executables(messages: Vec<Message>) -> Vec<(Artifact, PathBuf)> {
    let executable = |message| match message {
        Message::CompilerArtifact(artifact) => {
            artifact.executable.clone().map(|path| (artifact, path.into()))
        }
        _ => None,
    };
    messages.into_iter().filter_map(executable).collect()
}

impl Recipe {
    fn new(args: &Args, scratch: &Path, card: &Card, zigbuild: bool) -> Result<Self> {
        let mut toolchain = Toolchain::probe(args, scratch, Some(&card.triple))?;
        card.cpu.iter().try_for_each(|cpu| toolchain.tune_for(cpu))?;
        ensure!(
            !zigbuild || is_installed("cargo-zigbuild"),
            "the card {card} needs cargo-zigbuild; run `pip install cargo-zigbuild`, which brings Zig"
        );
        let linker = if zigbuild { None } else { toolchain.missing_linker_setting()? };
        let features = toolchain.added_features()?;
        let is_checked = ["x86_64", "i686", "aarch64"].iter().any(|a| card.triple.starts_with(a));
        if card.cpu.is_some() && !is_checked {
            eprintln!(
                "warning: rustc does not report every feature of {card}, so an engine with an older \
                 CPU may be given this card"
            );
        }
        // COI runs only dynamically linked x86-64 programs.
        if card.triple == "x86_64-unknown-linux-gnu" {
            toolchain.rustflags.push(if zigbuild { EXPORT_ALL } else { EXPORT }.to_owned());
        }
        Ok(Self { card: card.clone(), zigbuild, toolchain, features, linker })
    }

    /// This card's build of the host's `artifact`.
    fn counterpart(&self, artifact: &Artifact, built: &[(Artifact, PathBuf)]) -> Result<Built> {
        let same = |(other, _): &&(Artifact, PathBuf)| {
            (&other.package_id, &other.target, other.profile.test)
                == (&artifact.package_id, &artifact.target, artifact.profile.test)
        };
        let missing = || format!("Cargo built no `{}` for {}", artifact.target.name, self.card);
        let path = built.iter().find(same).with_context(missing)?.1.clone();
        let Card { triple, cpu, .. } = self.card.clone();
        Ok(Built { path, triple, cpu, features: self.features.clone() })
    }
}
