//! Who is measured.

use std::str::FromStr;

use anyhow::{Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Offload,
    /// offload in the executable that `--against` names.
    OtherBuild,
    Floor,
    OpenMpi,
    Iceoryx2,
    Tarpc,
    Procspawn,
}

impl Contender {
    pub const PEERS: [Self; 4] = [Self::OpenMpi, Self::Iceoryx2, Self::Tarpc, Self::Procspawn];

    pub fn name(self) -> &'static str {
        match self {
            Self::Offload => "offload",
            Self::OtherBuild => "other build",
            Self::Floor => "floor",
            Self::OpenMpi => "Open MPI",
            Self::Iceoryx2 => "iceoryx2",
            Self::Tarpc => "tarpc",
            Self::Procspawn => "procspawn",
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
