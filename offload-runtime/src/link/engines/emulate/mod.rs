//! The `emulate:TRIPLE` engine: a card executable on this machine, behind the stream link.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::process::Command;

use offload_sink::wire::handshake::MARKER;
use offload_sink::wire::stream::LINK_NAME;

use crate::link::image::{self, Platform, Runner};
use crate::link::{Child, Connection, Launch, stream};
use crate::{Error, ErrorKind, Result};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Starts the card for `triple` under Cargo's runner, else under qemu-user. A card of this machine's
/// own architecture needs neither.
pub(crate) fn launch(triple: &str, launch: &Launch) -> Result<Connection> {
    let place = format!("emulate:{triple}");
    let platform = Platform::of_triple(triple);
    let image = image::select(&platform, launch)?;
    let executable = image.executable()?;
    let (runner, remedy) = match Runner::configured(triple, is_trusted, &|_| false)? {
        Some(runner) => (runner.words, format!("correct {}", runner.origin)),
        None if platform.arch() == env::consts::ARCH => (Vec::new(), "check the image".to_owned()),
        None => {
            let variable = Runner::variable(triple);
            (qemu(triple), format!("install qemu-user, or name an emulator in {variable}"))
        }
    };

    let mut words = runner.iter().map(Path::new).chain([executable.path()]);
    let program = words.next().expect("the executable is a word");
    let mut command = Command::new(program);
    command.args(words).args(&launch.args).envs(launch.env.iter().cloned()).env(MARKER, LINK_NAME);
    if !launch.library_path.is_empty() {
        command.env(LIBRARY_PATH, library_path(launch)?);
    }
    let child = Child::transport(&command).map_err(|error| {
        let text = format!("cannot run `{}` for {place}: {error}; {remedy}", program.display());
        Error::new(Child::error_kind(&error), text)
    })?;
    let hello = launch.hello(!image.is_this_executable());
    stream::connect(child, &hello, image.rebuild_command(), &place)
}

/// Another user's config file, say in `/tmp`, must not choose what this program runs.
fn is_trusted(file: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    file.metadata().is_ok_and(|file| [0, user].contains(&file.uid()))
}

/// The user's folders, and then those that the sink would have searched anyway.
fn library_path(launch: &Launch) -> Result<OsString> {
    let named = launch.env.iter().rfind(|(name, _)| name == LIBRARY_PATH);
    let others = named.map(|(_, value)| value.clone()).or_else(|| env::var_os(LIBRARY_PATH));
    let others = others.iter().filter(|value| !value.is_empty()).flat_map(env::split_paths);
    let folders = launch.library_path.iter().map(|dir| path::absolute(dir).unwrap_or(dir.clone()));
    env::join_paths(folders.chain(others)).map_err(|_| {
        let text = format!("a folder in {:?} has a colon; rename it", launch.library_path);
        Error::new(ErrorKind::Launch, text)
    })
}

/// qemu-user, with the C library that Debian's cross toolchain installs.
fn qemu(triple: &str) -> Vec<OsString> {
    let (program, prefix) = qemu_names(triple);
    let mut words = vec![program.into()];
    if env::var_os("QEMU_LD_PREFIX").is_none() && Path::new(&prefix).is_dir() {
        words.extend(["-L".into(), prefix.into()]);
    }
    words
}

fn qemu_names(triple: &str) -> (String, String) {
    let word = triple.split('-').next().unwrap_or(triple);
    let (qemu, gnu) = match word {
        "i386" | "i486" | "i586" | "i686" => ("i386", "i686"),
        "powerpc" => ("ppc", word),
        "powerpc64" => ("ppc64", word),
        "powerpc64le" => ("ppc64le", word),
        "armeb" => (word, word),
        _ if word.starts_with("arm") || word.starts_with("thumb") => ("arm", "arm"),
        _ if word.starts_with("riscv") => (word.get(..7).unwrap_or(word), "riscv64"),
        _ => (word, word),
    };
    let abi = triple.rsplit('-').next().filter(|abi| abi.starts_with("gnu")).unwrap_or("gnu");
    (format!("qemu-{qemu}"), format!("/usr/{gnu}-linux-{abi}"))
}

#[cfg(test)]
mod tests {
    use super::qemu_names;

    #[test]
    fn qemu_and_debian_have_their_own_names_for_a_target() {
        for (triple, program, prefix) in [
            ("aarch64-unknown-linux-gnu", "qemu-aarch64", "/usr/aarch64-linux-gnu"),
            ("i686-unknown-linux-gnu", "qemu-i386", "/usr/i686-linux-gnu"),
            ("armv7-unknown-linux-gnueabihf", "qemu-arm", "/usr/arm-linux-gnueabihf"),
            ("riscv64gc-unknown-linux-gnu", "qemu-riscv64", "/usr/riscv64-linux-gnu"),
            ("powerpc64le-unknown-linux-gnu", "qemu-ppc64le", "/usr/powerpc64le-linux-gnu"),
        ] {
            assert_eq!(qemu_names(triple), (program.to_owned(), prefix.to_owned()));
        }
    }
}
