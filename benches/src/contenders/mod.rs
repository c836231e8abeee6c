//! Who is measured.

mod floor;
#[cfg(feature = "peers")]
mod iceoryx2;
mod offload;
#[cfg(feature = "peers")]
mod procspawn;
#[cfg(feature = "peers")]
mod tarpc;

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

pub use self::floor::FIRST_BYTE;
use crate::options::Options;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Offload,
    /// offload in the executable that `--against` names.
    OtherBuild,
    Floor,
    Iceoryx2,
    Tarpc,
    Procspawn,
}

impl Contender {
    pub const PEERS: [Self; 3] = [Self::Iceoryx2, Self::Tarpc, Self::Procspawn];

    /// Those in this run.
    pub fn all(options: &Options) -> Vec<Self> {
        if options.against.is_some() {
            return vec![Self::Offload, Self::OtherBuild, Self::Floor];
        }
        let peers = Self::PEERS.into_iter().filter(|_| cfg!(feature = "peers"));
        [Self::Offload, Self::Floor].into_iter().chain(peers).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Offload => "offload",
            Self::OtherBuild => "other build",
            Self::Floor => "floor",
            Self::Iceoryx2 => "iceoryx2",
            Self::Tarpc => "tarpc",
            Self::Procspawn => "procspawn",
        }
    }

    pub fn enters(self, workload: Workload) -> bool {
        use Workload::*;
        match self {
            Self::Offload | Self::OtherBuild => true,
            _ if matches!(workload, Way(_) | Poll | FarItems) => false,
            Self::Floor => !matches!(workload, Idle | Memory | Sweep),
            _ if workload.is_its_own_floor()
                || workload.is_remote()
                || workload.needs_allocation() =>
            {
                false
            }
            _ => !matches!(workload, Resident | Items | Reader | Memory | Build),
        }
    }

    pub fn run(self, trial: &Trial) -> Result<Figures> {
        match self {
            Self::Offload => offload::run(trial),
            Self::Floor if trial.workload.is_its_own_floor() => offload::run(trial),
            Self::Floor => floor::run(trial),
            #[cfg(feature = "peers")]
            Self::Iceoryx2 => iceoryx2::run(trial),
            #[cfg(feature = "peers")]
            Self::Tarpc => tarpc::run(trial),
            #[cfg(feature = "peers")]
            Self::Procspawn => procspawn::run(trial),
            _ => bail!("{} is not in this build", self.name()),
        }
    }
}

impl FromStr for Contender {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Offload, Self::Floor].into_iter().chain(Self::PEERS);
        all.find(|one| one.name() == name).with_context(|| format!("no contender is `{name}`"))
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

fn not_entered(trial: &Trial) -> Result<Figures> {
    bail!("{} has no `{}`", trial.contender.name(), trial.workload.name())
}
