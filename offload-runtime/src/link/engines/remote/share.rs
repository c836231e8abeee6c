//! What a Slurm job has on each of its nodes, from `scontrol --details show job`.

use std::collections::BTreeMap;

/// What a step must ask for to get all that the job has on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share {
    /// The node's part of a heterogeneous job.
    pub(super) het_group: Option<u32>,
    /// Its GPUs, as `--gpus` takes them: a count, and then by type if they have types. Slurm takes
    /// only the form in which it keeps the job, and does not show which that is.
    pub(super) gpus: Vec<String>,
    /// The job's other generic resources, as `--gres` takes them.
    pub(super) gres: String,
}

/// Each share that `job` has, with the lists of its nodes.
pub(super) fn read<'a>(job: &str, details: &'a str) -> BTreeMap<Share, Vec<&'a str>> {
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    for record in details.split("\n\n") {
        let starting = |start| record.lines().map(str::trim).filter(move |l| l.starts_with(start));
        let Some(head) = starting("JobId=").next() else { continue };
        // The job's name is the user's text, and ends its line.
        let head = head.split(" JobName=").next().unwrap_or(head);
        let is_part = field(head, "HetJobId=") == job;
        // One job of an array has the array's own id, for which all are shown.
        if !is_part && field(head, "JobId=") != job {
            continue;
        }
        let het_group = field(head, "HetJobOffset=").parse().ok().filter(|_| is_part);
        let per_node = starting("TresPerNode=").next().unwrap_or_default();
        let gres = all_but_gpus(field(per_node, "TresPerNode="));
        for line in starting("Nodes=") {
            let share = Share { het_group, gpus: gpus(field(line, "GRES=")), gres: gres.clone() };
            shares.entry(share).or_default().push(field(line, "Nodes="));
        }
    }
    shares
}

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    line.split(' ').find_map(|field| field.strip_prefix(name)).unwrap_or_default()
}

/// Turns `gpu:a:2(IDX:0,3),gpu:b:1(IDX:1)` into `3` and `a:2,b:1`.
fn gpus(allocated: &str) -> Vec<String> {
    let items = allocated.split([',', '(']).filter_map(|item| item.strip_prefix("gpu:"));
    let count = |item: &str| item.rsplit(':').next()?.parse::<u64>().ok().filter(|&n| n > 0);
    let (items, counts): (Vec<_>, Vec<_>) =
        items.filter_map(|item| Some((item, count(item)?))).unzip();
    let mut forms = vec![counts.iter().sum::<u64>().to_string(), items.join(",")];
    forms.dedup();
    if items.is_empty() { Vec::new() } else { forms }
}

/// Turns `gres:gpu:2,gres:scratch:1G` into `scratch:1G`. No step may have GPUs and slices of them.
fn all_but_gpus(requested: &str) -> String {
    let items = requested.split(',');
    let items = items.map(|item| item.trim_start_matches("gres:").trim_start_matches("gres/"));
    let is_other = |item: &&str| !matches!(item.split(':').next(), Some("gpu" | "mps" | "shard"));
    items.filter(is_other).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_job_of_an_array_counts() {
        let details = "JobId=8 ArrayJobId=7 ArrayTaskId=0 JobName=a HetJobId=7
             Nodes=n1 CPU_IDs=0 Mem=100 GRES=gpu:1(IDX:1)\n\nJobId=7 ArrayJobId=7 JobName=a
           NumNodes=4 NumCPUs=4
             Nodes=n[1-2] CPU_IDs=1 Mem=100 GRES=gpu:a:2(IDX:0,2),gpu:b:1(IDX:3),gpu:c:0(IDX:)
             Nodes=n3 CPU_IDs=0 Mem=100 GRES=disk(CNT:9),gpu:1(IDX:0)
             Nodes=n4 CPU_IDs=0 Mem=100 GRES=
           TresPerNode=gres/gpu:1,gres/disk:9";
        let share = |gpus: &str| {
            let gpus = gpus.split_whitespace().map(Into::into).collect();
            Share { het_group: None, gpus, gres: "disk:9".into() }
        };
        let expected = [("3 a:2,b:1", "n[1-2]"), ("1", "n3"), ("", "n4")];
        let expected = expected.map(|(gpus, nodes)| (share(gpus), vec![nodes]));
        assert_eq!(read("7", details), expected.into());
    }
}
