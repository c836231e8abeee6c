//! The `slurm` engine, in an allocation of three CPUs on each of the nodes n1 and n2.

#[path = "slurm/cluster.rs"]
mod cluster;
#[path = "slurm/direct.rs"]
mod in_allocation_direct;
#[path = "slurm/network.rs"]
mod in_allocation_in_namespaces;
#[path = "slurm/shares.rs"]
mod in_allocation_of_its_own;
mod remote;

mod recipe {
    include!("slurm/recipe.rs");

    offload_tests::tests! {
        fn the_manuals_pool_goes_on_without_a_bad_node() {
            let mut source = offload_tests::source(|| main().unwrap());
            assert!(include_str!("../../docs/slurm.md").contains(include_str!("slurm/recipe.rs")));
            source.env("OFFLOAD_ENGINES", "exec:false, local");
            let (out, err) = offload_tests::succeed(&mut source);
            let total: u64 = (0..100u64).map(|seed| seed.wrapping_mul(6364136223846793005) >> 60).sum();
            assert!(out.ends_with(&format!("\n{total}\n")) && err.contains("without exec:false"), "{out}{err}");
        }
    }
}

mod in_allocation {
    use std::collections::BTreeSet;
    use std::process::Command;
    use std::time::Duration;

    use offload::{Pool, Process, offload};
    use offload_tests::{eventually, source, succeed, tests};

    use crate::cluster::nodes;
    use crate::remote::*;

    #[offload]
    fn reverse(mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.reverse();
        bytes
    }

    #[offload]
    fn node_after(time: Duration) -> String {
        std::thread::sleep(time);
        std::env::var("SLURMD_NODENAME").unwrap()
    }

    tests! {
        #[ignore = "needs the slurm rig"]
        fn each_node_is_an_engine_with_all_of_its_share() {
            let mut source = source(|| {
                assert_eq!(nodes(), [engine("slurm:n1"), engine("slurm:n2")]);
                for (engine, name) in nodes().iter().zip(["n1", "n2"]) {
                    let sink = Process::new(engine).unwrap();
                    let seen = |name| variable_call(name).on(&sink).run().unwrap().unwrap();
                    assert_eq!([seen("SLURMD_NODENAME"), seen("SLURM_CPUS_ON_NODE")], [name, "3"]);
                    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
                    let reversed = reverse_call(bytes.clone()).on(&sink).run().unwrap();
                    assert!(reversed.iter().rev().eq(&bytes));
                }
            });
            // A job script may set these for its own steps.
            source.envs(["SLURM_LABELIO", "SLURM_EXACT", "SRUN_CPUS_PER_TASK"].map(|name| (name, "1")));
            assert_eq!(succeed(source.env("SLURM_NTASKS_PER_NODE", "3")).1, "");
        }

        #[ignore = "needs the slurm rig"]
        fn a_pool_uses_both_nodes_and_replaces_a_dead_sink() {
            let pool = Pool::new(&nodes(), 2).unwrap();
            let victim = sink_id_call().on(&pool).run().unwrap();
            signal("KILL", victim);
            let mut seen = BTreeSet::new();
            eventually(Duration::from_secs(30), "both nodes serve", || {
                let calls = [(); 8].map(|()| node_after_call(Duration::from_millis(50)).on(&pool).spawn());
                seen.extend(calls.into_iter().flat_map(|call| call.wait()));
                seen.len() == 2
            });
            let mut sinks = BTreeSet::new();
            eventually(Duration::from_secs(30), "four sinks serve again", || {
                let calls = [(); 32].map(|()| sink_id_call().on(&pool).spawn());
                sinks.extend(calls.map(|call| call.wait().unwrap()));
                sinks.len() == 4
            });
            assert!(!sinks.contains(&victim));
        }

        #[ignore = "needs the slurm rig"]
        fn arguments_and_variables_stay_text() {
            text_stays_text(&nodes()[1]);
        }

        #[ignore = "needs the slurm rig"]
        fn the_sources_variables_stay_behind() {
            only_named_variables_cross(|| "slurm".into());
        }

        #[ignore = "needs the slurm rig"]
        fn a_node_outside_the_allocation_is_refused() {
            nodes();
            refused(Process::new(&engine("slurm:n9")), &["cannot connect to slurm:n9", "srun: error"]);
        }

        #[ignore = "needs the slurm rig"]
        fn a_killed_sink_leaves_no_step_behind() {
            let sink = Process::new(&nodes()[0]).unwrap();
            let id = |name| variable_call(name).on(&sink).run().unwrap().unwrap();
            let step = format!("{}.{}", id("SLURM_JOB_ID"), id("SLURM_STEP_ID"));
            let is_listed = || {
                let (steps, _) = succeed(Command::new("squeue").args(["--steps", "-h", "-o%i"]));
                steps.lines().any(|listed| listed == step)
            };
            assert!(is_listed());
            sink.kill();
            eventually(Duration::from_secs(10), "the step ends", || !is_listed());
        }

        #[ignore = "needs the slurm rig"]
        fn the_sink_ends_with_a_killed_source() {
            sink_ends_with_the_source("slurm", "KILL");
        }

        #[ignore = "needs the slurm rig"]
        fn the_sink_survives_an_interrupt_that_the_source_handles() {
            sink_survives_a_handled_interrupt("slurm");
        }
    }
}
