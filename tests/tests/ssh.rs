//! The `ssh://` engine: its command line, and then a real sshd.

#[path = "ssh/logins.rs"]
mod current_on_sshd;
#[path = "ssh/large.rs"]
mod large_on_sshd;
mod remote;

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use offload::{Engine, ErrorKind, Pool, Process};
use offload_tests::{source, succeed, tests};
use remote::*;

/// Starts a sink on `item` with a script in place of `ssh`. Returns the outcome as text.
fn with_stand_in(item: &str, script: &str) -> String {
    let mut source =
        source(|| println!("{:?}", Process::new(&Engine::all().unwrap()[0]).map(drop)));
    let scratch = Scratch::new();
    scratch.script("ssh", script);
    source.env("PATH", scratch.search_path()).env("OFFLOAD_CACHE", scratch.join("cache"));
    succeed(source.env("OFFLOAD_ENGINES", item)).0
}

tests! {
    fn names_never_become_options() {
        let out = with_stand_in("ssh://-l$x@-oProxyCommand=id:22", "printf '<%s>' \"$@\" >&2; exit 255");
        assert!(out.contains("<-l><-l$x><-p><22><--><-oProxyCommand=id><exec sh>"), "{out}");
        assert!(out.contains("<BatchMode=yes>") && out.contains("cannot connect to ssh://"), "{out}");
    }

    fn a_login_that_a_busy_server_drops_is_tried_again() {
        let drops_the_first = r#"mkdir "$scratch/tried" 2>/dev/null || exec sh
            echo 'kex_exchange_identification: read: Connection reset by peer' >&2; exit 255"#;
        let out = with_stand_in("ssh://board", drops_the_first);
        assert!(out.contains("Ok(())"), "{out}");
    }

    fn a_login_that_is_dropped_in_other_words_is_tried_again() {
        let drops_the_first = r#"mkdir "$scratch/tried" 2>/dev/null || exec sh
            echo 'the server hung up' >&2; exit 255"#;
        let out = with_stand_in("ssh://board", drops_the_first);
        assert!(out.contains("Ok(())"), "{out}");
    }

    fn a_pool_makes_one_login_that_is_refused_and_its_other_engines_start() {
        let mut source = source(|| {
            let pool = Pool::new(&Engine::all().unwrap(), 4).unwrap();
            // The pool's own retries are over by then.
            thread::sleep(Duration::from_secs(1));
            sink_id_call().on(&pool).run().unwrap();
            assert_eq!(pool.stats().starting, 0, "it has given the refused ones up");
        });
        let scratch = Scratch::new();
        scratch.script("ssh", r#"case "$*" in *"-l known "*) exec sh ;; esac
            echo login >>"$scratch/log"; echo 'Permission denied (publickey).' >&2; exit 255"#);
        source.env("PATH", scratch.search_path()).env("OFFLOAD_CACHE", scratch.join("cache"));
        let (_, err) = succeed(source.env("OFFLOAD_ENGINES", "ssh://unknown@board, ssh://known@board"));
        assert_eq!(fs::read_to_string(scratch.join("log")).unwrap(), "login\n", "{err}");
    }

    fn a_host_that_was_down_is_tried_again_at_once() {
        let mut source = source(|| {
            refused(Process::new(&engine("ssh://board")), &["Connection refused"]);
            Process::new(&engine("ssh://board")).unwrap();
        });
        let scratch = Scratch::new();
        scratch.script("ssh", r#"mkdir "$scratch/tried" 2>/dev/null || exec sh
            echo 'ssh: connect to host board port 22: Connection refused' >&2; exit 255"#);
        succeed(source.env("PATH", scratch.search_path()).env("OFFLOAD_CACHE", scratch.join("cache")));
    }
}

mod on_sshd {
    use super::*;

    const CARD: &str = "ssh://card";

    /// Refuses to go on without the rig, whose `ssh` knows `card` as a server on loopback.
    fn card(item: &str) -> Engine {
        env::var_os("SSH_RIG").expect("run `bash .ci/run ssh`");
        engine(item)
    }

    /// The id of the `ssh` process of this source's only sink.
    fn transport() -> u32 {
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let children = |task: fs::DirEntry| fs::read_to_string(task.path().join("children")).ok();
        tasks.flatten().filter_map(children).collect::<String>().trim().parse().unwrap()
    }

    tests! {
        #[ignore = "needs the ssh rig"]
        fn the_cache_is_in_the_home_folder() {
            let sink = Process::new(&card(CARD)).unwrap();
            let home = variable_call("HOME").on(&sink).run().unwrap().unwrap();
            assert!(home.ends_with("the card's home"));
            assert!(executable_call().on(&sink).run().unwrap().starts_with(home + "/.cache/offload"));
        }

        #[ignore = "needs the ssh rig"]
        fn a_noisy_tcsh_login_works_and_text_stays_text() {
            let mut source = source(|| text_stays_text(&card("ssh://card-tcsh")));
            let (out, err) = succeed(&mut source);
            assert!(!out.contains("Welcome") && err.is_empty(), "{out}{err}");
        }

        #[ignore = "needs the ssh rig"]
        fn the_sources_variables_stay_behind() {
            only_named_variables_cross(|| card(CARD).to_string());
        }

        #[ignore = "needs the ssh rig"]
        fn failed_logins_name_the_remedy() {
            refused(Process::new(&card("ssh://card-with-no-key")), &["Permission denied", "ssh-copy-id"]);
        }

        #[ignore = "needs the ssh rig"]
        fn an_arm_card_needs_its_own_build() {
            refused(Process::new(&card("ssh://card-arm")), &["--target aarch64-unknown-linux-gnu"]);
        }

        #[ignore = "needs the ssh rig"]
        fn thirty_two_sinks_start_at_once() {
            let card = card(CARD);
            let launch = || Process::new(&card).unwrap();
            let sinks = thread::scope(|s| [(); 32].map(|()| s.spawn(launch)).map(|t| t.join().unwrap()));
            for sink in sinks {
                assert_eq!(sink_id_call().on(&sink).run().unwrap(), sink.id());
            }
        }

        #[ignore = "needs the ssh rig"]
        fn the_sink_ends_with_a_killed_or_interrupted_source() {
            for signal in ["KILL", "INT"] {
                sink_ends_with_the_source(&card(CARD).to_string(), signal);
            }
        }

        #[ignore = "needs the ssh rig"]
        fn the_sink_survives_an_interrupt_that_the_source_handles() {
            sink_survives_a_handled_interrupt(&card(CARD).to_string());
        }

        #[ignore = "needs the ssh rig"]
        fn a_cut_connection_fails_the_call_and_ends_the_sink() {
            offload_tests::alone(|| {
                let sink = Process::new(&card(CARD)).unwrap();
                let call = nap_call(Duration::MAX).on(&sink).spawn();
                signal("KILL", transport());
                let error = call.wait().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ProcessDied);
                assert!(error.to_string().contains(CARD), "{error}");
                await_end(sink.id(), Duration::from_secs(2));
            });
        }

        #[ignore = "needs the ssh rig"]
        fn a_frozen_connection_fails_but_a_long_silent_call_does_not() {
            let mut source = source(|| {
                let sink = Process::new(&card(CARD)).unwrap();
                nap_call(Duration::from_secs(8)).on(&sink).run().unwrap();
                signal("STOP", transport());
                let frozen = Instant::now();
                let error = sink_id_call().on(&sink).run().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ProcessDied);
                assert!(frozen.elapsed() < Duration::from_secs(15));
                await_end(sink.id(), Duration::from_secs(15));
            });
            succeed(source.env("OFFLOAD_LINK_TIMEOUT", "4"));
        }
    }
}
