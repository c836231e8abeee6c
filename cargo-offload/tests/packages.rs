//! `cargo offload` and plain Cargo builds, on real packages.
#![cfg(target_arch = "x86_64")]

mod fixture;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use fixture::{ARM, Package, X86, assert_says, exit_with, succeed, target_dir};

const TUNED: &str = "x86_64-unknown-linux-gnu@x86-64-v2";
const EMULATOR: &str = "emulate:aarch64-unknown-linux-gnu";

#[test]
fn bad_requests_name_the_remedy_before_anything_is_built() {
    let package = Package::new("refused", "");
    let refusal = |words: &str, variables: &[(&str, &str)]| {
        let mut command = package.cargo(&format!("offload {words}"));
        let (_, said) = exit_with(1, command.envs(variables.iter().copied()));
        assert!(!said.contains("Compiling"), "{said}");
        said
    };
    assert_says(&refusal("frobnicate", &[]), "use build, run, test or info");
    assert_says(&refusal("build", &[]), "add --card TRIPLE");
    assert_says(&refusal("build --card aarch64", &[]), "as in aarch64-unknown-linux-gnu");
    assert_says(&refusal("build --card z80-unknown-linux-gnu", &[]), "--print target-list");
    assert_says(&refusal(&format!("build --card {X86}@z80"), &[]), "--print target-cpus");
    let rare = "sparc64-unknown-linux-gnu";
    assert_says(&refusal(&format!("run --card {rare}"), &[]), &format!("rustup target add {rare}"));
    assert_says(&refusal("info /bin/sh", &[]), "not an executable that uses offload");
    assert_says(&refusal("info", &[("OFFLOAD_ENGINES", "abacus")]), "OFFLOAD_ENGINES");
}

#[test]
#[ignore = "builds packages, and needs the cross rig"]
fn a_missing_linker_names_its_package() {
    let package = Package::new("unlinked", "");
    let mut build = package.cargo(&format!("offload build --card {ARM}"));
    build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "no-such-gcc");
    assert_says(&exit_with(1, &mut build).1, "apt install gcc-aarch64-linux-gnu");
}

#[test]
#[ignore = "builds packages, and needs the cross rig"]
fn a_bundle_stands_alone_and_a_plain_build_removes_it() {
    let cards = format!("cards = ['{ARM}', ' {} ,']", TUNED.to_uppercase());
    let package = Package::new("bundled", &format!("[package.metadata.offload]\n{cards}"));
    succeed(&mut package.cargo("build"));
    let plain = fs::read(package.binary()).unwrap();
    let build = || {
        // The cross compiler is found without being named.
        let mut build = package.cargo("offload build");
        succeed(build.env_remove("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER")).1
    };
    build();
    let bundle = fs::read(package.binary()).unwrap();
    assert!(bundle.starts_with(&plain) && bundle.len() > plain.len());
    let again = build();
    assert!(!again.contains("Compiling"), "{again}");
    assert!(fs::read(package.binary()).unwrap() == bundle);

    let mut info = package.cargo("offload info");
    let (said, _) =
        exit_with(1, info.env("OFFLOAD_ENGINES", format!("{EMULATOR},exec:false,local")));
    for words in [&format!("(card {ARM})"), "hardware  aarch64", "problem", "hardware  x86_64"] {
        assert_says(&said, words);
    }

    let (shipped, hidden) = (package.root.join("shipped"), package.root.join("hidden"));
    succeed(package.command("cp").arg(package.binary()).arg(&shipped));
    fs::rename(target_dir(), &hidden).unwrap();
    let outputs = ["local", EMULATOR, "exec:env"].map(|engine| {
        let mut command = package.command(&shipped);
        command.env("OFFLOAD_ENGINES", engine).env("XDG_CACHE_HOME", package.root.join("cache"));
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    });
    fs::rename(&hidden, target_dir()).unwrap();
    assert_eq!(outputs, ["x86_64 42 tuned\n", "aarch64 42\n", "x86_64 42 tuned\n"]);

    succeed(&mut package.cargo("build"));
    assert!(fs::read(package.binary()).unwrap() == plain);
}

