//! Which executable a local sink runs: the running build, a bundled card, or one that is named.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use offload::{Engine, ErrorKind, Process, Result, offload};
use offload_tests::{source, succeed, tests};

const TRIPLE: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-unknown-linux-gnu"
} else {
    "x86_64-unknown-linux-gnu"
};
/// A feature that every machine which runs these tests has, and one that none has.
const COMMON: &str = if cfg!(target_arch = "aarch64") { "crc" } else { "sse4.2" };
const FICTIONAL: &str = "avx2048";

/// The text after the last zero byte in the sink's own file. Tests append one to tell copies apart.
#[offload]
fn label() -> String {
    let bytes = fs::read("/proc/self/exe").unwrap();
    String::from_utf8_lossy(bytes.rsplit(|&byte| byte == 0).next().unwrap()).into_owned()
}

fn label_in_new_sink() -> Result<String> {
    label_call().on(&Process::new(&Engine::local())?).run()
}

struct Folder(offload_tests::Folder);

impl Folder {
    fn new() -> Self {
        Self(offload_tests::Folder::under(env!("CARGO_TARGET_TMPDIR"), "images with spaces"))
    }

    /// Writes an executable through a child. If this process had it open for writing, a child that
    /// another test is starting could keep it busy.
    fn executable(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.join(name);
        let mut cat = Command::new("sh");
        cat.args(["-c", r#"rm -f "$0" && cat > "$0" && chmod +x "$0""#]).arg(&path);
        let mut cat = cat.stdin(Stdio::piped()).spawn().unwrap();
        cat.stdin.take().unwrap().write_all(bytes).unwrap();
        assert!(cat.wait().unwrap().success());
        path
    }

    /// Writes a bundle as `docs/cards.md` describes it. Each part is a name and its features.
    fn bundle(&self, parts: &[&str]) -> PathBuf {
        let (mut bytes, mut index) = (Vec::new(), String::new());
        for part in parts {
            let executable = labelled(part.split(' ').next().unwrap());
            index += &format!("{} {TRIPLE}@{part}\n", executable.len());
            bytes.extend(executable);
        }
        bytes.extend(index.bytes().chain((index.len() as u64).to_le_bytes()));
        self.executable("program", &[&bytes[..], b"\0offload-cards-1"].concat())
    }
}

fn labelled(label: &str) -> Vec<u8> {
    [&fs::read(env::current_exe().unwrap()).unwrap(), &[0][..], label.as_bytes()].concat()
}

/// `scenario` as run by the copy at `program`, under `wrapper` if that is not empty.
fn copy_of(scenario: &Command, wrapper: &[&str], program: &Path) -> Command {
    let mut words = wrapper.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(scenario.get_args()).env_remove("OFFLOAD_IMAGE");
    command.envs(scenario.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// A scenario that starts a sink for each line of its input, and prints what came of it.
fn reporter() -> Command {
    source(|| {
        println!("\n> ready");
        for _ in io::stdin().lines() {
            match label_in_new_sink() {
                Ok(label) => println!("> {label}"),
                Err(error) => println!("> {:?}", format!("{error:?}")),
            }
        }
    })
}

/// Runs a [`reporter`], and has it start a sink after each of the steps.
fn reports(command: &mut Command, steps: &[&dyn Fn()]) -> Vec<String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut reports = lines.filter_map(|line| Some(line.strip_prefix("> ")?.to_owned()));
    assert_eq!(reports.next().unwrap(), "ready");
    let after = |step: &&dyn Fn()| {
        step();
        writeln!(child.stdin.as_ref().unwrap()).unwrap();
        reports.next().unwrap()
    };
    let reports = steps.iter().map(after).collect();
    assert!(child.wait().unwrap().success());
    reports
}

/// Checks the sinks of a program whose file changes after its first sink, and returns the report of
/// one whose file is replaced before it.
fn outlives_its_file(wrapper: &[&str]) -> String {
    let (scenario, folder) = (reporter(), Folder::new());
    let start = || copy_of(&scenario, wrapper, &folder.executable("program", &labelled("running")));
    let replace = || drop(folder.executable("program", &labelled("newer")));
    let delete = || fs::remove_file(folder.0.join("program")).unwrap();
    assert_eq!(reports(&mut start(), &[&|| (), &replace, &delete]), ["running"; 3]);
    let early = reports(&mut start(), &[&replace]).remove(0);
    assert_eq!(reports(&mut start(), &[&delete]), [&*early]);
    let bundle = folder.bundle(&["host", &format!("card {COMMON}")]);
    assert_eq!(reports(&mut copy_of(&scenario, wrapper, &bundle), &[&|| (), &delete]), ["card"; 2]);
    early
}

fn loader() -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace().find(|word| word.contains("/ld-")).unwrap().to_owned()
}

#[track_caller]
fn assert_refused(report: &str, words: &str) {
    assert!(report.contains("Launch: ") && report.contains(words), "{report}");
}

tests! {
    fn the_running_build_is_the_sink_after_its_file_is_replaced_or_deleted() {
        assert_eq!(outlives_its_file(&[]), "running");
    }

    fn a_program_started_through_the_loader_is_its_own_sink() {
        assert_refused(&outlives_its_file(&[&loader()]), "replaced or deleted");
    }

    fn the_loader_needs_no_permission_to_execute() {
        let (scenario, folder) = (reporter(), Folder::new());
        let program = folder.executable("program", &labelled("running"));
        fs::set_permissions(&program, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(reports(&mut copy_of(&scenario, &[&loader()], &program), &[&|| ()]), ["running"]);
    }

    #[ignore = "needs valgrind"]
    fn a_program_under_valgrind_is_its_own_sink() {
        assert_eq!(outlives_its_file(&["valgrind", "--quiet", "--tool=none"]), "running");
    }

    #[ignore = "needs the cross rig"]
    fn a_program_under_qemu_is_its_own_sink() {
        // Some versions of QEMU keep the file open, and others only its path.
        let early = outlives_its_file(&[&format!("qemu-{}", env::consts::ARCH)]);
        if early != "running" {
            assert_refused(&early, "replaced or deleted");
        }
    }

    fn the_best_card_that_the_cpu_supports_runs() {
        let (scenario, folder) = (reporter(), Folder::new());
        let (tuned, future) = (format!("tuned {COMMON}"), format!("future {COMMON} {FICTIONAL}"));
        let run = |parts: &[&str]| {
            reports(&mut copy_of(&scenario, &[], &folder.bundle(parts)), &[&|| ()]).remove(0)
        };
        assert_eq!(run(&["host", "plain", &future, &tuned]), "tuned");
        // The host's own file ends with the trailer.
        for parts in [["host", &future], [&tuned, "plain"]] {
            assert_eq!(run(&parts), "offload-cards-1");
        }
    }

    fn other_children_inherit_no_card() {
        let scenario = source(|| {
            let descriptors = || succeed(Command::new("ls").arg("/proc/self/fd")).0;
            let before = descriptors();
            let process = Process::new(&Engine::local()).unwrap();
            assert_eq!(label_call().on(&process).run().unwrap(), "card");
            assert_eq!(descriptors(), before);
        });
        let folder = Folder::new();
        succeed(&mut copy_of(&scenario, &[], &folder.bundle(&["host", "card"])));
    }

    fn the_builders_image_comes_before_the_variable_and_that_before_cards() {
        let scenario = source(|| {
            assert_eq!(label_in_new_sink().unwrap(), "variable");
            let process = Process::builder(&Engine::local()).image("builder").build().unwrap();
            assert_eq!(label_call().on(&process).run().unwrap(), "builder");
        });
        let folder = Folder::new();
        for name in ["variable", "builder"] {
            folder.executable(name, &labelled(name));
        }
        let mut command = copy_of(&scenario, &[], &folder.bundle(&["host", "card"]));
        succeed(command.current_dir(&*folder.0).env("OFFLOAD_IMAGE", " variable\n"));
    }

    fn a_blank_variable_names_no_image() {
        let (scenario, folder) = (reporter(), Folder::new());
        let mut command = copy_of(&scenario, &[], &folder.executable("program", &labelled("own")));
        assert_eq!(reports(command.env("OFFLOAD_IMAGE", " "), &[&|| ()]), ["own"]);
    }

    fn a_named_image_that_cannot_run_is_refused_with_the_reason() {
        let folder = Folder::new();
        let mut foreign = labelled("")[..64].to_vec();
        // Big-endian, for the S/390.
        (foreign[5], foreign[18], foreign[19]) = (2, 0, 22);
        for (image, reason) in [
            (folder.0.join("missing"), "No such file"),
            (folder.0.to_path_buf(), "not a file"),
            (folder.executable("foreign", &foreign), "it is for s390x"),
            (folder.executable("cut", &foreign[..20]), "well-formed"),
        ] {
            let error = Process::builder(&Engine::local()).image(&image).build().unwrap_err();
            assert_refused(&format!("{error:?}"), reason);
            assert!(error.to_string().contains(image.to_str().unwrap()), "{error}");
        }
    }

    fn a_named_script_is_started() {
        let folder = Folder::new();
        let script = folder.executable("script", b"#!/bin/sh\nexit 7\n");
        let error = Process::builder(&Engine::local()).image(script).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Launch);
        assert_eq!(error.exit_status().and_then(|status| status.code()), Some(7), "{error}");
    }
}
