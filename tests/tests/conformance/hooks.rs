//! `on_start` and `on_stop`. They do something only in the sinks whose `HOOKS` variable says so.

use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use offload::{ErrorKind, Place, Process, offload};
use offload_tests::{eventually, is_gone, source, succeed, tests};

use crate::support::*;

static PREFIX: OnceLock<String> = OnceLock::new();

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

    fn on_stop_does_not_run_after_a_kill() {
        assert_eq!(stops(|process| process.kill()), 0);
    }
}
