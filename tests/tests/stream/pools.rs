//! Pools whose links are lost or silent.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use offload::{Engine, ErrorKind, Pool, Process, offload};
use offload_tests::{send_signal, source, succeed, tests};

use crate::rig::*;

/// The number of each run of `cut_at`.
static RUNS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Returns how often the number has run.
#[offload(source)]
fn note(number: u64) -> usize {
    let mut runs = RUNS.lock().unwrap();
    runs.push(number);
    runs.iter().filter(|&&run| run == number).count()
}

/// In its first run for `last`, it kills its supervisor, which could have told what had started.
#[offload]
fn cut_at(number: u64, last: u64) -> u64 {
    if note(number) == 1 && number == last {
        // The source sends more ahead meanwhile.
        nap(100);
        send_signal(std::os::unix::process::parent_id(), libc::SIGKILL);
        nap(u64::MAX);
    }
    number
}

/// A transport that says which process copies the sink's replies.
const NAMED_RELAY: &str = r#""$@" | sh -c 'echo $$ >>relays; exec cat'"#;

/// That process, for the sink that was started last.
fn relay() -> u32 {
    fs::read_to_string("relays").unwrap().lines().last().unwrap().parse().unwrap()
}

fn silent_and_local() -> offload::PoolBuilder {
    let silent = Engine::parse_list("exec:sh -c 'exec sleep 1000'").unwrap().remove(0);
    Pool::builder().add(Process::builder(&silent), 20).add(Process::builder(&Engine::local()), 1)
}

tests! {
    fn a_lost_link_fails_the_calls_that_were_sent_ahead_unless_they_have_retries() {
        let pool = Pool::new(&[engine()], 1).unwrap();
        let results: Vec<_> = pool.map(0..2000, |n| cut_at_call(n, 500)).collect();
        let lost: Vec<_> = results[500..].iter().map_while(|result| result.as_ref().err()).collect();
        assert!(lost.len() > 1 && lost.iter().all(|error| error.kind() == ErrorKind::ProcessDied));
        assert!(lost[1].to_string().contains("may have run"), "{}", lost[1]);
        let expected = (0..=500).chain(500 + lost.len() as u64..2000);
        assert!(RUNS.lock().unwrap().drain(..).eq(expected));
        assert_eq!(results.iter().flatten().count(), 2000 - lost.len());

        assert!(pool.map(0..600, |n| cut_at_call(n, 300).retries(1)).map(Result::unwrap).eq(0..600));
        assert_eq!(RUNS.lock().unwrap().len(), 601);
    }

    fn a_silent_host_delays_build_by_one_start_timeout() {
        let mut source = source(|| {
            let start = Instant::now();
            let pool = silent_and_local().build().unwrap();
            // One after another, they would take 40 s.
            assert!(start.elapsed() < Duration::from_secs(10), "{:?}", start.elapsed());
            assert_eq!((add_call(1, 2).on(&pool).run().unwrap(), pool.stats().starting), (3, 20));
        });
        succeed(source.env("OFFLOAD_START_TIMEOUT", "2"));
    }

    fn it_delays_no_other_process() {
        let mut source = source(|| {
            let pool = silent_and_local().lazy();
            assert!(pool.map(0..100, |n| add_call(n, 1)).map(Result::unwrap).eq(1..101));
            assert_eq!(pool.broadcast(|| add_call(1, 1)).len(), 1);
        });
        succeed(source.env("OFFLOAD_START_TIMEOUT", "1000"));
    }

    fn a_call_that_has_ended_when_its_time_runs_out_costs_none_of_those_behind_it() {
        #[offload]
        fn hold_replies_at(number: u64, (at, relay): (u64, u32)) -> u64 {
            if number == at {
                send_signal(relay, libc::SIGSTOP);
                thread::spawn(move || (nap(1500), send_signal(relay, libc::SIGCONT)));
            }
            number
        }
        succeed(through(NAMED_RELAY, &mut source(|| {
            let pool = Pool::builder().add(Process::builder(&engine()), 1).kill_after(Duration::from_secs(1));
            let (pool, relay) = (pool.build().unwrap(), relay());
            assert!(pool.map(0..2000, |n| hold_replies_at_call(n, (500, relay))).map(Result::unwrap).eq(0..2000));
            assert_eq!(pool.stats().restarts, 0);
        })));
    }

    fn a_frozen_link_does_not_hold_up_a_time_limit_in_a_map() {
        #[offload]
        fn freeze_at(number: u64, (at, relay): (u64, u32)) {
            if number == at {
                nap(100);
                send_signal(relay, libc::SIGSTOP);
            }
        }
        let mut source = source(|| {
            let pool = Pool::builder().add(Process::builder(&engine()), 1).kill_after(Duration::from_secs(1));
            let (pool, relay) = (pool.build().unwrap(), relay());
            let failure = pool.map(0.., |n| freeze_at_call(n, (500, relay))).find_map(Result::err);
            assert_eq!(failure.unwrap().kind(), ErrorKind::TimedOut);
        });
        succeed(through(NAMED_RELAY, &mut source).env("OFFLOAD_LINK_TIMEOUT", "1000"));
    }

    fn nor_the_drop_of_a_map() {
        let mut source = source(|| {
            let (pool, relay) = (Pool::new(&[engine()], 1).unwrap(), relay());
            let mut results = pool.map(0.., |n| nap_call(if n < 500 { 0 } else { u64::MAX }));
            results.nth(499).unwrap().unwrap();
            send_signal(relay, libc::SIGSTOP);
            drop(results);
            send_signal(relay, libc::SIGKILL);
        });
        succeed(through(NAMED_RELAY, &mut source).env("OFFLOAD_LINK_TIMEOUT", "1000"));
    }
}
