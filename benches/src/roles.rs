//! What this executable does when it is not the driver.

use std::env;
use std::hint::black_box;

use anyhow::Result;

use crate::contender::Contender;
use crate::contenders;
use crate::helper::{self, Helper};
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

pub fn helper() -> Result<()> {
    helper::end_with_parent()?;
    let role: Vec<String> = env::args().skip(2).collect();
    match role.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hog"] => loop {
            black_box(());
        },
        ref role => contenders::serve(role),
    }
}

pub fn trial() -> Result<()> {
    helper::end_with_parent()?;
    let trial = Trial::from_arguments(&Vec::from_iter(env::args().skip(2)))?;
    run(&trial)?.iter().for_each(|figure| println!("{figure}"));
    Ok(())
}

/// Runs offload's trial in this process, and prints its first figure.
pub fn profile(workload: Workload, host: String) -> Result<()> {
    let (contender, payload) = (Contender::Offload, workload.payloads(false)[0]);
    let trial = Trial { workload, contender, quick: false, payload, host, profiled: true };
    println!("{}", run(&trial)?[0]);
    Ok(())
}

fn run(trial: &Trial) -> Result<Figures> {
    let _hogs = if trial.workload == Workload::Hogs { Helper::hogs()? } else { Vec::new() };
    contenders::run(trial)
}
