//! The `exec:` engine, and through it what all remote engines share: the dialogue and the cache.

mod remote;

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use offload::{Engine, Process, Result};
use offload_tests::{source, succeed, tests};
use remote::*;

/// This machine as a far side. It runs `login` first, has its cache under `cache`, and finds the
/// scratch folder's scripts before the real tools.
fn far_side(scratch: &Scratch, login: &str) -> Engine {
    let setting = "export OFFLOAD_CACHE=$scratch/cache PATH=$scratch/bin:$PATH";
    let transport = scratch.script("transport", &format!("{setting}\n{login}\nexec \"$@\""));
    engine(&format!("exec:{}", quoted(transport)))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}

/// The names of all files in the cache, sorted.
fn cached(scratch: &Scratch) -> Vec<String> {
    let entries = children(&scratch.join("cache")).flat_map(|cache| children(&cache));
    let files = entries.flat_map(|entry| children(&entry));
    let mut names: Vec<_> =
        files.map(|file| file.file_name().unwrap().display().to_string()).collect();
    names.sort();
    names
}

fn this_name() -> String {
    env::current_exe().unwrap().file_name().unwrap().display().to_string()
}

/// A copy of this executable, called `name`, in which `old` is `new` where it first occurs.
fn patched(scratch: &Scratch, name: &str, old: &str, new: &str) -> PathBuf {
    let mut bytes = fs::read(env::current_exe().unwrap()).unwrap();
    let at = bytes.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
    fs::write(scratch.join(name), bytes).unwrap();
    scratch.join(name)
}

fn start(engine: &Engine, image: &Path) -> Result<Process> {
    Process::builder(engine).image(image).build()
}

