//! The compiler, flags and linker that Cargo would use for a target, and whether they are installed.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, process};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Message;
use offload::__private::cards::gnu_prefix;

use crate::args::Args;
use crate::cargo;

/// A package whose build script reports what Cargo gives it. Only Cargo knows how its variables,
/// files and `--config` flags combine.
const PROBE: [(&str, &str); 3] = [
    (
        "Cargo.toml",
        "[package]\nname = 'offload-probe'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n",
    ),
    ("lib.rs", "//! Empty.\n"),
    (
        "build.rs",
        r#"//! Reports Cargo's settings.
fn main() {
    println!("cargo:rerun-if-changed=no-such-file");
    for name in ["CARGO_ENCODED_RUSTFLAGS", "HOST", "TARGET", "RUSTC", "RUSTC_LINKER"] {
        println!("cargo:rustc-env=PROBED_{name}={}.", std::env::var(name).unwrap_or_default());
    }
}
"#,
    ),
];

pub const FLAG_SEPARATOR: &str = "\x1f";

#[derive(Debug)]
pub struct Toolchain {
    pub triple: String,
    /// The user's own flags, from wherever they are set.
    pub rustflags: Vec<String>,
    /// The target of the compiler itself.
    host: String,
    rustc: PathBuf,
    linker: Option<PathBuf>,
}

impl Toolchain {
    /// Asks Cargo about a card's target, or else the host's. `scratch` is a folder of our own.
    pub fn probe(args: &Args, scratch: &Path, card: Option<&str>) -> Result<Self> {
        let folder = scratch.join("probe");
        for (name, text) in PROBE {
            write_if_changed(&folder.join(name), text.as_bytes())?;
        }
        let mut check = cargo::command();
        check.args(["check", "--offline", "--message-format=json", "--manifest-path"]);
        check.arg(folder.join("Cargo.toml")).arg("--target-dir").arg(folder.join("target"));
        check.args(args.only(&["--config", "-Z"]));
        check.args(card.map_or(args.only(&["--target"]), |t| vec![format!("--target={t}").into()]));
        let output = check.output().with_context(|| cargo::cannot_run(&check))?;
        let (mut reports, mut complaints, mut lacks_std) = (Vec::new(), String::new(), false);
        for message in Message::parse_stream(&output.stdout[..]) {
            match message? {
                Message::BuildScriptExecuted(script) => reports.extend(Self::read(&script.env)),
                Message::CompilerMessage(said) => {
                    lacks_std |= said.message.code.is_some_and(|code| code.code == "E0463");
                    complaints += &said.message.rendered.unwrap_or_default();
                }
                _ => {}
            }
        }
        complaints += &String::from_utf8_lossy(&output.stderr);
        match reports.pop() {
            Some(_) if !reports.is_empty() => bail!("there is one host; name it with one --target"),
            Some(Self { triple, .. }) if lacks_std => {
                bail!("the target {triple} is not installed; run `rustup target add {triple}`")
            }
            Some(toolchain) if output.status.success() => Ok(toolchain),
            _ => bail!("cannot build for {}:\n{}", card.unwrap_or("the host"), complaints.trim()),
        }
    }

    fn read(report: &[(String, String)]) -> Option<Self> {
        // Each value ends with a full stop, because Cargo trims the line.
        let get = |name: &str| {
            let (_, value) = report.iter().find(|(key, _)| *key == format!("PROBED_{name}"))?;
            value.strip_suffix('.')
        };
        let flags = get("CARGO_ENCODED_RUSTFLAGS")?.split(FLAG_SEPARATOR);
        Some(Self {
            triple: get("TARGET")?.to_owned(),
            rustflags: flags.filter(|flag| !flag.is_empty()).map(str::to_owned).collect(),
            host: get("HOST")?.to_owned(),
            rustc: get("RUSTC")?.into(),
            linker: get("RUSTC_LINKER").filter(|linker| !linker.is_empty()).map(PathBuf::from),
        })
    }

