//! Transports and images that do not lead to a sink, or do so noisily.

use std::{env, fs};

use offload::{Error, ErrorKind, Process, offload};
use offload_tests::{children, source, succeed, tests};

use crate::rig::{add_call, engine, folder, runner_variable, sink, through, triple};

/// The error of a launch, which must hold all of `words` and leave no child.
#[track_caller]
fn refusal(kind: ErrorKind, words: &[&str]) -> Error {
    let error = Process::new(&engine()).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
    assert_eq!(children(), [0; 0]);
    error
}

#[offload]
fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

#[offload]
fn arguments() -> Vec<String> {
    let line = fs::read_to_string("/proc/self/cmdline").unwrap();
    line.split_terminator('\0').skip(1).map(String::from).collect()
}

tests! {
    fn a_program_that_exits_is_quoted_with_its_status() {
        let mut source = source(|| {
            let error = refusal(ErrorKind::Launch, &["emulate:", "status: 7", "banner", "no licence"]);
            assert_eq!(error.exit_status().unwrap().code(), Some(7));
            assert!(!error.to_string().contains('\x1b'));
        });
        succeed(through(r"printf '\033[1mbanner'; echo no licence >&2; exit 7", &mut source));
    }

    fn a_program_that_only_sleeps_meets_the_time_limit() {
        let mut source = source(|| drop(refusal(ErrorKind::Launch, &["OFFLOAD_START_TIMEOUT"])));
        succeed(through("sleep 1000", &mut source).env("OFFLOAD_START_TIMEOUT", "0.2"));
    }

    fn a_program_that_prints_for_ever_is_refused() {
        let mut source = source(|| {
            assert!(refusal(ErrorKind::Launch, &["no handshake"]).to_string().len() < 20_000);
        });
        succeed(through("exec yes 'not a sink'", &mut source));
    }

    fn a_sink_with_another_version_of_offload_is_stale() {
        let mut source = source(|| drop(refusal(ErrorKind::StaleImage, &["offload 9.9.9"])));
        succeed(through(r"printf '\0offload\001\006\0\0\0\0059.9.9'", &mut source));
    }

    fn noise_before_the_handshake_is_not_shown() {
        let mut source = source(|| assert_eq!(add_call(1, 2).on(&sink()).run().unwrap(), 3));
        let script = r#"printf 'noise\n\033[0m\0offl'; yes noise | head -c 200000 >&2; exec "$@""#;
        let (out, err) = succeed(through(script, &mut source));
        assert!(!out.contains("noise") && err.is_empty(), "{out}{err}");
    }

    fn a_missing_runner_is_named_with_the_place_that_set_it() {
        let variable = runner_variable();
        let mut source = source(|| drop(refusal(ErrorKind::Launch, &["no-such-runner", &variable])));
        succeed(source.env(&variable, " no-such-runner  --flag "));
    }

    fn a_bad_link_timeout_is_refused() {
        let mut source = source(|| drop(refusal(ErrorKind::Launch, &["OFFLOAD_LINK_TIMEOUT"])));
        succeed(source.env("OFFLOAD_LINK_TIMEOUT", "soon"));
    }

    fn the_runner_in_cargos_config_is_used() {
        let mut source = source(|| {
            assert_eq!(variable_call("SET_BY").on(&sink()).run().unwrap().unwrap(), "the runner");
        });
        let root = folder();
        for name in [".cargo", "tools", "deeper"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        std::os::unix::fs::symlink("/usr/bin/env", root.join("tools/env")).unwrap();
        let config = format!("[target.{}]\nrunner = ['tools/env', 'SET_BY=the runner']", triple());
        fs::write(root.join(".cargo/config.toml"), config).unwrap();
        succeed(source.current_dir(root.join("deeper")).env_remove(runner_variable()));
    }

    fn a_runner_in_an_included_file_is_used_in_cargos_order() {
        let mut source = source(|| match Process::new(&engine()) {
            Ok(sink) => println!("set by {}.", variable_call("SET_BY").on(&sink).run().unwrap().unwrap()),
            Err(error) => println!("{error}"),
        });
        let root = folder();
        fs::create_dir_all(root.join(".cargo/more")).unwrap();
        let runner = |name| format!("target.{}.runner = 'env SET_BY={name}'", triple());
        for (name, text) in [
            ("first.toml", runner("first")),
            ("more/outer.toml", "include = ['inner.toml']".to_owned()),
            ("more/inner.toml", runner("inner")),
            ("loop.toml", "include = ['config.toml']".to_owned()),
        ] {
            fs::write(root.join(".cargo").join(name), text).unwrap();
        }
        for (config, expected) in [
            ("include = ['first.toml', { path = 'absent.toml', optional = true }]", "set by first."),
            ("include = ['first.toml', { path = 'more/outer.toml' }]", "set by inner."),
            (&format!("include = ['first.toml']\n{}", runner("own")), "set by own."),
            ("include = ['absent.toml']", "absent.toml: No such file"),
            ("include = ['loop.toml']", "includes itself"),
            ("include = 'first.toml'", "a list of paths"),
        ] {
            fs::write(root.join(".cargo/config.toml"), config).unwrap();
            let (out, _) = succeed(source.current_dir(&*root).env_remove(runner_variable()));
            assert!(out.contains(expected), "{config}: {out}");
        }
    }

    fn arguments_variables_and_library_folders_reach_the_sink() {
        let builder = Process::builder(&engine()).arg("two words").env("GREETING", "it's $me");
        let sink = builder.library_path(env::temp_dir()).build().unwrap();
        let value = |name| variable_call(name).on(&sink).run().unwrap();
        assert_eq!(arguments_call().on(&sink).run().unwrap(), ["two words"]);
        assert_eq!(value("GREETING").unwrap(), "it's $me");
        assert_eq!(env::split_paths(&value("LD_LIBRARY_PATH").unwrap()).next(), Some(env::temp_dir()));
        assert_eq!(value("OFFLOAD_SINK"), None);
    }
}
