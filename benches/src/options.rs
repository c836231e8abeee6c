//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;

use crate::contender::Contender;
use crate::workload::Workload;

const USAGE: &str = "\
Usage: offload-bench [OPTION...] [WORKLOAD...]

With no workload named, runs all but `build`. `ways` names those from `limited` to `poll`.

  --all           also run `build`, which takes minutes
  --ssh HOST      run the remote workloads on [user@]host[:port]
  --open-mpi      add Open MPI to `sweep`
  --chart FILE    run `sweep`, and draw it as SVG
  --against FILE  compare with another build of this program, on `call` unless others are named
  --passes N      make N passes
  --profile NAME  only run that workload, in this process and for 5 s, for a profiler
  --quick         only check that everything runs; the figures mean little";

#[derive(Default)]
pub struct Options {
    pub workloads: Vec<Workload>,
    pub ssh: Option<String>,
    pub chart: Option<PathBuf>,
    pub against: Option<PathBuf>,
    pub profile: Option<Workload>,
    pub quick: bool,
    open_mpi: bool,
    passes: Option<NonZeroUsize>,
}

impl Options {
    pub fn from_env() -> Result<Self> {
        let (mut options, mut named, mut all) = (Self::default(), Vec::new(), false);
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("all") => all = true,
                Long("open-mpi") => options.open_mpi = true,
                Long("quick") => options.quick = true,
                Long("profile") => options.profile = Some(parser.value()?.string()?.parse()?),
                Long("chart") => options.chart = Some(parser.value()?.into()),
                Long("ssh") => {
                    let host = parser.value()?.string()?;
                    options.ssh = Some(host.trim().trim_start_matches("ssh://").to_owned());
                }
                Long("against") => {
                    let path = PathBuf::from(parser.value()?);
                    let found = path.canonicalize();
                    options.against = Some(found.with_context(|| format!("--against {path:?}"))?);
                }
                Long("passes") => {
                    let passes = parser.value()?.parse();
                    options.passes = Some(passes.context("--passes takes a number from 1 up")?);
                }
                Short('h') | Long("help") => {
                    println!("{USAGE}\n\nWorkloads: {}", Workload::names());
                    std::process::exit(0);
                }
                Value(names) => {
                    for name in names.string()?.split(',').filter(|name| !name.trim().is_empty()) {
                        if name.trim().eq_ignore_ascii_case("ways") {
                            named.extend(Workload::ALL.into_iter().filter(|one| one.is_way()));
                            named.push(Workload::Poll);
                        } else {
                            named.push(name.parse::<Workload>()?);
                        }
                    }
                }
                _ => return Err(argument.unexpected()).context("see --help"),
            }
        }
        for workload in named.iter().chain(&options.profile).filter(|workload| workload.is_remote())
        {
            ensure!(options.ssh.is_some(), "`{}` needs --ssh HOST", workload.name());
        }
        let in_allocation = std::env::var_os("SLURM_JOB_ID").is_some();
        for workload in named.iter().chain(&options.profile).filter(|it| it.needs_allocation()) {
            ensure!(in_allocation, "`{}` must run under `salloc` or `sbatch`", workload.name());
        }
        let by_default = |workload| match options.against {
            Some(_) => workload == Workload::Call,
            None => workload != Workload::Build,
        };
        let chosen = |&workload: &Workload| {
            all || named.contains(&workload)
                || (named.is_empty() && by_default(workload))
                || (options.chart.is_some() && workload == Workload::Sweep)
        };
        let can_run = |workload: &Workload| in_allocation || !workload.needs_allocation();
        options.workloads = Workload::ALL.into_iter().filter(chosen).filter(can_run).collect();
        Ok(options)
    }

    /// Those in this run.
    pub fn contenders(&self) -> Vec<Contender> {
        use Contender::*;
        let is_in = |one: &Contender| match one {
            Offload | Floor => true,
            OtherBuild => self.against.is_some(),
            OpenMpi => self.open_mpi,
            Iceoryx2 | Tarpc | Procspawn => cfg!(feature = "peers") && self.against.is_none(),
        };
        [Offload, OtherBuild, Floor].into_iter().chain(Contender::PEERS).filter(is_in).collect()
    }

    pub fn passes(&self, workload: Workload) -> usize {
        match (self.passes, workload) {
            (Some(passes), _) => passes.get(),
            _ if self.quick => 1,
            (_, Workload::Idle | Workload::Memory) => 1,
            (_, Workload::Build | Workload::Sweep) => 3,
            // Two builds differ by less than two passes do.
            _ if self.against.is_some() => 21,
            _ if workload.has_two_speeds() => 7,
            _ => 5,
        }
    }
}
