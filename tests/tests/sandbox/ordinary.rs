//! Ordinary code works in a sandbox.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use offload::{Buffer, ErrorKind, Place, Pool, offload};
use offload_tests::{allowed_cpus, source, succeed, tests};
use rayon::prelude::*;

use crate::support::{add, builder, confined, fails, links};

#[offload(source)]
fn say_in_the_source(round: u32) {
    println!("source {round}");
}

tests! {
    fn threads_rayon_clocks_and_random_numbers_work() {
        #[offload]
        fn work() -> (u64, usize, SystemTime) {
            let start = Instant::now();
            thread::spawn(|| thread::sleep(Duration::from_millis(2))).join().unwrap();
            assert!(start.elapsed() >= Duration::from_millis(2));
            let mut random = [0; 16];
            File::open("/dev/urandom").unwrap().read_exact(&mut random).unwrap();
            File::create("/dev/null").unwrap().write_all(&random).unwrap();
            assert_ne!(random, [0; 16]);
            assert_eq!(HashSet::from([(); 2].map(|()| RandomState::new().hash_one(0))).len(), 2);
            let cores = thread::available_parallelism().unwrap().get();
            ((1..=1000u64).into_par_iter().sum(), cores, SystemTime::now())
        }
        for engine in links() {
            let before = SystemTime::now();
            let (sum, cores, now) = confined(&engine).install(work);
            assert_eq!((sum, cores), (500_500, allowed_cpus().len()));
            assert!(now > before);
        }
    }

    fn threads_sets_the_size_of_each_library_s_pool() {
        #[offload]
        fn sizes() -> (usize, [String; 3]) {
            let names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];
            (rayon::current_num_threads(), names.map(|name| std::env::var(name).unwrap()))
        }
        for engine in links() {
            for builder in [offload::Process::builder(&engine), builder(&engine)] {
                let process = builder.clone().threads(5).env("MKL_NUM_THREADS", "1").build().unwrap();
                assert_eq!(process.install(sizes), (5, ["5", "5", "1"].map(String::from)));
                fails(builder.threads(0).build(), ErrorKind::Launch, "zero `threads`");
            }
        }
    }

    fn output_keeps_its_order_with_that_of_the_source() {
        #[offload]
        fn say(round: u32) {
            // SAFETY: it is the quickest way to print, and the text has that length.
            unsafe { libc::write(1, c"sink\n".as_ptr().cast(), 5) };
            if round % 2 == 1 {
                say_in_the_source(round);
            }
        }
        const ROUNDS: u32 = 2000;
        let (out, _) = succeed(&mut source(|| {
            for process in links().each_ref().map(confined) {
                for round in 0..ROUNDS {
                    process.install(|| say(round));
                    if round % 2 == 0 {
                        println!("source {round}");
                    }
                }
            }
        }));
        let expected = String::from_iter((0..ROUNDS).map(|round| format!("sink\nsource {round}\n")));
        assert!(out.ends_with(&expected.repeat(2)), "{out}");
    }

    fn a_panic_has_its_backtrace_and_a_crash_its_last_words() {
        #[offload]
        fn give_up_here() {
            panic!("on purpose");
        }
        #[offload]
        fn crash() {
            eprintln!("last words");
            std::process::abort();
        }
        let mut scenario = source(|| {
            for engine in links() {
                let pool = Pool::builder().add(builder(&engine), 1).build().unwrap();
                fails(give_up_here_call().on(&pool).run(), ErrorKind::Panicked, "on purpose");
                fails(crash_call().on(&pool).run(), ErrorKind::ProcessDied, "SIGABRT");
                writeln!(io::stderr(), "noticed").unwrap();
                assert_eq!(pool.install(|| add(1, 2)), 3);
            }
        });
        let (_, err) = succeed(scenario.env("RUST_BACKTRACE", "1"));
        let is_frame = |line: &&str| line.starts_with("  ") && line.contains("give_up_here");
        assert!(err.lines().filter(is_frame).count() >= 2, "{err}");
        assert_eq!(err.matches("last words\nnoticed\n").count(), 2, "{err}");
    }

    fn a_new_buffer_is_zeros_where_an_old_one_was() {
        #[offload]
        fn replace(buffer: &mut Buffer<u8>) -> bool {
            let bytes = buffer.map_mut();
            let was_zeros = bytes.iter().all(|&byte| byte == 0);
            bytes.fill(9);
            was_zeros
        }
        for process in links().each_ref().map(confined) {
            for len in [1, 5000, 3 << 20].repeat(4) {
                let mut buffer = Buffer::<u8>::zeroed(len).unwrap();
                assert!(process.install(|| replace(&mut buffer)));
                assert!(buffer.map().iter().all(|&byte| byte == 9));
            }
        }
    }

    fn a_sink_that_runs_out_of_its_memory_limit_says_so() {
        #[offload]
        fn hoard(piece: usize) {
            loop {
                std::hint::black_box(vec![1u8; piece].leak());
            }
        }
        #[offload]
        fn try_to_reserve() -> bool {
            std::hint::black_box(Vec::<u8>::new()).try_reserve(1 << 30).is_ok()
        }
        #[offload]
        fn abort() {
            std::process::abort();
        }
        for engine in links() {
            for builder in [offload::Process::builder(&engine), builder(&engine)] {
                let builder = builder.memory_limit(64 << 20);
                for (piece, backtrace) in [(100, "0"), (100, "1"), (1 << 30, "0"), (1 << 30, "1")] {
                    let process = builder.clone().env("RUST_BACKTRACE", backtrace).build().unwrap();
                    fails(hoard_call(piece).on(&process).run(), ErrorKind::ProcessDied, "raise `memory_limit`");
                }
                let process = builder.build().unwrap();
                assert!(!process.install(try_to_reserve));
                let error = abort_call().on(&process).run().unwrap_err();
                assert!(!error.to_string().contains("memory"), "{error}");
            }
        }
    }
}
