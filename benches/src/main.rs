//! Times offload beside the hardware's floors and beside its peers. README.md has the method.

mod contender;
mod contenders;
mod cpus;
mod driver;
mod helper;
mod measure;
mod options;
mod relay;
mod report;
mod roles;
mod trial;
mod workload;

use std::io::{self, Write};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::driver::Driver;
use crate::options::Options;

fn main() -> Result<()> {
    #[cfg(feature = "peers")]
    procspawn::init();

    match env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(contenders::FIRST_BYTE) => Ok(io::stdout().write_all(b"\n")?),
        Some(helper::FLAG) => roles::helper(),
        Some(relay::FLAG) => relay::serve(),
        Some(trial::FLAG) => roles::trial(),
        _ => run(&Options::from_env()?),
    }
}

fn run(options: &Options) -> Result<()> {
    if let Some(workload) = options.profile {
        return roles::profile(workload, options.ssh.clone().unwrap_or_default());
    }
    let results = Driver::new(options)?.run()?;
    io::stdout().write_all(report::tables(options, &results).as_bytes())?;
    if let Some(path) = &options.chart {
        fs::write(path, report::chart(&results))
            .with_context(|| format!("cannot write the chart to {}", path.display()))?;
    }
    Ok(())
}