    fn print(&self, what: &str, flags: &[String]) -> Result<String> {
        let mut rustc = Command::new(&self.rustc);
        rustc.args(["--print", what, "--target", &self.triple]).args(flags);
        let output = rustc.output().with_context(|| cargo::cannot_run(&rustc))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Adds `-Ctarget-cpu`. Given an unknown CPU, rustc would only warn.
    pub fn tune_for(&mut self, cpu: &str) -> Result<()> {
        let (list, triple) = (self.print("target-cpus", &[])?, &self.triple);
        ensure!(
            list.lines().skip(1).any(|line| line.split_whitespace().next() == Some(cpu)),
            "{triple} has no CPU `{cpu}`; `rustc --print target-cpus --target {triple}` lists them"
        );
        self.rustflags.push(format!("-Ctarget-cpu={cpu}"));
        Ok(())
    }

    /// The target's `cfg` values under the flags, one on each line.
    pub fn cfgs(&self) -> Result<String> {
        self.print("cfg", &self.rustflags)
    }

    /// The target features that the flags add to the target's own.
    pub fn added_features(&self) -> Result<Vec<String>> {
        let (own, all) = (self.print("cfg", &[])?, self.cfgs()?);
        let added = all.lines().filter(|line| !own.lines().any(|own| own == *line));
        let names = added.filter_map(|line| line.strip_prefix("target_feature="));
        let names = names.map(|name| name.trim_matches('"').to_owned());
        Ok(names.filter(|name| name != "crt-static").collect())
    }

    /// Checks that the target can be linked, and returns the linker to name if Cargo knows none.
    pub fn missing_linker_setting(&self) -> Result<Option<String>> {
        let triple = &self.triple;
        let cross = gnu_prefix(triple);
        let install = || {
            let zig = "link with Zig: `pip install cargo-zigbuild`, then add --zigbuild";
            match cross.map(|prefix| prefix.replace('_', "-")) {
                Some(name) => {
                    format!("run `sudo apt install gcc-{name}` (Debian, Ubuntu), or {zig}")
                }
                None => format!("name one in {}, or {zig}", target_variable(triple, "LINKER")),
            }
        };
        match &self.linker {
            _ if self.rustflags.iter().any(|flag| flag.contains("linker=")) => return Ok(None),
            Some(linker) if linker.ends_with("rust-lld") || is_installed(linker) => {
                return Ok(None);
            }
            Some(linker) => {
                bail!("the linker {} for {triple} is missing; {}", linker.display(), install())
            }
            None if first_word(triple) == first_word(&self.host) => return Ok(None),
            None => {}
        }
        if triple.contains("-musl") {
            // Rust ships musl's start-up files, so its own linker is enough.
            return Ok(Some("rust-lld".to_owned()));
        }
        match cross.map(|prefix| format!("{prefix}-gcc")).filter(|gcc| is_installed(gcc)) {
            Some(gcc) => Ok(Some(gcc)),
            None if cross == Some("i686-linux-gnu") && cc_links_32_bits() => Ok(None),
            None => bail!("there is no linker for {triple}; {}", install()),
        }
    }
}

fn first_word(triple: &str) -> &str {
    triple.split('-').next().unwrap_or(triple)
}

/// Whether `cc` has its 32-bit support library. It prints the 64-bit one's path if not.
fn cc_links_32_bits() -> bool {
    let ask = |flag| Command::new("cc").args([flag, "-print-libgcc-file-name"]).output().ok();
    ask("-m32").zip(ask("-m64")).is_some_and(|(a, b)| a.status.success() && a.stdout != b.stdout)
}

/// A variable such as `CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER`.
pub fn target_variable(triple: &str, setting: &str) -> String {
    format!("CARGO_TARGET_{}_{setting}", triple.to_ascii_uppercase().replace(['-', '.'], "_"))
}

pub fn is_installed(program: impl AsRef<OsStr>) -> bool {
    let program = Path::new(&program);
    let path = env::var_os("PATH").unwrap_or_default();
    program.is_file() || env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Leaves an equal file alone, so that Cargo does not rebuild, and never shows half a file.
pub fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    let draft = path.with_added_extension(process::id().to_string());
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&draft, bytes))
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
