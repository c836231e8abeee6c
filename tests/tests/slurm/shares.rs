//! What a sink gets in jobs of several shapes. Each test asks the idle cluster for its own.

use std::process::Command;
use std::{env, thread};

use offload::{Engine, Process};
use offload_tests::{source, succeed, tests};

use crate::remote::*;

/// For each node, its engine and what two sinks that run there at once both have.
fn report() -> Command {
    source(|| {
        let share = |engine: &Engine| {
            let sinks = [(); 2].map(|()| Process::new(engine).unwrap());
            let [first, second] = sinks.each_ref().map(|sink| {
                let seen =
                    |name| variable_call(name).on(sink).run().unwrap().unwrap_or("none".into());
                ["SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE"].map(seen)
            });
            assert_eq!(first, second);
            format!("{engine} is {} with {} CPUs and {} GPUs", first[0], first[1], first[2])
        };
        let nodes = Engine::parse_list("slurm").unwrap();
        thread::scope(|s| {
            let shares: Vec<_> = nodes.iter().map(|node| s.spawn(|| share(node))).collect();
            shares.into_iter().for_each(|share| println!("> {}", share.join().unwrap()));
        });
    })
}

/// Runs `program` in a job with these options. `shares` are the CPUs and GPUs of n1 and n2.
#[track_caller]
fn check(program: &Command, options: &str, shares: [(u32, &str); 2]) {
    env::var_os("SLURM_RIG").expect("run `bash .ci/run slurm`");
    let mut job = Command::new("salloc");
    job.args(options.split(' ')).arg("env");
    let assignment = |(name, value): (_, Option<_>)| [name, value.unwrap()].join("=".as_ref());
    job.args(program.get_envs().map(assignment))
        .arg(program.get_program())
        .args(program.get_args());
    let (out, _) = succeed(&mut job);
    let seen: Vec<_> = out.lines().filter_map(|line| line.strip_prefix("> ")).collect();
    let describe =
        |(node, (cpus, gpus))| format!("slurm:{node} is {node} with {cpus} CPUs and {gpus} GPUs");
    assert_eq!(
        seen,
        ["n1", "n2"].into_iter().zip(shares).map(describe).collect::<Vec<_>>(),
        "{options}"
    );
}

tests! {
    #[ignore = "needs the slurm rig"]
    fn gpus_for_the_job_are_shared_out_by_node() {
        let report = report();
        check(&report, "-N2 --gpus=4", [(1, "2"), (1, "2")]);
        check(&report, "-N2 --gpus=3", [(1, "2"), (1, "1")]);
    }

    #[ignore = "needs the slurm rig"]
    fn a_sink_has_the_gpus_of_all_its_nodes_tasks() {
        let report = report();
        check(&report, "-N2 --ntasks-per-node=2 --gpus-per-task=1", [(2, "2"), (2, "2")]);
        check(&report, "-N2 -n8 --ntasks-per-gpu=2", [(4, "2"), (4, "2")]);
        check(&report, "-N2 --gpus-per-node=2 --cpus-per-gpu=2 --mem-per-gpu=200", [(4, "2"), (4, "2")]);
    }

    #[ignore = "needs the slurm rig"]
    fn gpus_that_the_job_names_by_type_are_all_there() {
        check(&report(), "-N2 --gres=gpu:old:1,gpu:new:1", [(1, "2"), (1, "2")]);
    }

    #[ignore = "needs the slurm rig"]
    fn a_job_that_has_whole_nodes_has_their_gpus() {
        check(&report(), "-N2 --exclusive", [(4, "2"), (4, "2")]);
    }

    #[ignore = "needs the slurm rig"]
    fn options_for_the_scripts_own_steps_are_ignored() {
        let mut report = report();
        report.envs(["SLURM_DEBUG", "SLURM_GPUS", "SLURM_TIMELIMIT"].map(|name| (name, "1")));
        report.envs([("SLURM_STEP_GRES", "none"), ("SLURM_TASK_PROLOG", "/bin/false")]);
        check(&report, "-N2 --gres=gpu:2,scratch:1G", [(1, "2"), (1, "2")]);
    }

    #[ignore = "needs the slurm rig"]
    fn every_part_of_a_heterogeneous_job_is_used() {
        check(&report(), "-wn1 -c2 : -wn2 -c3 --gpus=2", [(2, "none"), (3, "2")]);
    }
}