#[test]
#[ignore = "builds packages"]
fn run_and_test_use_the_cards_and_behave_like_cargo() {
    let package = Package::new("driven", "");
    let mut run = package.cargo(&format!("offload run -q --card {TUNED} -- --card"));
    let (said, noise) = exit_with(3, run.arg("a b").env("EXIT_WITH", "3"));
    assert_eq!((&*said, &*noise), ("x86_64 42 tuned [--card] [a b]", ""));

    // The user's runner still runs it, also when our own path has a space.
    let installed = package.root.join("cargo-offload");
    succeed(package.command("cp").arg(env!("CARGO_BIN_EXE_cargo-offload")).arg(&installed));
    package.write(".cargo/config.toml", &format!("target.{X86}.runner = 'env EXIT_WITH=4'"));
    let (said, _) = exit_with(4, package.command(installed).args(["run", "--card", TUNED]));
    assert_eq!(said, "x86_64 42 tuned");
    package.write(".cargo/config.toml", "include = ['runner.toml']");
    for target in [X86, "'cfg(all(unix, target_arch = \"x86_64\"))'"] {
        let other = "target.'cfg(windows)'.runner = 'false'";
        let runner = format!("{other}\ntarget.{target}.runner = 'env EXIT_WITH=5'");
        package.write(".cargo/runner.toml", &runner);
        exit_with(5, &mut package.cargo(&format!("offload run --card {TUNED}")));
    }
    package.write(".cargo/config.toml", "");

    let spawns = r#"#[test] fn describes_the_binary() {
        std::process::Command::new(env!("CARGO_BIN_EXE_driven")).arg("child").status().unwrap();
    }"#;
    package.write("tests/spawns.rs", spawns);
    let test = format!("offload test describes --card {TUNED} -- --nocapture");
    let (said, _) = succeed(&mut package.cargo(&test));
    assert_says(&said, "<x86_64 42 tuned>");
    assert_says(&said, "x86_64 42 tuned [child]");
    let (said, _) = succeed(&mut package.cargo("test -- --nocapture"));
    assert_says(&said, "<x86_64 42>");
    assert_says(&said, "x86_64 42 [child]");

    let json = format!("offload build --message-format json --card {TUNED}");
    let (said, _) = succeed(&mut package.cargo(&json));
    assert_says(&said, &format!("\"executable\":{:?}", package.binary()));

    package.write("src/helper.rs", "pub const ANSWER: u32 = \"text\";");
    let (_, said) = exit_with(101, &mut package.cargo(&format!("offload run --card {TUNED}")));
    assert_says(&said, "mismatched types");
}

#[test]
#[ignore = "builds packages"]
fn rustflags_reach_the_card_from_every_source() {
    let package = Package::bare("flagged");
    let run = || package.cargo(&format!("offload build --card {TUNED}"));
    let check = |build: &mut _| {
        let _ = fs::remove_file(package.card(TUNED));
        succeed(build);
        let (said, _) = succeed(&mut package.command(package.card(TUNED)));
        assert_eq!(said, "tuned: true, flagged: true");
    };
    check(run().env("RUSTFLAGS", "--cfg flagged"));
    check(run().env("CARGO_ENCODED_RUSTFLAGS", "--cfg\x1fflagged"));
    check(run().env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "--cfg flagged"));
    check(run().args(["--config", "build.rustflags = ['--cfg', 'flagged']"]));
    for table in ["build", &format!("target.{X86}"), "target.'cfg(unix)'"] {
        package.write(".cargo/config.toml", &format!("[{table}]\nrustflags = '--cfg flagged'"));
        check(&mut run());
    }
}

#[test]
#[ignore = "builds packages, and needs the cross rig"]
fn plain_builds_from_other_sources_are_refused_with_the_command_that_mends_them() {
    let package = Package::new("plain-pair", "");
    let _ = fs::remove_file(target_dir().join(ARM).join("debug/plain-pair"));
    let obey = |kind: &str| {
        let error = package.run_on(EMULATOR);
        assert!(error.starts_with(kind), "{error}");
        for command in error.split('`').filter(|quote| quote.starts_with("cargo ")) {
            succeed(package.command("sh").args(["-c", command]));
        }
        package.run_on(EMULATOR)
    };
    succeed(&mut package.cargo("build"));
    assert_eq!(obey("Launch"), "aarch64 42");

    package.set_answer(43);
    assert_eq!(package.run_on(EMULATOR), "aarch64 42", "an edit that is not built changes nothing");
    succeed(&mut package.cargo("build"));
    assert_eq!(obey("StaleImage"), "aarch64 43");

    package.set_answer(44);
    succeed(&mut package.cargo(&format!("build --target {ARM}")));
    assert_eq!(obey("StaleImage"), "aarch64 44");

    for version in [1, 2] {
        let manifest = format!("[package]\nname = 'table'\nversion = '{version}.0.0'");
        package.write(&format!("table{version}/Cargo.toml"), &manifest);
        package.write(
            &format!("table{version}/src/lib.rs"),
            &format!("pub const N: u32 = {version};"),
        );
    }
    package.write("src/helper.rs", "pub const ANSWER: u32 = table::N;");
    for version in [1, 2] {
        package.write_manifest(&format!("table.path = 'table{version}'"));
        succeed(&mut package.cargo("build"));
        assert_eq!(obey("StaleImage"), format!("aarch64 {version}"));
    }

    // Without binfmt_misc, the kernel cannot start a second copy of an emulated program.
    let (said, _) = succeed(&mut package.cargo(&format!("run --target {ARM}")));
    assert!(said == "aarch64 2" || said.contains(&format!("OFFLOAD_ENGINES={EMULATOR}")), "{said}");
}

