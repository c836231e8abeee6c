//! What a card's daemon does for a sink, and Intel's emulator does not.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use crate::process::descriptors;
use crate::wire::coi::startup::Startup;

/// The emulator's folder for this process.
const FOLDER: &str = "OFFLOAD_MIC_DIR";

/// Set once the process has been started again, with its arguments and variables.
const RESTARTED: &str = "OFFLOAD_MIC_RESTARTED";

pub(super) fn is_running() -> bool {
    env::var_os(FOLDER).is_some()
}

/// The emulator's copy of the image, which a source that is killed would leave behind.
pub(super) struct Image(PathBuf);

impl Drop for Image {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Under the emulator, gives this process its own group, arguments, variables and descriptors.
pub(super) fn start() -> io::Result<Option<Image>> {
    let (true, Some(image)) = (is_running(), env::args_os().next()) else { return Ok(None) };
    rustix::process::setpgid(None, None)?;
    let startup = Startup::read_from(&File::open(&image)?)?;
    let inherited = descriptors::inheritable()?;
    if (startup == Startup::default() && inherited.is_empty()) || env::var_os(RESTARTED).is_some() {
        return Ok(Some(Image(image.into())));
    }
    for number in inherited {
        // SAFETY: the descriptor stays open for as long as this program runs.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    let variables = startup.env.iter().filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut command = Command::new(image);
    command.args(startup.args.iter().map(|arg| OsStr::from_bytes(arg))).envs(variables);
    Err(command.env(RESTARTED, "1").exec())
}

/// Keeps a child that runs this executable from taking itself for the sink. The emulator reads its
/// variable when it starts to serve, so this must wait for the first run function.
pub(super) fn hide_from_children() {
    if is_running() {
        // SAFETY: no function has run yet, and the main thread waits in the emulator for a command. Only
        // a thread that a constructor started could read the environment meanwhile; none is expected.
        [FOLDER, RESTARTED].iter().for_each(|name| unsafe { env::remove_var(name) });
    }
}
