//! Two nodes in network namespaces of the rig's own. The tests change their routes, so they run one at a time.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use offload::{ErrorKind, Place, Pool, Process, Shared, offload};
use offload_tests::{source, succeed, tests};

use crate::cluster::*;
use crate::remote::*;

const ADDRESSES: [&str; 2] = ["192.0.2.11", "192.0.2.12"];

/// Drops some of what a node sends, until this is dropped.
struct Filter(usize, String);

impl Filter {
    fn new(node: usize, packets: String) -> Self {
        let filter = Self(node, packets);
        filter.change("add");
        filter
    }

    fn change(&self, verb: &str) {
        let rig = env::var("SLURM_RIG_NETNS").expect("run `bash .ci/run network`");
        let mut ip = Command::new("ip");
        ip.args(["-n", &format!("{rig}-n{}", self.0 + 1), "rule", verb]);
        succeed(ip.args(self.1.split(' ')).arg("blackhole"));
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.change("del");
    }
}

fn hand_over(from: &Process, to: &Process) -> u64 {
    traffic(|| assert_eq!(last_call(&block_call(2, 7).on(from).share()).on(to).run().unwrap(), 7))
        / MB
}

tests! {
    #[ignore = "needs the slurm rig"]
    fn each_sink_listens_on_its_own_node_alone_and_the_nodes_reach_each_other() {
        let mut source = source(|| {
            let sinks = sinks();
            for (sink, address) in sinks.iter().zip(ADDRESSES) {
                assert_eq!(Vec::from_iter(listening(sink.install(sink_id)).iter().map(|it| it.ip().to_string())), [address]);
            }
            assert_eq!(hand_over(&sinks[0], &sinks[1]) + hand_over(&sinks[1], &sinks[0]), 0);
        });
        for interface in ["", "eth0"] {
            assert_eq!(succeed(source.env("OFFLOAD_INTERFACE", interface)).1, "");
        }
    }

    #[ignore = "needs the slurm rig"]
    fn behind_a_blocked_port_the_stream_carries_on() {
        let mut source = source(|| {
            // Slurm's own ports lie below those that the kernel picks.
            let _blocked = Filter::new(1, "ipproto tcp sport 32768-65534 dport 32768-65534".into());
            let ([direct, blocked], again) = (sinks(), Process::new(&nodes()[1]).unwrap());
            assert_eq!(listening(blocked.install(sink_id)), []);
            assert_eq!([hand_over(&direct, &blocked), hand_over(&again, &direct)], [4, 4]);
        });
        let (_, err) = succeed(&mut source);
        assert!(err.lines().count() == 1 && err.contains("no direct link to slurm:n2"), "{err}");
    }

    #[ignore = "needs the slurm rig"]
    fn between_nodes_that_are_cut_off_from_each_other_the_source_relays() {
        let mut source = source(|| {
            let [first, second] = sinks();
            assert_eq!(hand_over(&first, &second), 0);
            let _cut = Filter::new(0, format!("to {}", ADDRESSES[1]));
            assert_eq!([hand_over(&first, &second), hand_over(&first, &second), hand_over(&second, &first)], [4; 3]);
        });
        let (_, err) = succeed(&mut source);
        assert!(err.lines().count() == 1 && err.contains("data goes through the source"), "{err}");
    }

    #[ignore = "needs the slurm rig"]
    fn a_partition_ends_in_bounded_time_and_its_values_are_made_again() {
        #[offload]
        fn node_number(after: Duration) -> Vec<u64> {
            std::thread::sleep(after);
            vec![if env::var("SLURMD_NODENAME").unwrap() == "n1" { 1 } else { 2 }; 1 << 16]
        }
        let mut source = source(|| {
            let (pool, [_, cut_off]) = (Pool::new(&nodes(), 1).unwrap(), sinks());
            let parts = [(); 2].map(|()| node_number_call(Duration::from_millis(300)).on(&pool).retries(2).share());
            offload::Event::wait_all(&parts.each_ref().map(Shared::event)).unwrap();
            assert_eq!(pool.install(|| last(&parts[0]) + last(&parts[1])), 3);
            let (lost, sink) = (block_call(1, 7).on(&cut_off).share(), cut_off.install(sink_id));

            let (partition, start) = (Filter::new(1, "from all".into()), Instant::now());
            let calls = [(); 3].map(|()| sink_id_call().on(&cut_off).spawn());
            assert!(calls.into_iter().all(|call| call.wait().unwrap_err().kind() == ErrorKind::ProcessDied));
            assert_eq!(Shared::try_get(&lost).unwrap_err().kind(), ErrorKind::Cancelled);
            assert_eq!(parts.each_ref().map(|part| part[0]), [1, 1]);
            assert!(start.elapsed() < Duration::from_secs(30), "{:?}", start.elapsed());
            drop(partition);
            await_end(sink, Duration::from_secs(60));
        });
        succeed(source.env("OFFLOAD_LINK_TIMEOUT", "2"));
    }
}
