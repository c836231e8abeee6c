//! The nodes of the current Slurm allocation, through `srun`.

use std::env;
use std::process::{Command, Stdio};

const OUTSIDE: &str =
    "this program is not inside a Slurm allocation; run it under `salloc` or `sbatch`";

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
