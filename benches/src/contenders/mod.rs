//! How each contender does the workloads.

mod floor;
#[cfg(feature = "peers")]
mod iceoryx2;
mod offload;
mod open_mpi;
#[cfg(feature = "peers")]
mod procspawn;
#[cfg(feature = "peers")]
mod tarpc;

use anyhow::{Result, bail};

pub use self::floor::FIRST_BYTE;
use crate::contender::Contender;
use crate::trial::{Figures, Trial};

pub fn run(trial: &Trial) -> Result<Figures> {
    match trial.contender {
        Contender::Offload => offload::run(trial),
        Contender::Floor if trial.workload.is_its_own_floor() => offload::run(trial),
        Contender::Floor => floor::run(trial),
        Contender::OpenMpi => open_mpi::run(trial),
        #[cfg(feature = "peers")]
        Contender::Iceoryx2 => iceoryx2::run(trial),
        #[cfg(feature = "peers")]
        Contender::Tarpc => tarpc::run(trial),
        #[cfg(feature = "peers")]
        Contender::Procspawn => procspawn::run(trial),
        other => bail!("{} is not in this build", other.name()),
    }
}

/// Runs the far side of a floor or a peer, in a helper.
pub fn serve(role: &[&str]) -> Result<()> {
    match role {
        ["floor", role @ ..] => floor::serve(role),
        #[cfg(feature = "peers")]
        ["iceoryx2", role @ ..] => iceoryx2::serve(role),
        #[cfg(feature = "peers")]
        ["tarpc"] => tarpc::serve(),
        _ => bail!("no helper is {role:?}"),
    }
}
