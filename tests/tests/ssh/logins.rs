//! Logins with a current OpenSSH client, to servers that punish, drop or limit them.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use offload::{Pool, Process, Result};
use offload_tests::{eventually, source, succeed, tests};

use crate::remote::*;

fn rig(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("SSH_RIG").expect("run `bash .ci/run ssh`")).join(name)
}

/// Runs `scenario` in a source of its own, whose `ssh` is the current one.
fn with_current_ssh(scenario: impl FnOnce()) {
    let path = format!("{}:{}", rig("current").display(), env::var("PATH").unwrap());
    succeed(source(scenario).env("PATH", path));
}

fn start_together<const N: usize>(item: &str) -> [Result<Process>; N] {
    let (engine, start) = (engine(item), Process::new);
    thread::scope(|s| [(); N].map(|()| s.spawn(|| start(&engine))).map(|t| t.join().unwrap()))
}

/// How many of a server's connections ended before they had logged in.
fn failed_logins(server: &str) -> usize {
    let log = fs::read_to_string(rig(&format!("{server}.log"))).unwrap();
    log.matches("Connection closed by authenticating user").count()
}

/// A master connection, opened with a key that offload's own logins lack, as a password would be.
struct Master;

impl Master {
    fn open() -> Self {
        succeed(
            Command::new("ssh").args(["-MNf", "-E/dev/null", "-i"]).arg(rig("card")).arg("shared"),
        );
        Self
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        succeed(Command::new("ssh").args(["-O", "exit", "shared"]));
    }
}

tests! {
    #[ignore = "needs the ssh rig"]
    fn a_wrong_key_is_offered_once_and_a_mended_one_soon_works() {
        with_current_ssh(|| {
            let strict = [engine("ssh://strict")];
            for _ in 0..3 {
                let error = Pool::new(&strict, 8).unwrap_err().to_string();
                assert!(error.contains("Permission denied") && error.contains("ssh-copy-id"), "{error}");
            }
            eventually(Duration::from_secs(10), "sshd logs it", || failed_logins("strict") > 0);
            assert_eq!(failed_logins("strict"), 1);

            fs::copy(rig("card"), rig("mended")).unwrap();
            succeed(Command::new("ssh").args(["strict", "true"]));
            eventually(Duration::from_secs(15), "a sink starts", || Process::new(&strict[0]).is_ok());
        });
    }

    #[ignore = "needs the ssh rig"]
    fn logins_that_a_busy_sshd_drops_are_tried_again() {
        with_current_ssh(|| {
            let (settings, _) = succeed(Command::new("ssh").args(["-G", "busy"]));
            let port = settings.lines().find_map(|line| line.strip_prefix("port ")).unwrap();
            let stranger = TcpStream::connect(("127.0.0.1", port.parse().unwrap())).unwrap();
            let sinks = thread::spawn(|| start_together::<6>("ssh://busy"));
            let has_dropped = || fs::read_to_string(rig("busy.log")).unwrap().contains("drop connection");
            eventually(Duration::from_secs(30), "sshd drops a login", has_dropped);
            drop(stranger);
            drop(sinks.join().unwrap().map(Result::unwrap));
        });
    }

    #[ignore = "needs the ssh rig"]
    fn twelve_sinks_start_at_once_on_dropbear() {
        with_current_ssh(|| {
            for sink in start_together::<12>("ssh://dropbear").map(Result::unwrap) {
                assert_eq!(sink_id_call().on(&sink).run().unwrap(), sink.id());
            }
        });
    }

    #[ignore = "needs the ssh rig"]
    fn a_full_shared_connection_is_named_and_serves_again_when_it_has_room() {
        with_current_ssh(|| {
            let _master = Master::open();
            let (mut sinks, refusals): (Vec<_>, Vec<_>) =
                start_together::<20>("ssh://shared").into_iter().partition(Result::is_ok);
            assert_eq!(sinks.len(), 10, "{refusals:?}");
            refusals.into_iter().for_each(|refusal| refused(refusal, &["MaxSessions"]));

            sinks.pop();
            let starts = || Process::new(&engine("ssh://shared")).is_ok();
            eventually(Duration::from_secs(4), "another sink takes the room", starts);
            assert!(failed_logins("shared") <= 3);
        });
    }

    #[ignore = "needs the ssh rig"]
    fn settings_for_a_tunnel_do_not_take_the_shell_away() {
        with_current_ssh(|| {
            for host in ["card-no-input", "card-no-session", "card-in-background"] {
                let sink = Process::new(&engine(&format!("ssh://{host}"))).unwrap();
                assert_eq!(sink_id_call().on(&sink).run().unwrap(), sink.id());
            }
        });
    }
}
