//! The direct link and transfers from sink to sink, with both nodes on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use offload::{Buffer, ErrorKind, Place, Pool, Process, Sandbox, Shared, UserEvent, offload};
use offload_tests::{Census, alone, eventually, source, succeed, tests};

use crate::cluster::*;
use crate::remote::*;

#[offload]
fn merge(left: &Block, right: &Block) -> Vec<u64> {
    left.iter().zip(right.iter()).map(|(left, right)| left + right).collect()
}

#[offload]
fn add_one(buffer: &mut Buffer<u64>) {
    buffer.map_mut().iter_mut().for_each(|number| *number += 1);
}

#[offload]
fn stay(started: UserEvent) {
    started.signal();
    std::thread::sleep(Duration::MAX);
}

/// The bytes through the source, as a block of 1 MB goes from one sink to the other.
fn hand_over([from, to]: &[Process; 2]) -> u64 {
    traffic(|| assert_eq!(last_call(&block_call(1, 7).on(from).share()).on(to).run().unwrap(), 7))
}

tests! {
    #[ignore = "needs the slurm rig"]
    fn a_tree_sum_moves_under_a_megabyte_through_the_source() {
        alone(|| {
            let pool = Pool::new(&nodes(), 2).unwrap();
            let moved = traffic(|| pool.install(|| {
                let mut level = Vec::from_iter((1..=16).map(|value| block_call(8, value).share()));
                while level.len() > 1 {
                    level = level.chunks(2).map(|pair| merge_call(&pair[0], &pair[1]).share()).collect();
                }
                assert_eq!(last(&level[0]), 136);
            }));
            println!("{moved} bytes");
            assert!(moved < MB, "{moved}");
        });
    }

    #[ignore = "needs the slurm rig"]
    fn a_buffer_goes_from_sink_to_sink_by_its_stale_ranges() {
        alone(|| {
            let (sinks, mut buffer) = (sinks(), Buffer::zeroed(1 << 20).unwrap());
            let moved = traffic(|| {
                for step in 0..8 {
                    sinks[step % 2].install(|| add_one(&mut buffer.slice_mut(step << 16..(step + 9) << 16)));
                }
            });
            assert!(moved < MB / 10, "{moved}");
            let expected = |at: usize| (0..8).filter(|step| (*step..step + 9).contains(&(at >> 16))).count() as u64;
            assert!(buffer.map().iter().enumerate().all(|(at, &number)| number == expected(at)));
        });
    }

    #[ignore = "needs the slurm rig"]
    fn the_source_sends_a_value_once_and_its_cost_grows_with_the_sinks_alone() {
        let (figures, _) = succeed(&mut source(|| {
            for count in [8, 64] {
                let (before, start) = (Census::take(), Instant::now());
                let pool = Pool::new(&nodes(), count / 2).unwrap();
                let (started, block) = (start.elapsed(), Shared::new(vec![7; MB as usize]).unwrap());
                let moved = traffic(|| {
                    let lasts = Vec::from_iter(pool.broadcast(|| last_call(&block)).into_iter().flatten());
                    assert_eq!(lasts, vec![7; count]);
                });
                println!("{count} sinks start in {started:.1?}, and have 8 MB {:.1?} later", start.elapsed() - started);
                assert!(moved < 9 * MB, "{moved}");
                drop(block);
                let is_bounded = || Census::take().threads - before.threads <= 3 * count;
                eventually(Duration::from_secs(10), "three threads for each", is_bounded);
                let after = Census::take();
                println!("{moved} bytes moved; {before:?} has become {after:?}");
                assert!(after.descriptors - before.descriptors <= 9 * count + 4, "{after:?}");
                drop(pool);
                eventually(Duration::from_secs(60), "all have ended", || Census::take().threads <= before.threads);
            }
        }));
        println!("{figures}");
    }

    #[ignore = "needs the slurm rig"]
    fn a_sink_with_no_room_for_a_value_does_not_blame_the_network() {
        let (_, err) = succeed(&mut source(|| {
            let from = Process::new(&nodes()[0]).unwrap();
            let to = Process::builder(&nodes()[1]).memory_limit(64 << 20).build().unwrap();
            let error = last_call(&block_call(100, 7).on(&from).share()).on(&to).run().unwrap_err();
            assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("memory_limit"), "{error}");
            assert!(hand_over(&[from, to]) < MB / 10);
        }));
        assert_eq!(err, "");
    }

    #[ignore = "needs the slurm rig"]
    fn a_stranger_learns_nothing_and_holds_up_nothing() {
        alone(|| {
            let sinks = sinks();
            let [address] = listening(sinks[0].install(sink_id))[..] else { panic!("not one port") };
            assert_eq!(*address.ip(), Ipv4Addr::LOCALHOST);
            let mut strangers = Vec::from_iter((0..200).map(|_| TcpStream::connect(address).unwrap()));
            for (len, stranger) in strangers.iter_mut().enumerate() {
                let _ = stranger.write_all(&vec![1; len % 40]);
            }
            assert!(hand_over(&sinks) < MB / 10);
            assert!(strangers.iter_mut().all(|stranger| stranger.read(&mut [0]).unwrap_or(0) == 0));
        });
    }

    #[ignore = "needs the slurm rig"]
    fn the_variable_chooses_an_interface_or_none_and_a_failure_is_reported_once() {
        let mut source = source(|| {
            let sinks = sinks();
            let ports = sinks.iter().map(|sink| listening(sink.install(sink_id)).len()).sum::<usize>();
            println!("{ports} ports, {} MB", hand_over(&sinks) / MB);
        });
        for (value, printed, reports) in [(" nic9, LO,", "2 ports, 0 MB", 0), (" None ", "0 ports, 2 MB", 0), ("nic9", "0 ports, 2 MB", 1)] {
            let (out, err) = succeed(source.env("OFFLOAD_INTERFACE", value));
            assert!(out.contains(printed) && err.lines().count() == reports, "{value}: {out}{err}");
            assert!(err.lines().all(|line| line.contains("no address on nic9, only on lo (127.0.0.1)")), "{err}");
        }
    }

    #[ignore = "needs the slurm rig"]
    fn a_confined_sink_opens_no_port_and_its_data_goes_through_the_source() {
        alone(|| {
            let confined = Process::builder(&nodes()[0]).sandbox(Sandbox::new()).build().unwrap();
            assert_eq!(listening(confined.install(sink_id)), []);
            assert_eq!(hand_over(&[confined, Process::new(&nodes()[1]).unwrap()]) / MB, 2);
        });
    }

    #[ignore = "needs the slurm rig"]
    fn a_frozen_peer_costs_its_own_values_and_no_others() {
        let mut source = source(|| {
            let [frozen, other] = sinks();
            let (only_there, ours) = (block_call(1, 7).on(&frozen).share(), Shared::new(vec![8; 1 << 17]).unwrap());
            assert_eq!(frozen.install(|| (last(&only_there), last(&ours))), (7, 8));
            signal("STOP", frozen.install(sink_id));
            assert_eq!(other.install(|| last(&ours)), 8);
            let error = last_call(&only_there).on(&other).run().unwrap_err();
            assert!(error.kind() == ErrorKind::Cancelled && error.to_string().contains("silent"), "{error}");
        });
        assert_eq!(succeed(source.env("OFFLOAD_LINK_TIMEOUT", "5")).1, "");
    }

    #[ignore = "needs the slurm rig"]
    fn a_crash_loses_no_earlier_reply_that_is_still_on_its_way() {
        #[offload]
        fn quit() {
            std::process::exit(3)
        }
        let sink = Process::new(&nodes()[0]).unwrap();
        let (large, crash) = sink.install(|| (block_call(32, 7).spawn(), quit_call().spawn()));
        let later = [(); 200].map(|()| sink_id_call().on(&sink).spawn());
        assert_eq!(large.wait().unwrap().len(), 4_000_000);
        assert_eq!(crash.wait().unwrap_err().exit_status().unwrap().code(), Some(3));
        assert!(later.into_iter().all(|call| call.wait().unwrap_err().to_string().contains("did not run")));
    }

    #[ignore = "needs the slurm rig"]
    fn a_cancelled_step_ends_every_call() {
        let ([cancelled, other], started) = (sinks(), UserEvent::new());
        let id = |name| cancelled.install(|| variable(name)).unwrap();
        let step = format!("{}.{}", id("SLURM_JOB_ID"), id("SLURM_STEP_ID"));
        let (running, waiting) = cancelled.install(|| (stay_call(started.clone()).spawn(), block_call(1, 7).share()));
        let elsewhere = last_call(&waiting).on(&other).spawn();
        started.event().wait().unwrap();
        succeed(Command::new("scancel").arg(step));
        let errors = [running.wait().unwrap_err(), Shared::try_get(&waiting).unwrap_err(), elsewhere.wait().unwrap_err()];
        assert_eq!(errors.map(|it| it.kind()), [ErrorKind::ProcessDied, ErrorKind::ProcessDied, ErrorKind::Cancelled]);
    }
}
