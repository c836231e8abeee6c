//! A sandbox that cannot hold does not start, and one that does ends with its source.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use offload::{Engine, ErrorKind, Process, Sandbox};
use offload_tests::{
    Folder, all_threads_are, alone, children, eventually, is_gone, refuse_system_call, send_signal,
    source, succeed, tests,
};

use crate::support::{builder, confined, engine, engines, fails, links};

const SOON: Duration = Duration::from_secs(30);

fn no_sandbox_starts(cause: &str) {
    for engine in engines() {
        fails(builder(&engine).build(), ErrorKind::Launch, cause);
    }
    eventually(SOON, "no child is left", || children().is_empty());
}

tests! {
    fn a_kernel_without_landlock_is_named() {
        alone(|| {
            refuse_system_call(libc::SYS_landlock_create_ruleset);
            no_sandbox_starts("needs Landlock");
        });
    }

    fn a_kernel_without_seccomp_filters_is_named() {
        alone(|| {
            refuse_system_call(libc::SYS_seccomp);
            no_sandbox_starts("needs seccomp");
        });
    }

    fn a_version_of_landlock_must_be_a_number() {
        succeed(source(|| no_sandbox_starts("OFFLOAD_LANDLOCK_ABI")).env("OFFLOAD_LANDLOCK_ABI", "new"));
    }

    fn a_grant_of_a_missing_path_is_named() {
        let folder = Folder::new();
        for engine in engines() {
            let sandbox = Sandbox::new().read(folder.join("missing"));
            fails(Process::builder(&engine).sandbox(sandbox).build(), ErrorKind::Launch, "/missing, which must exist");
        }
    }

    fn coi_is_refused() {
        fails(builder(&engine("coi")).build(), ErrorKind::Launch, "cannot be put in a sandbox");
    }

    fn a_thread_that_a_library_has_started_is_refused() {
        let folder = Folder::new();
        let code = "#include <pthread.h>\n#include <unistd.h>\n\
            static void *idle(void *none) { for (;;) pause(); return none; }\n\
            __attribute__((constructor)) static void start(void) { pthread_t t; pthread_create(&t, 0, idle, 0); }";
        fs::write(folder.join("eager.c"), code).unwrap();
        succeed(Command::new("cc").args("-shared -fPIC -pthread -o eager.so eager.c".split(' ')).current_dir(&*folder));
        let eager = Process::builder(&Engine::local()).env("LD_PRELOAD", folder.join("eager.so"));
        eager.clone().build().unwrap();
        fails(eager.sandbox(Sandbox::new()).build(), ErrorKind::Launch, "has started threads");
    }

    fn a_sink_that_does_not_watch_its_source_still_ends_with_it() {
        #[offload::offload]
        fn hold_both_ends_of_every_pipe() {
            let reopen = |number| fs::File::options().read(true).write(true).open(format!("/proc/self/fd/{number}"));
            std::mem::forget(Vec::from_iter((0..32).map(reopen)));
        }
        let mut scenario = source(|| {
            // A stopped group whose parent is gone gets SIGHUP, which an exploit would ignore too.
            // SAFETY: it sets no handler.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
            let sinks = links().each_ref().map(confined);
            sinks.iter().for_each(|sink| hold_both_ends_of_every_pipe_call().on(sink).run().unwrap());
            sinks.iter().for_each(|sink| println!("sink {}", sink.id()));
            std::thread::sleep(SOON);
        });
        let mut source = scenario.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(source.stdout.take().unwrap()).lines();
        let sinks = lines.filter_map(|line| line.unwrap().split_once("sink ")?.1.parse().ok());
        let sinks: Vec<u32> = sinks.take(2).collect();
        assert_eq!(sinks.len(), 2);
        for &sink in &sinks {
            send_signal(sink, libc::SIGSTOP);
            eventually(SOON, "it stops", || all_threads_are('T', sink));
        }
        source.kill().and_then(|()| source.wait()).unwrap();
        eventually(SOON, "both are gone", || sinks.iter().all(|&sink| is_gone(sink)));
    }
}
