//! The nodes of the current Slurm allocation, through `srun`.

use std::env;
use std::process::{Command, Stdio};

use super::environment::OF_A_LOGIN;

const OUTSIDE: &str =
    "this program is not inside a Slurm allocation; run it under `salloc` or `sbatch`";

/// Variables that `srun` reads as options, and that would harm the stream or shrink the step to one
/// task's share of the node.
const UNWANTED: [&str; 12] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_STDERRMODE",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SRUN_ERROR",
];

/// The `srun` command that starts a shell on `node`, with all of the job's CPUs there.
pub(super) fn command(node: &str) -> Result<Command, &'static str> {
    // Outside a job, `srun` would queue for a new one.
    env::var_os("SLURM_JOB_ID").filter(|id| !id.is_empty()).ok_or(OUTSIDE)?;
    let mut srun = Command::new("srun");
    srun.args(["--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--mpi=none"]);
    srun.args(["--unbuffered", "--input=all", "--output=all", "--quiet", "--job-name=offload"]);
    srun.arg(format!("--export={}", OF_A_LOGIN.join(",")));
    srun.args([&format!("--nodelist={node}"), "sh"]);
    for name in UNWANTED {
        srun.env_remove(name);
    }
    Ok(srun)
}

/// The names of the allocation's nodes.
pub(crate) fn nodes() -> Result<Vec<String>, String> {
    let list = env::var_os("SLURM_JOB_NODELIST").filter(|list| !list.is_empty()).ok_or(OUTSIDE)?;
    let output = Command::new("scontrol")
        .args(["show", "hostnames"])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run `scontrol`: {error}; put Slurm's commands on PATH"))?;
    let names = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() || names.trim().is_empty() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`scontrol` cannot list the nodes {list:?}: {}", said.trim()));
    }
    Ok(names.split_whitespace().map(str::to_owned).collect())
}
