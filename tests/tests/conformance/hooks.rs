//! `on_start` and `on_stop`. They do something only in the sinks whose `HOOKS` variable says so.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

use offload::{ErrorKind, Place, Pool, Process, offload};
use offload_tests::{eventually, is_gone, source, succeed, tests};

use crate::support::*;

static PREFIX: OnceLock<String> = OnceLock::new();
static STOPPING: AtomicBool = AtomicBool::new(false);

#[offload(source)]
fn configured_prefix() -> String {
    format!("[{}]", std::process::id())
}

#[offload::on_start]
fn set_up() -> Result<(), String> {
    match env::var("HOOKS").as_deref() {
        Ok("work") => PREFIX.set(configured_prefix()),
        Ok("refuse") => Err("no licence".to_owned()),
        Ok("panic") => panic!("no luck"),
        Ok("crash") => std::process::abort(),
        _ => Ok(()),
    }
}

#[offload::on_stop]
fn clean_up() {
    if let Some(prefix) = PREFIX.get() {
        STOPPING.store(true, SeqCst);
        assert_eq!(*prefix, configured_prefix());
        println!("{prefix} stopped");
    }
}

#[offload]
fn log(line: &str) -> String {
    format!("{} {line}", PREFIX.get().unwrap())
}

fn with_hooks(mode: &str) -> offload::Result<Process> {
    Process::builder(&engine()).env("HOOKS", mode).build()
}

fn stops(scenario: impl FnOnce(Process)) -> usize {
    let (stdout, _) = succeed(&mut source(|| scenario(with_hooks("work").unwrap())));
    stdout.matches("] stopped").count()
}

tests! {
    fn on_start_runs_before_the_first_call_and_may_ask_the_source() {
        let process = with_hooks("work").unwrap();
        assert_eq!(process.install(|| log("hello")), format!("[{}] hello", std::process::id()));
        assert!(PREFIX.get().is_none());
    }

    fn a_failed_on_start_is_a_launch_error() {
        fails(with_hooks("refuse"), ErrorKind::Launch, &["set_up", "no licence"]);
        fails(with_hooks("panic"), ErrorKind::Launch, &["no luck"]);
        fails(with_hooks("crash"), ErrorKind::Launch, &["SIGABRT"]);
    }

    fn on_stop_runs_at_a_shutdown() {
        assert_eq!(stops(|process| assert!(process.shutdown(SOON).unwrap().success())), 1);
    }

    fn on_stop_runs_after_the_last_handle() {
        let scenario = |process: Process| {
            let id = process.id();
            drop(process);
            eventually(SOON, "it ends", || is_gone(id));
            thread::sleep(Duration::from_millis(200));
        };
        assert_eq!(stops(scenario), 1);
    }

    fn on_stop_runs_when_the_source_exits() {
        assert_eq!(stops(std::mem::forget), 1);
    }

    fn nothing_runs_after_on_stop_when_the_source_exits_while_a_thread_calls_a_pool() {
        #[offload]
        fn check() {
            if STOPPING.load(SeqCst) {
                println!("too late");
            }
        }
        let mut command = source(|| {
            let pool = Pool::builder().add(Process::builder(&engine()).env("HOOKS", "work"), 2);
            let pool = pool.build().unwrap();
            thread::spawn(move || loop {
                check_call().on(&pool).run().unwrap();
                thread::sleep(Duration::from_micros(100));
            });
            thread::sleep(A_WHILE);
        });
        for _ in 0..3 {
            let (stdout, stderr) = succeed(&mut command);
            assert!(stdout.contains("] stopped") && !stdout.contains("too late"), "{stdout}");
            assert!(!stderr.contains("panicked"), "{stderr}");
        }
    }

    fn an_exit_handler_can_call_a_pool_whose_processes_have_stopped() {
        extern "C" fn handler() {
            println!("the sum is {:?}", add_call(1, 2).run());
        }
        let (stdout, _) = succeed(&mut source(|| {
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(handler) };
            offload::set_default(Pool::new(&[engine()], 2).unwrap()).unwrap();
        }));
        // COI's library has been shut down by then.
        let expected = if engine().to_string().starts_with("coi") { "Err(" } else { "Ok(3)" };
        assert!(stdout.contains(&format!("the sum is {expected}")), "{stdout}");
    }

    fn on_stop_does_not_run_after_a_kill() {
        assert_eq!(stops(|process| process.kill()), 0);
    }
}
