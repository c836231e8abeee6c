//! Pools whose links are lost or silent.

use std::sync::Mutex;
use std::time::{Duration, Instant};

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
        });
        succeed(source.env("OFFLOAD_START_TIMEOUT", "1000"));
    }
}
