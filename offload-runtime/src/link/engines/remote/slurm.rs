//! The nodes of the current Slurm allocation, through `srun`.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use super::dialogue::Dialogue;
use super::refusal;
use super::share::{self, Share};
use crate::link::launch::{Launch, OF_A_LOGIN};
use crate::sync::Lock;
use crate::{Error, Result};

const OUTSIDE: &str =
    "this program is not inside a Slurm allocation; run it under `salloc` or `sbatch`";

/// Slurm's commands read variables that start like this as options, and each release has more. Those
/// of a job are meant for its own steps: they would shrink ours, or harm the stream.
const OPTIONS: [&str; 4] = ["SCONTROL_", "SLURM_", "SLURMD_", "SRUN_"];

/// How those start that lead to the cluster, suit a step to the site, or only describe the job.
const KEPT: [&str; 14] = [
    "SLURM_ARRAY_",
    "SLURM_CLUSTER",
    "SLURM_CONF",
    "SLURM_JOB_",
    "SLURM_JWT",
    "SLURM_NETWORK",
    "SLURM_NODE_ALIASES",
    "SLURM_RESTART_COUNT",
    "SLURM_SACK_",
    "SLURM_SPANK_",
    "SLURM_SUBMIT_",
    "SLURM_TMPDIR",
    "SLURM_WORKING_CLUSTER",
    "SRUN_CONTAINER",
];

/// By node.
type Shares = HashMap<String, Share>;

/// Gives `log_in` the `srun` command that starts a shell on `node`, with all that the job has there.
pub(super) fn step<T>(node: &str, log_in: impl Fn(Command) -> Result<T>) -> Result<T> {
    // Outside a job, `srun` would queue for a new one.
    let share = share_of(variable("SLURM_JOB_ID")?, node)?;
    let with = |gpus| log_in(command(node, &share, gpus));
    match with(share.gpus.first()) {
        Err(error) if share.gpus.len() > 1 && error.exit_status().is_some() => {
            with(share.gpus.last())
        }
        outcome => outcome,
    }
}

fn command(node: &str, share: &Share, gpus: Option<&String>) -> Command {
    let mut srun = without_options("srun");
    srun.args(share.het_group.map(|group| format!("--het-group={group}")));
    srun.args(["--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--mpi=none"]);
    // By itself a step asks for what the job did, which may be for all nodes or for one task.
    if let Some(gpus) = gpus {
        srun.arg(format!("--gpus={gpus}"));
        // A step that names one generic resource inherits no other.
        srun.args((!share.gres.is_empty()).then(|| format!("--gres={}", share.gres)));
    }
    srun.args(["--unbuffered", "--input=all", "--output=all", "--quiet", "--job-name=offload"]);
    srun.arg(format!("--export={}", OF_A_LOGIN.join(",")));
    srun.args([&format!("--nodelist={node}"), "sh"]);
    srun
}

/// The names of the allocation's nodes, in all parts of a heterogeneous job.
pub(crate) fn nodes() -> Result<Vec<String>> {
    let part = |group| variable(&format!("SLURM_JOB_NODELIST_HET_GROUP_{group}")).ok();
    let parts: Vec<_> = (0..).map_while(part).collect();
    let list = if parts.is_empty() { variable("SLURM_JOB_NODELIST")? } else { parts.join(",") };
    let mut seen = HashSet::new();
    Ok(expand(&list)?.into_iter().filter(|node| seen.insert(node.clone())).collect())
}

/// Asks the controller once for all sinks. A node that is not the job's is left to `srun` to refuse.
fn share_of(job: String, node: &str) -> Result<Share> {
    type Answer = (Instant, Result<Shares>);
    static JOBS: LazyLock<Mutex<HashMap<String, Answer>>> = LazyLock::new(Mutex::default);
    let asked = Instant::now();
    let mut jobs = JOBS.locked();
    // Those that have waited for a failure share it, and do not each wait for their own.
    if jobs.get(&job).is_none_or(|(at, shares)| shares.is_err() && *at < asked) {
        let shares = shares(&job);
        jobs.insert(job.clone(), (Instant::now(), shares));
    }
    let shares = jobs[&job].1.as_ref().map_err(Error::clone)?;
    Ok(shares.get(node).cloned().unwrap_or_default())
}

fn shares(job: &str) -> Result<Shares> {
    let mut shares = Shares::new();
    for (share, lists) in share::read(job, &scontrol(&["--details", "show", "job", job])?) {
        for node in expand(&lists.join(","))? {
            shares.entry(node).or_insert_with(|| share.clone());
        }
    }
    Ok(shares)
}

/// The names in a list such as `n[1-4],gpu7`.
fn expand(list: &str) -> Result<Vec<String>> {
    let names = scontrol(&["show", "hostnames", list])?;
    if names.trim().is_empty() {
        return Err(refusal(format!("`scontrol` finds no node in {list:?}")));
    }
    Ok(names.split_whitespace().map(str::to_owned).collect())
}

fn scontrol(args: &[&str]) -> Result<String> {
    let words = [&"scontrol"].into_iter().chain(args).map(|word| word as &dyn AsRef<OsStr>);
    let (patience, words) = (Launch::time_limit()?, words.collect::<Vec<_>>());
    let mut shell = Dialogue::start(without_options("/bin/sh"), patience)
        .map_err(|error| refusal(format!("cannot run `/bin/sh`: {error}")))?;
    let answer = shell.define_steps().and_then(|()| shell.ask(&words));
    let answer = answer.map_err(|error| match error.exit_status().and_then(|end| end.code()) {
        Some(127) => refusal("cannot run `scontrol`: it is not on PATH"),
        _ => error.context(format_args!("`scontrol {}` failed", args.join(" "))),
    })?;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

fn without_options(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let starts = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if OPTIONS.iter().any(starts) && !KEPT.iter().any(starts) {
            command.env_remove(name);
        }
    }
    command
}

fn variable(name: &str) -> Result<String> {
    env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| refusal(OUTSIDE))
}
