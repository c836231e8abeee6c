//! The engine list, and what an engine says about its hardware.

mod remote;

use std::process::Command;
use std::{env, fs, thread};

use offload::{Engine, ErrorKind, Process};
use offload_tests::{source, succeed, tests};
use remote::{Scratch, engine, quoted, refused};

fn names(list: &str) -> Vec<String> {
    Engine::parse_list(list).unwrap().iter().map(Engine::to_string).collect()
}

/// The first CPU that this process may use.
fn first_cpu() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    list.chars().take_while(char::is_ascii_digit).collect()
}

tests! {
    fn clean_items_display_as_written() {
        for item in [
            "local",
            "emulate:aarch64-unknown-linux-gnu",
            "ssh://Board",
            "ssh://me@corp.example@10.0.0.2:2222",
            "ssh://[::1]",
            "ssh://root@[fe80::1%usb0]:22",
            "ssh://-oProxyCommand=id",
            "exec:docker exec -i -e A=1 box",
            r"exec:run 'a,b' '' 'it'\''s'",
            "slurm:n1",
            "coi",
            "coi:1",
        ] {
            assert_eq!(names(item), [item]);
        }
    }

    fn untidy_lists_mean_the_same() {
        let untidy = " LOCAL ,,\r\n Emulate: AArch64-unknown-linux-gnu\nSSH://me@Host:022/ ,\
            ssh://::1, Exec:  run \"a, b\" c\\,d \\\n e , COI: 2,";
        let tidy = [
            "local",
            "emulate:aarch64-unknown-linux-gnu",
            "ssh://me@Host:22",
            "ssh://[::1]",
            "exec:run 'a, b' 'c,d' e",
            "coi:2",
        ];
        assert_eq!(names(untidy), tidy);
    }

    fn a_bad_item_is_named_with_its_remedy() {
        for (item, remedy) in [
            ("locall", "write local, emulate:TRIPLE"),
            ("local coi", "commas between"),
            ("pi@board", "ssh://[user@]host"),
            ("emulate", "aarch64-unknown-linux-gnu"),
            ("emulate:../x-y", "target triple"),
            ("ssh:board", "ssh://[user@]host"),
            ("ssh://", "ssh://[user@]host"),
            ("ssh://@board", "ssh://[user@]host"),
            ("ssh://[::1", "ssh://[user@]host"),
            ("ssh://board:0", "1 to 65535"),
            ("ssh://board:65536", "1 to 65535"),
            ("ssh://board -p 22", "~/.ssh/config"),
            ("ssh://me:word@board", "with a key"),
            ("exec:", "give a command"),
            ("exec:run 'a, local", "close its quote"),
            ("slurm:n[1-2]", "slurm:NODE"),
            ("coi:first", "coi:0"),
        ] {
            let error = Engine::parse_list(&format!("local, {item}")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Launch);
            let text = error.to_string();
            assert!(text.contains(&format!("`{item}`")) && text.contains(remedy), "{text}");
        }
        assert!(Engine::parse_list(" , ").unwrap_err().to_string().contains("names no engine"));
    }

    fn whatever_parses_displays_as_itself() {
        let heads = ["ssh://", "exec:", "exec:a ", "emulate:", "slurm:n", "coi:"];
        let pieces: Vec<_> = "a|B|1|-|:|::|@|[|]|%|/| |\u{a0}|,|\n|'|\"|\\|#|=".split('|').collect();
        let (mut state, mut parsed) = (1u64, 0);
        let mut below = |count: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % count
        };
        for _ in 0..50_000 {
            let mut list = heads[below(heads.len())].to_owned();
            (0..below(8)).for_each(|_| list += pieces[below(pieces.len())]);
            let Ok(engines) = Engine::parse_list(&list) else { continue };
            assert_eq!(Engine::parse_list(&names(&list).join(",")).unwrap(), engines, "{list:?}");
            parsed += 1;
        }
        assert!(parsed > 5000);
    }

    fn all_reads_the_variable() {
        let mut source = source(|| println!("{:?}", Engine::all()));
        assert!(succeed(source.env_remove("OFFLOAD_ENGINES")).0.contains("Ok([Engine(local)])"));
        for (value, expected) in [
            (" ", "Ok([Engine(local)])"),
            ("coi,local", "Ok([Engine(coi), Engine(local)])"),
            ("cloud", "Launch: OFFLOAD_ENGINES: bad engine `cloud`"),
        ] {
            let (out, _) = succeed(source.env("OFFLOAD_ENGINES", value));
            assert!(out.contains(expected), "{out}");
        }
    }

    fn slurm_needs_an_allocation() {
        let mut source = source(|| {
            let error = Engine::parse_list("slurm").unwrap_err();
            assert!(error.to_string().contains("not inside a Slurm allocation"), "{error}");
            refused(Process::new(&engine("slurm:n1")), &["not inside a Slurm allocation", "salloc"]);
        });
        succeed(source.env_remove("SLURM_JOB_ID").env_remove("SLURM_JOB_NODELIST"));
    }

    fn local_info_agrees_with_the_system() {
        let info = Engine::local().info().unwrap();
        assert_eq!(info.arch, env::consts::ARCH);
        assert_eq!(info.threads, thread::available_parallelism().unwrap().get());
        assert!((1..=info.threads).contains(&info.cores));
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
        let total: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!((1 << 24..=total << 10).contains(&info.memory));
        assert!(info.caches.is_sorted_by_key(|cache| cache.level) && info.features.is_sorted());
        #[cfg(target_arch = "x86_64")]
        assert_eq!(info.features.contains(&"avx2".into()), is_x86_feature_detected!("avx2"));
    }

    fn info_counts_the_process_and_not_a_pinned_thread() {
        let all = Engine::local().info().unwrap();
        let this_thread = fs::read_link("/proc/thread-self").unwrap();
        succeed(Command::new("taskset").args(["-pc", &first_cpu()]).arg(this_thread.file_name().unwrap()));
        assert_eq!(Engine::local().info().unwrap(), all);
    }

    fn remote_info_is_the_sinks_own() {
        let scratch = Scratch::new();
        let cache = quoted(scratch.join("cache"));
        let pinned = engine(&format!("exec:env OFFLOAD_CACHE={cache} taskset -c {}", first_cpu()));
        let mut expected = Engine::local().info().unwrap();
        (expected.cores, expected.threads) = (1, 1);
        assert_eq!(pinned.info().unwrap(), expected);
    }

    #[ignore = "needs root, to mount made-up cgroup limits"]
    fn info_obeys_a_cgroups_limits() {
        let scratch = Scratch::new();
        let limited = scratch.script("limited", r#"
            mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup || exit
            mkdir -p "./$(sed -n 's/^0:://p' /proc/self/cgroup)"
            touch "./$(sed -n 's/^0:://p' /proc/self/cgroup)/cgroup.controllers"
            echo 100000 100000 >cpu.max
            echo 268435456 >memory.max
            mkdir -p cpu && echo 100000 | tee cpu/cpu.cfs_quota_us >cpu/cpu.cfs_period_us
            OFFLOAD_CACHE=$scratch exec "$@""#);
        let info = engine(&format!("exec:unshare --mount {}", quoted(limited))).info().unwrap();
        assert_eq!((info.cores, info.threads, info.memory), (1, 1, 256 << 20));
    }
}