#[test]
#[ignore = "builds packages, and needs the cross rig"]
fn a_card_is_stale_after_an_update_wherever_cargo_keeps_its_own_files() {
    let package = Package::new("updated", "table = { version = '1', registry = 'shelf' }");
    // A registry that is replaced by a folder is never contacted.
    let config = "registries.shelf.index = 'file:///shelf'\n\
        source.shelf = { registry = 'file:///shelf', replace-with = 'folder' }\n\
        source.folder.directory = 'shelf'";
    package.write(".cargo/config.toml", config);
    let publish = |minor: u32| {
        let write = |name, text: &str| package.write(&format!("shelf/table{minor}/{name}"), text);
        write("Cargo.toml", &format!("[package]\nname = 'table'\nversion = '1.{minor}.0'"));
        write("src/lib.rs", &format!("pub const N: u32 = {minor};"));
        write(".cargo-checksum.json", r#"{"files": {}}"#);
    };
    package.write("src/helper.rs", "pub const ANSWER: u32 = table::N;");
    let cargo = |words: &str| {
        let mut cargo = package.cargo(words);
        cargo.env("CARGO_BUILD_BUILD_DIR", target_dir()).env_remove("CARGO_TARGET_DIR");
        succeed(&mut cargo);
    };
    let run = || {
        let mut program = package.command(package.root.join("target/debug/updated"));
        succeed(program.env("OFFLOAD_ENGINES", EMULATOR)).0
    };
    let for_card = format!("build --target {ARM} --bin updated");

    publish(1);
    cargo(&for_card);
    publish(2);
    cargo("update table");
    cargo("build");
    let error = run();
    for words in ["StaleImage", "Cargo.lock changed", &format!("`cargo {for_card}`")] {
        assert_says(&error, words);
    }
    cargo(&for_card);
    assert_eq!(run(), "aarch64 2");

    // A change that concerns only the host must not leave a refusal that no build mends.
    let host_only = "[target.'cfg(target_arch = \"x86_64\")'.dependencies]\nshlex = '2'";
    package
        .write_manifest(&format!("table = {{ version = '1', registry = 'shelf' }}\n{host_only}"));
    cargo("build");
    cargo(&for_card);
    assert_eq!(run(), "aarch64 2");
}

#[test]
#[ignore = "builds packages, and needs the cross rig"]
fn a_card_is_stale_if_a_source_was_saved_while_it_was_compiled() {
    let package = Package::new("overtaken", "");
    let edit = "echo 'pub const ANSWER: u32 = 43;' >src/helper.rs";
    package.write(
        "slow-gcc",
        &format!("#!/bin/sh\n{edit}; sleep 0.1\nexec aarch64-linux-gnu-gcc \"$@\""),
    );
    succeed(package.command("chmod").args(["+x", "slow-gcc"]));
    succeed(&mut package.cargo(&format!("rustc --target {ARM} -- -Clinker=./slow-gcc")));
    succeed(&mut package.cargo("build"));
    assert_says(&package.run_on(EMULATOR), "helper.rs changed after the card was built");
}

#[test]
#[ignore = "builds packages"]
fn a_shared_library_is_its_own_local_sink_and_never_runs_the_program_that_loaded_it() {
    let package = Package::new("plugin", "[lib]\ncrate-type = ['cdylib', 'rlib']\nname = 'inner'");
    let library = r#"
        #[offload::offload]
        fn preloaded() -> Option<String> { std::env::var("LD_PRELOAD").ok().filter(|_| offload::is_sink()) }
        #[offload::offload(sandbox)]
        fn can_list() -> bool { std::fs::read_dir("/").is_ok() }
        #[unsafe(no_mangle)]
        pub extern "C" fn report() {
            let first = preloaded_call().run();
            std::env::var("REMOVE").iter().for_each(|path| std::fs::remove_file(path).unwrap());
            println!("{first:?} {:?}", can_list_call().run());
        }
    "#;
    package.write("src/lib.rs", library);
    package.write("src/main.rs", "fn main() { inner::report() }");
    let loader = r#"
        #include <dlfcn.h>
        #include <stdio.h>
        int main(int count, char **words) {
            fputs("started\n", fopen("log", "a"));
            fflush(NULL);
            ((void (*)(void))dlsym(dlopen(words[1], RTLD_NOW), "report"))();
        }
    "#;
    package.write("loader.c", loader);
    succeed(&mut package.cargo("build"));
    succeed(package.command("cc").args(["loader.c", "-o", "loader", "-ldl"]));
    let loader = package.root.join("loader");
    let (built, mut runs) = (target_dir().join("debug/libinner.so"), 0);
    let mut load = |library: &Path, name: &str, value: &OsStr| {
        runs += 1;
        succeed(
            package.command(&loader).arg(library).env("LD_PRELOAD", "libm.so.6").env(name, value),
        )
        .0
    };
    let served = r#"Ok(Some("libm.so.6")) Ok(false)"#;
    for (folder, name) in [("plain", "inner.so"), ("a b:c", "inner.so"), ("plain", "a $LIB.so")] {
        let library = package.root.join(folder).join(name);
        fs::create_dir_all(package.root.join(folder)).unwrap();
        fs::copy(&built, &library).unwrap();
        // `dlopen` would expand `$LIB` in the name that it is given.
        let link = package.root.join("link.so");
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(&library, &link).unwrap();
        assert_eq!(load(&link, "REMOVE", library.as_os_str()), served, "{library:?}");
    }
    assert_eq!(load(&built, "OFFLOAD_IMAGE", package.binary().as_os_str()), served);
    for (name, value) in
        [("OFFLOAD_IMAGE", loader.as_os_str()), ("OFFLOAD_ENGINES", "exec:env".as_ref())]
    {
        let said = load(&built, name, value);
        assert!(said.starts_with("Err(Launch: ") && said.contains("in a shared library"), "{said}");
    }
    assert_eq!(fs::read_to_string(package.root.join("log")).unwrap(), "started\n".repeat(runs));
}

#[test]
#[ignore = "builds packages, and needs the musl rig"]
fn a_musl_card_serves_a_glibc_host_on_each_link() {
    let (package, musl) = (Package::new("static", ""), "x86_64-unknown-linux-musl");
    let main = r#"
        use offload::{Buffer, Engine, Place, Process, offload};

        #[offload]
        fn divide(values: &mut Buffer<u32>, by: u32) -> (bool, usize) {
            values.map_mut().iter_mut().for_each(|value| *value /= by);
            (cfg!(target_env = "musl"), std::env::args().count())
        }

        #[offload]
        fn crash() {
            std::process::abort();
        }

        fn main() -> offload::Result<()> {
            let process = Process::builder(&Engine::all()?[0]).arg("unseen").build()?;
            let mut values = Buffer::from_slice(&[8, 6])?;
            print!("{:?} ", process.install(|| divide(&mut values, 2)));
            print!("{:?} ", values.map());
            print!("{:?} ", divide_call(&mut values, 0).on(&process).run().unwrap_err().kind());
            print!("{:?}", crash_call().on(&process).run().unwrap_err().kind());
            Ok(())
        }
    "#;
    package.write("src/main.rs", main);
    succeed(&mut package.cargo(&format!("offload build --card {musl}")));
    for engine in ["local", &format!("emulate:{musl}"), "exec:env"] {
        let mut run = package.command(package.binary());
        run.env("OFFLOAD_ENGINES", engine).env("XDG_CACHE_HOME", package.root.join("cache"));
        assert_eq!(succeed(&mut run).0, "(true, 0) [4, 3] Panicked ProcessDied", "{engine}");
    }
}

#[test]
#[ignore = "builds packages, and needs the zig rig"]
fn zig_links_a_card_for_an_older_glibc() {
    let (package, name) = (Package::bare("aged"), format!("{X86}.2.17@x86-64-v2"));
    succeed(&mut package.cargo(&format!("offload build --card {name}")));
    let card = package.card(&format!("{name}+zig"));
    assert_eq!(succeed(&mut package.command(&card)).0, "tuned: true, flagged: false");
    let (symbols, _) = succeed(package.command("nm").arg("-D").arg(card));
    let minor = |version: &str| version.split(['.', '\n']).next().unwrap().parse::<u32>().unwrap();
    let newest = symbols.split("@GLIBC_2.").skip(1).map(minor).max().unwrap();
    assert!(newest <= 17, "{symbols}");
    assert_says(&symbols, " T offload_run");
}

#[test]
#[ignore = "builds packages"]
fn cards_for_several_cpus_stay_fresh_and_export_their_run_function() {
    let (package, knl) = (Package::bare("phi"), format!("{X86}@knl"));
    let build = || succeed(&mut package.cargo(&format!("offload build --card {knl},{TUNED}"))).1;
    assert_says(&build(), "Compiling");
    let again = build();
    assert!(!again.contains("Compiling"), "{again}");
    let (symbols, _) = succeed(package.command("nm").arg("-D").arg(package.card(&knl)));
    assert_says(&symbols, " T offload_run");
    let bundle = String::from_utf8_lossy(&fs::read(package.binary()).unwrap()).into_owned();
    let line = bundle.lines().rfind(|line| line.contains(&knl)).unwrap();
    assert!(line.contains(" avx512f ") && !line.contains("avx512bw"), "{line}");
}