/// Has `head`, through which uploads pass, count their bytes. Returns a way to read the count.
fn count_uploads(scratch: &Scratch) -> impl Fn() -> u64 {
    scratch.script("head", r#"echo "$2" >>"$scratch/sent"; PATH=${PATH#*:} exec head "$@""#);
    || {
        let sent = fs::read_to_string(scratch.join("sent")).unwrap();
        sent.lines().map(|length| length.parse::<u64>().unwrap()).sum()
    }
}

/// A source of its own, which starts one sink on `OFFLOAD_ENGINES` and prints any error.
fn launcher() -> Command {
    source(|| match Process::new(&Engine::all().unwrap()[0]) {
        Ok(sink) => println!("sink {}", sink_id_call().on(&sink).run().unwrap()),
        Err(error) => println!("{error:?}"),
    })
}

tests! {
    fn sinks_that_start_together_upload_once_and_later_ones_not_at_all() {
        let (mut second_run, scratch) = (launcher(), Scratch::new());
        let (far, sent) = (far_side(&scratch, ""), count_uploads(&scratch));
        let launch = || executable_call().on(&Process::new(&far).unwrap()).run().unwrap();
        let paths = thread::scope(|s| [(); 4].map(|()| s.spawn(launch)).map(|t| t.join().unwrap()));
        let image = fs::read(env::current_exe().unwrap()).unwrap();
        assert!(paths.iter().all(|path| *path == paths[0]) && fs::read(&paths[0]).unwrap() == image);
        assert_eq!(paths[0].ancestors().nth(2).unwrap().metadata().unwrap().mode() & 0o777, 0o700);
        assert!(succeed(second_run.env("OFFLOAD_ENGINES", far.to_string())).0.contains("sink "));
        assert_eq!(sent(), image.len() as u64);
        assert_eq!(cached(&scratch), [this_name()], "the far side has every library");
    }

    fn separate_programs_can_upload_the_same_image_at_once() {
        let (mut source, scratch) = (launcher(), Scratch::new());
        source.env("OFFLOAD_ENGINES", far_side(&scratch, "").to_string());
        source.stdout(std::process::Stdio::piped());
        for run in [(); 3].map(|()| source.spawn().unwrap()) {
            let out = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
            assert!(out.contains("\nsink "), "{out}");
        }
        assert_eq!(cached(&scratch), [this_name()]);
    }

    fn two_versions_with_one_name_run_side_by_side() {
        let scratch = Scratch::new();
        let far = far_side(&scratch, "");
        let sinks = ["MARK 1", "MARK 2"]
            .map(|version| start(&far, &patched(&scratch, "app", "napping", version)).unwrap());
        let [old, new] = sinks.each_ref().map(|sink| executable_call().on(sink).run().unwrap());
        assert_ne!(old, new);
        assert!(fs::read(new).unwrap() == fs::read(scratch.join("app")).unwrap());
    }

    fn a_cut_upload_installs_nothing_and_a_damaged_file_is_replaced() {
        let scratch = Scratch::new();
        let cut = far_side(&scratch, r#"dd bs=1 count=50000 2>/dev/null | "$@"; exit"#);
        refused(Process::new(&cut), &["cannot upload to exec:"]);
        assert_eq!(cached(&scratch), [""; 0]);

        let far = far_side(&scratch, "");
        let path = executable_call().on(&Process::new(&far).unwrap()).run().unwrap();
        fs::remove_file(&path).unwrap();
        fs::write(&path, "cut short by a power failure").unwrap();
        assert_eq!(executable_call().on(&Process::new(&far).unwrap()).run().unwrap(), path);
    }

    fn the_least_recently_used_entries_make_room() {
        let (mut source, scratch) = (launcher(), Scratch::new());
        let cache = scratch.join(&format!("cache/offload-{}", scratch.join("").metadata().unwrap().uid()));
        let entry = |key: &str, name: &str, hours: u64| {
            fs::create_dir_all(cache.join(key)).unwrap();
            fs::write(cache.join(key).join(name), vec![1; 1 << 20]).unwrap();
            let time = SystemTime::now() - Duration::from_secs(3600 * hours);
            for path in [cache.join(key).join(name), cache.join(key)] {
                fs::File::open(path).unwrap().set_modified(time).unwrap();
            }
        };
        entry(&"1".repeat(32), "newer", 1);
        entry(&"2".repeat(32), "older", 2);
        entry("notes", "not ours", 3);
        let size = env::current_exe().unwrap().metadata().unwrap().len() + (3 << 19);
        source.env("OFFLOAD_ENGINES", far_side(&scratch, "").to_string());
        succeed(source.env("OFFLOAD_CACHE_SIZE", size.to_string()));
        assert_eq!(cached(&scratch), [&this_name(), "newer", "not ours"]);
    }

    fn paths_arguments_and_variables_stay_text() {
        let scratch = Scratch::new();
        let far = |cache| engine(&format!("exec:env OFFLOAD_CACHE={}", quoted(scratch.join(cache))));
        text_stays_text(&far("plain"));
        let sink = Process::builder(&far(AWKWARD)).arg(AWKWARD).build().unwrap();
        assert!(executable_call().on(&sink).run().unwrap().starts_with(scratch.join(AWKWARD)));
        assert_eq!(arguments_call().on(&sink).run().unwrap(), [AWKWARD]);
        refused(Process::builder(&far("plain")).arg("a\0b").build(), &["NUL"]);
        refused(Process::builder(&far("plain")).env("a=b", "c").build(), &["\"a=b\""]);
    }

    fn the_sources_variables_stay_behind() {
        let scratch = std::cell::LazyCell::new(Scratch::new);
        only_named_variables_cross(|| far_side(&scratch, "").to_string());
    }

    fn the_far_sides_own_variables_and_umask_are_kept() {
        #[offload::offload]
        fn status() -> String {
            fs::read_to_string("/proc/self/status").unwrap()
        }
        let scratch = Scratch::new();
        let sink = Process::new(&far_side(&scratch, "export cache=mine; umask 027")).unwrap();
        assert_eq!(variable_call("cache").on(&sink).run().unwrap().unwrap(), "mine");
        assert!(status_call().on(&sink).run().unwrap().contains("Umask:\t0027"));
    }

    fn a_banner_is_shown_only_on_failure() {
        let (mut source, scratch) = (launcher(), Scratch::new());
        let far = far_side(&scratch, r"printf '\033[1mWelcome\n\0unfinished'; echo careful >&2");
        let (out, err) = succeed(source.env("OFFLOAD_ENGINES", far.to_string()));
        assert!(out.contains("\nsink ") && !out.contains("Welcome") && err.is_empty(), "{out}{err}");
        let no_sink = scratch.script("no-sink", "echo out of order >&2; exit 3");
        refused(start(&far, &no_sink), &["out of order", "Welcome", "careful", "3"]);
    }

    fn a_transport_that_fails_is_quoted() {
        let scratch = Scratch::new();
        refused(Process::new(&engine("exec:/no/such program")), &["cannot connect", "`/no/such`", "PATH"]);
        let gone = Process::new(&far_side(&scratch, "echo no such container >&2; exit 7"));
        assert_eq!(gone.as_ref().unwrap_err().exit_status().unwrap().code(), Some(7));
        refused(gone, &["cannot connect to exec:", "no such container"]);
        refused(Process::new(&far_side(&scratch, "exec </dev/null")), &["docker exec -i"]);
        refused(Process::new(&far_side(&scratch, "exec yes")), &["other than a shell's answers"]);
    }

    fn a_far_side_with_no_shell_is_named() {
        refused(Process::new(&engine("exec:env PATH=/nowhere")), &["needs `sh`", "busybox"]);
        // Some runtimes end with 1 whatever the cause.
        let scratch = Scratch::new();
        let runtime = far_side(&scratch, r#"echo 'exec: "sh": executable file not found' >&2; exit 1"#);
        refused(Process::new(&runtime), &["needs `sh`", "busybox"]);
    }

    fn variables_and_arguments_that_linux_cannot_pass_are_named() {
        let scratch = Scratch::new();
        for engine in [far_side(&scratch, ""), Engine::local()] {
            let (sink, huge) = (|| Process::builder(&engine), "x".repeat(4 << 20));
            let many = (0..80).fold(sink(), |sink, _| sink.arg(&huge[..100_000]));
            for (sink, cause) in [
                (sink().env("BIG", &huge), "the variable BIG has 4194304 bytes"),
                (sink().arg("small").arg(&huge), "argument 2 has 4194304 bytes"),
                (many, "8000000 bytes in all"),
            ] {
                let error = sink.build().unwrap_err().to_string();
                assert!(error.contains(cause) && !error.contains("noexec"), "{error}");
            }
            let sink = sink().env("BIG", &huge[..100_000]).build().unwrap();
            assert_eq!(variable_call("BIG").on(&sink).run().unwrap().unwrap().len(), 100_000);
        }
    }

    fn a_silent_transport_is_ended_after_the_time_limit() {
        let (mut source, scratch) = (launcher(), Scratch::new());
        let far = far_side(&scratch, r#"echo $$ >"$scratch/id"; printf Password: >&2; exec sleep 1000"#);
        source.env("OFFLOAD_ENGINES", far.to_string()).env("OFFLOAD_START_TIMEOUT", "1");
        let (out, _) = succeed(&mut source);
        assert!(out.contains("no answer within 1s") && out.contains("Password:"), "{out}");
        await_end(fs::read_to_string(scratch.join("id")).unwrap().trim().parse().unwrap(), Duration::ZERO);
    }

    fn another_cpu_is_refused_before_the_upload() {
        let scratch = Scratch::new();
        scratch.script("uname", r#"[ "$1" = -m ] && echo riscv64 || echo Linux"#);
        refused(Process::new(&far_side(&scratch, "")), &["riscv64", "--target"]);
        assert!(!scratch.join("cache").exists());
    }

    #[cfg(target_env = "gnu")]
    fn an_older_glibc_is_named_with_the_remedy() {
        let scratch = Scratch::new();
        let image = patched(&scratch, "app", "GLIBC_2.", "GLIBC_9.");
        refused(start(&far_side(&scratch, ""), &image), &["GLIBC_9.", "not found", "cargo-zigbuild"]);
    }

    #[cfg(target_env = "gnu")]
    fn a_library_that_the_far_side_lacks_is_sent_or_named() {
        let scratch = Scratch::new();
        let far = far_side(&scratch, "");
        let image = patched(&scratch, "app", "libgcc_s.so.1", "libown_s.so.1");
        refused(start(&far, &image), &["libown_s.so.1", "library_path"]);

        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let real = maps.split_whitespace().find(|path| path.contains("/libgcc_s")).unwrap();
        fs::copy(real, scratch.join("bin/libown_s.so.1")).unwrap();
        let sink = Process::builder(&far).image(&image).library_path(scratch.join("bin")).build().unwrap();
        assert_eq!(sink_id_call().on(&sink).run().unwrap(), sink.id());
        assert_eq!(cached(&scratch), ["app", "libown_s.so.1"]);
    }

    fn a_cache_that_cannot_be_used_is_named_with_the_remedy() {
        let scratch = Scratch::new();
        let with = |login| Process::new(&far_side(&scratch, login));
        refused(with("OFFLOAD_CACHE=/proc/nowhere"), &["cannot upload", "/proc/nowhere", "OFFLOAD_CACHE"]);
        refused(with("trap '' XFSZ; ulimit -f 200"), &["cannot upload", "too large", "with room"]);
        assert_eq!(cached(&scratch), [""; 0]);

        let cache = children(&scratch.join("cache")).next().unwrap();
        fs::remove_dir_all(&cache).unwrap();
        symlink(scratch.join("bin"), cache).unwrap();
        refused(with(""), &["not a folder of this user"]);
    }

    #[ignore = "slow"]
    fn a_slow_upload_outlasts_the_time_limit_and_shows_progress_on_a_terminal() {
        let (source, scratch) = (launcher(), Scratch::new());
        // It takes about twelve seconds over the whole image.
        let rate = env::current_exe().unwrap().metadata().unwrap().len() / 12;
        let delay = format!("sleep $(($2 * 1000 / {rate}))e-3");
        scratch.script("head", &format!(r#"{delay}; PATH=${{PATH#*:}} exec head "$@""#));
        let words = [source.get_program()].into_iter().chain(source.get_args()).map(quoted);
        let mut on_terminal = Command::new("script");
        on_terminal.args(["-qec", &words.collect::<Vec<_>>().join(" "), "/dev/null"]);
        on_terminal.envs(source.get_envs().map(|(name, value)| (name, value.unwrap())));
        on_terminal.env("OFFLOAD_ENGINES", far_side(&scratch, "").to_string());
        let (out, _) = succeed(on_terminal.env("OFFLOAD_START_TIMEOUT", "4"));
        assert!(out.matches("uploading exec-").count() > 3 && out.contains("sink "), "{out:?}");
    }
}

mod in_busybox {
    use super::*;

    /// The rig's root, with a file system that has `options` for a cache.
    fn root(options: &str) -> Engine {
        root_after(&format!("mount -t tmpfs -o {options} none /tmp; export OFFLOAD_CACHE=/tmp"))
    }

    /// The rig's root, after commands whose mounts only the sink sees.
    fn root_after(commands: &str) -> Engine {
        let root = quoted(env::var("BUSYBOX_ROOT").expect("run `bash .ci/run busybox`"));
        let script = quoted(format!(r#"{commands}; exec "$@""#));
        engine(&format!("exec:unshare --mount-proc --root {root} sh -ec {script} -"))
    }

    /// The rig's root, with these files in `/lib`, on a kernel that says it is `machine`. Only a
    /// function can stand in for `uname`, since busybox's shell prefers its own tools to any file.
    fn system(machine: &str, loaders: &str) -> Engine {
        root_after(&format!(
            r#"mount -t tmpfs none /tmp; mkdir /tmp/root; cd /tmp/root; mkdir lib tmp proc
            cp -a /bin /dev .; mount -t proc none proc; (cd lib; touch {loaders})
            export OFFLOAD_CACHE=/tmp
            set -- chroot . sh -c 'uname() {{ [ $1 = -m ] && echo {machine} || echo Linux; }}
            . /proc/self/fd/0'"#
        ))
    }

    #[offload::offload]
    fn shell(line: &str) -> String {
        succeed(Command::new("sh").args(["-c", line])).0
    }

    tests! {
        #[ignore = "needs the busybox rig"]
        fn a_root_with_no_c_library_gets_ours() {
            let sink = Process::new(&root("rw")).unwrap();
            let seen = shell_call("ls / /tmp/*/*; echo \"[$LD_LIBRARY_PATH]\"").on(&sink).run().unwrap();
            assert!(seen.starts_with("/:\nbin\ndev\nproc\nroot\ntmp\n"), "{seen}");
            assert!(seen.contains("libc.so.6") && seen.ends_with("[]\n"), "{seen}");
        }

        #[ignore = "needs the busybox rig"]
        fn arguments_and_variables_stay_text() {
            text_stays_text(&root("rw"));
        }

        #[ignore = "needs the busybox rig"]
        fn the_cache_is_in_roots_home_unless_that_is_read_only() {
            let read_only = "mount -o remount,ro /root";
            let used_before = format!("mkdir -p /root/.cache/offload; {read_only}");
            for (state, cache) in
                [("true", "/root/.cache/offload"), (read_only, "/tmp/offload-0"), (&used_before, "/tmp/offload-0")]
            {
                let far = root_after(&format!(
                    "mount -t tmpfs none /tmp; mount -t tmpfs none /root; {state}
                    unset OFFLOAD_CACHE XDG_CACHE_HOME TMPDIR; export HOME=/root"
                ));
                let path = executable_call().on(&Process::new(&far).unwrap()).run().unwrap();
                assert!(path.starts_with(cache), "{state}: {path:?}");
            }
        }

        #[ignore = "needs the busybox rig"]
        fn a_32_bit_system_on_a_64_bit_kernel_needs_a_32_bit_card() {
            for (loaders, target) in [
                ("ld-linux-armhf.so.3", "armv7-unknown-linux-gnueabihf"),
                ("ld-musl-armhf.so.1", "armv7-unknown-linux-gnueabihf"),
                ("ld-linux-armhf.so.3 ld-linux-aarch64.so.1", "aarch64-unknown-linux-gnu"),
                ("no-loader", "aarch64-unknown-linux-gnu"),
            ] {
                refused(Process::new(&system("aarch64", loaders)), &[&format!("--target {target}")]);
            }
        }

        #[ignore = "needs the busybox rig"]
        fn a_32_bit_system_gets_the_bundles_32_bit_card() {
            let scenario = source(|| {
                for (loader, card) in [("ld-linux-armhf.so.3", "armv7"), ("ld-linux-aarch64.so.1", "aarch64")] {
                    refused(Process::new(&system("aarch64", loader)), &[&format!("this is the {card} card")]);
                }
            });
            // A bundle as `docs/cards.md` describes it, whose cards only say which they are.
            let mut bytes = fs::read(env::current_exe().unwrap()).unwrap();
            let mut index = format!("{} {}-unknown-linux-gnu\n", bytes.len(), env::consts::ARCH);
            for (card, library) in [("aarch64", "gnu"), ("armv7", "gnueabihf")] {
                let script = format!("#!/bin/sh\necho this is the {card} card >&2\n");
                index += &format!("{} {card}-unknown-linux-{library}\n", script.len());
                bytes.extend(script.bytes());
            }
            bytes.extend(index.bytes().chain((index.len() as u64).to_le_bytes()));
            let scratch = Scratch::new();
            fs::write(scratch.join("bytes"), [&bytes[..], b"\0offload-cards-1"].concat()).unwrap();
            succeed(Command::new("install").args([scratch.join("bytes"), scratch.join("app")]));
            let mut bundle = Command::new(scratch.join("app"));
            bundle.envs(scenario.get_envs().map(|(name, value)| (name, value.unwrap())));
            succeed(bundle.args(scenario.get_args()));
        }

        #[ignore = "needs the busybox rig"]
        #[cfg(target_arch = "x86_64")]
        fn a_32_bit_system_with_no_card_of_its_own_gets_our_c_library() {
            let sink = Process::new(&system("x86_64", "ld-linux.so.2")).unwrap();
            assert_eq!(sink_id_call().on(&sink).run().unwrap(), sink.id());
        }

        #[ignore = "needs the busybox rig"]
        fn a_full_read_only_or_noexec_cache_is_named_with_the_remedy() {
            refused(Process::new(&root("size=1m")), &["cannot upload", "OFFLOAD_CACHE", "with room"]);
            refused(Process::new(&root("ro")), &["cannot upload", "Read-only", "OFFLOAD_CACHE"]);
            refused(Process::new(&root("noexec")), &["Permission denied", "noexec", "OFFLOAD_CACHE"]);
        }
    }
}
