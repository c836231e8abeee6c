//! The engines that reach a POSIX shell through a command: `ssh://`, `exec:` and `slurm`.
//!
//! Over one connection, the shell tells its CPU, stores the files that its cache lacks, and then
//! replaces itself with the sink. From there on the connection is a plain stream link.

mod advice;
mod cache;
mod command;
mod dialogue;
mod digest;
pub(in crate::link) mod environment;
mod libraries;
mod logins;
mod parcel;
mod progress;
mod semaphore;
mod share;
mod shell;
pub(super) mod slurm;
mod ssh;

use std::env::consts::ARCH;
use std::ffi::OsStr;

use offload_sink::wire::stream::LINK_NAME;

pub(super) use command::RemoteCommand;
pub(super) use ssh::Destination;

use crate::link::image::{self, Image, Platform};
use crate::link::{Connection, Launch, stream};
use crate::{Error, ErrorKind, Result};
use advice::Stage;
use cache::{Cache, CacheSettings};
use command::Probe;
use environment::Environment;
use libraries::Installed;
use parcel::Parcel;

/// Starts a sink at the far end of `remote`.
pub(super) fn launch(remote: &RemoteCommand, launch: &Launch) -> Result<Connection> {
    let settings = CacheSettings::from_env()?;
    let (mut far, probe) = remote.connect(Launch::time_limit()?)?;
    let (platform, image) = choose(&probe, launch).map_err(|error| error.context(remote))?;
    let environment = Environment::new(remote, &probe, launch);

    let mut cache = Cache::open(&mut far, remote, settings)?;
    let installed = Installed::new(cache.install(&mut far, &Parcel::of_image(&image)?)?);
    let libraries = image.libraries(launch)?;
    let has_our_libc = platform.arch() == ARCH && image.glibc()?.is_some();
    let installed =
        installed.complete(&mut far, &mut cache, &environment, libraries, has_our_libc)?;

    let mut command = installed.command(&environment, LINK_NAME);
    command.extend(launch.args.iter().cloned());
    let words: Vec<_> = command.iter().map(|word| word as &dyn AsRef<OsStr>).collect();
    let (child, noise) = far.hand_over(&words).map_err(|e| Stage::Start.failed(remote, &e))?;
    let mut hello = launch.hello(!image.is_this_executable());
    // With the key, a confined sink could read what any other sink has.
    if matches!(remote, RemoteCommand::Slurm(_)) && launch.sandbox.is_none() {
        hello.invitation = stream::invitation()?;
    }
    stream::connect(child, &hello, image.rebuild_command(), &remote.to_string())
        .map_err(|error| advice::for_start(&error, &noise, &platform))
}

pub(super) fn refused_login(remote: &RemoteCommand, error: &Error) -> bool {
    matches!(remote, RemoteCommand::Ssh(_))
        && matches!(ssh::Failure::of(error), ssh::Failure::Refused | ssh::Failure::SessionRefused)
}

/// The image for the far side, which may be a 32-bit system on a 64-bit kernel.
fn choose(probe: &Probe, launch: &Launch) -> Result<(Platform, Image)> {
    let on = |platform: Platform| image::select(&platform, launch).map(|image| (platform, image));
    let kernel = Platform::from_probe(&probe.machine, &probe.cpu_flags);
    let Some(system) = kernel.narrowed_to(&probe.loaders) else { return on(kernel) };
    match on(system) {
        // The kernel still runs a 64-bit image that is static, or that our own glibc can go with.
        Err(error) if error.kind() == ErrorKind::Launch => match on(kernel) {
            Ok((kernel, image)) if kernel.arch() == ARCH || image.glibc()?.is_none() => {
                Ok((kernel, image))
            }
            _ => Err(error.context("its system is 32-bit, on a 64-bit kernel")),
        },
        outcome => outcome,
    }
}

fn refusal(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Launch, text.into())
}
