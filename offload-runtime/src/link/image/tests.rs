//! Choices for CPUs and files that this machine does not have.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::bundle::{Build, write_bundle};
use super::choose::select_for;
use super::*;

const X86: &str = "x86_64-unknown-linux-gnu";
const ARM: &str = "aarch64-unknown-linux-gnu";
const V2_FLAGS: &str = "flags\t: fxsr sse sse2 pni ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm";
const V3_FLAGS: &str = "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave";
const V4_FLAGS: &str = "avx512f avx512bw avx512cd avx512dq avx512vl";
const SKYLAKE_FLAGS: &str = "aes pclmulqdq rdrand rdseed adx xsaveopt xsavec 3dnowprefetch";

struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let path = std::env::temp_dir().join(format!("offload {} {test}", std::process::id()));
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    /// Writes a file that was last changed `age` minutes ago.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>, age: u64) -> PathBuf {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        let time = SystemTime::now() - Duration::from_secs(60 * age);
        File::open(&path).unwrap().set_modified(time).unwrap();
        path
    }

    /// Writes an executable with Cargo's list of its sources.
    fn build(&self, name: &str, triple: &str, age: u64, sources: &[&str]) -> PathBuf {
        let spell = |name: &&str| self.0.join(name).to_str().unwrap().replace(' ', "\\ ");
        let sources: Vec<_> = sources.iter().map(spell).collect();
        self.write(&format!("{name}.d"), format!("{}: {}\n", spell(&name), sources.join(" ")), age);
        self.write(name, elf(triple, name), age)
    }

    /// Bundles `cards` with the first as the host. Each holds its own name.
    fn bundle(&self, cards: &[&str]) -> PathBuf {
        let open = |card: &&str| File::open(self.write(card, elf(card, card), 0)).unwrap();
        let parts: Vec<_> = cards.iter().map(|card| (build(card), open(card))).collect();
        let path = self.0.join("bundle");
        write_bundle(&mut File::create(&path).unwrap(), &parts).unwrap();
        path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// An ELF header, followed by `label`.
fn elf(triple: &str, label: &str) -> Vec<u8> {
    let machine = arch::Arch::named(triple).unwrap().machine;
    let mut bytes = b"\x7fELF".to_vec();
    bytes.extend([1 + u8::from(machine.is_64), 1 + u8::from(machine.big_endian)]);
    bytes.resize(18, 0);
    let number = if machine.big_endian { machine.number.swap_bytes() } else { machine.number };
    bytes.extend(number.to_le_bytes());
    bytes.resize(64, 0);
    [&bytes, label.as_bytes()].concat()
}

/// A card with the features that rustc really gives it.
fn build(card: &str) -> Build {
    let (triple, cpu) = card.split_once('@').map_or((card, None), |(t, cpu)| (t, Some(cpu)));
    let features = |cpu: Option<&str>| {
        let mut rustc = Command::new("rustc");
        rustc.args(["--print=cfg", "--target", triple]);
        let output = rustc.args(cpu.map(|cpu| format!("-Ctarget-cpu={cpu}"))).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let names = text.lines().filter_map(|line| line.strip_prefix("target_feature="));
        names.map(|name| name.trim_matches('"').to_owned()).collect::<Vec<_>>()
    };
    let (own, mut features) = (features(None), features(cpu));
    features.retain(|feature| !own.contains(feature));
    Build { triple: triple.to_owned(), cpu: cpu.map(str::to_owned), features }
}

/// The label of the image that `program` chooses.
fn chosen(program: &Path, platform: &Platform) -> Result<String> {
    let mut bytes = Vec::new();
    select_for(program, platform)?.open()?.read_to_end(&mut bytes).unwrap();
    Ok(String::from_utf8(bytes.split_off(64)).unwrap())
}

fn x86_with(flags: &[&str]) -> Platform {
    Platform::from_probe("x86_64\n", &flags.join(" "))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn knights_landing_gets_its_own_card_and_never_v4() {
    let [v3, v4, knl] = ["x86-64-v3", "x86-64-v4", "knl"].map(|cpu| format!("{X86}@{cpu}"));
    let (folder, phi) = (Folder::new(), Platform::knights_landing());
    let bundle = folder.bundle(&[X86, &v4, &knl, &v3]);
    assert_eq!(chosen(&bundle, &phi).unwrap(), knl);
    assert_eq!(chosen(&bundle, &x86_with(&[V2_FLAGS, V3_FLAGS, V4_FLAGS])).unwrap(), v4);
    assert_eq!(chosen(&folder.bundle(&[X86, &v4, &v3]), &phi).unwrap(), v3);
    assert_eq!(chosen(&folder.bundle(&[X86, &v4]), &phi).unwrap(), X86);
}

#[test]
fn each_cpu_gets_the_widest_card_that_it_supports() {
    let [v2, v4, skylake] = ["x86-64-v2", "x86-64-v4", "skylake"].map(|cpu| format!("{X86}@{cpu}"));
    let folder = Folder::new();
    let bundle = folder.bundle(&[X86, &skylake, &v4, &v2]);
    for (flags, card) in [
        (&[V2_FLAGS, V3_FLAGS, SKYLAKE_FLAGS, V4_FLAGS][..], &*v4),
        (&[V2_FLAGS, V3_FLAGS, SKYLAKE_FLAGS], &skylake),
        (&[V2_FLAGS, V3_FLAGS], &v2),
        (&[], X86),
    ] {
        assert_eq!(chosen(&bundle, &x86_with(flags)).unwrap(), card);
    }
    assert_eq!(chosen(&bundle, &Platform::of_triple(X86)).unwrap(), X86);
}

#[test]
fn arm_boards_get_cards_of_their_own_generation() {
    let (a76, v7) = (format!("{ARM}@cortex-a76"), "armv7-unknown-linux-gnueabihf");
    let (folder, v6) = (Folder::new(), "arm-unknown-linux-gnueabihf");
    let bundle = folder.bundle(&[X86, v6, v7, ARM, &a76]);
    let pi_5 = "Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid \
        asimdrdm lrcpc dcpop asimddp";
    for (uname, flags, card) in [
        ("aarch64", pi_5, &*a76),
        ("aarch64", "fp asimd evtstrm crc32 cpuid", ARM),
        ("armv7l", "", v7),
        ("armv6l", "", v6),
    ] {
        assert_eq!(chosen(&bundle, &Platform::from_probe(uname, flags)).unwrap(), card);
    }
    let other = chosen(&bundle, &Platform::from_probe("ppc64le", ""));
    assert_refused(other, ErrorKind::Launch, "--card powerpc64le-unknown-linux-gnu`");
}

#[test]
fn a_tuned_host_is_not_sent_to_an_older_cpu() {
    let folder = Folder::new();
    let bundle = folder.bundle(&[&format!("{X86}@x86-64-v3"), &format!("{X86}@x86-64-v4")]);
    for words in ["lacks avx, avx2", "needs avx, avx2, avx512bw", "linux-gnu@x86-64`"] {
        assert_refused(chosen(&bundle, &x86_with(&[V2_FLAGS])), ErrorKind::Launch, words);
    }
}

#[test]
fn a_damaged_bundle_is_refused_and_never_misread() {
    let folder = Folder::new();
    let bytes = fs::read(folder.bundle(&[X86, ARM])).unwrap();
    let shortened = folder.write("short", [&bytes[..70], &bytes[71..]].concat(), 0);
    assert_refused(chosen(&shortened, &Platform::of_triple(ARM)), ErrorKind::Launch, "damaged");
    for at in 2 * 64 + X86.len() + ARM.len()..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[at] ^= 1;
        match chosen(&folder.write("flipped", bytes, 0), &Platform::of_triple(ARM)) {
            Ok(card) => assert_eq!(card, ARM),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Launch),
        }
    }
}

#[test]
fn counterparts_are_found_in_cargos_layout() {
    let (folder, musl) = (Folder::new(), "aarch64-unknown-linux-musl");
    let host = folder.build("out/fast/examples/demo", X86, 0, &[]);
    let command =
        format!("cargo build --target {ARM} --profile fast --example demo --target-dir '");
    assert_refused(chosen(&host, &Platform::of_triple(ARM)), ErrorKind::Launch, &command);

    let [for_gnu, for_musl] = [ARM, musl].map(|triple| format!("out/{triple}/fast/examples/demo"));
    folder.build(&for_musl, musl, 1, &[]);
    assert_eq!(chosen(&host, &Platform::of_triple(ARM)).unwrap(), for_musl);
    folder.build(&for_gnu, ARM, 2, &[]);
    assert_eq!(chosen(&host, &Platform::of_triple(ARM)).unwrap(), for_gnu);
    assert_eq!(chosen(&host, &Platform::from_probe("aarch64", "")).unwrap(), for_musl);

    let host = folder.build(&format!("out/{X86}/release/app"), X86, 0, &[]);
    folder.build(&format!("out/{ARM}/release/app"), ARM, 0, &[]);
    assert!(chosen(&host, &Platform::of_triple(ARM)).unwrap().ends_with("release/app"));
}

#[test]
fn only_an_edit_that_a_build_may_have_missed_makes_a_pair_stale() {
    let card_name = format!("target/{ARM}/debug/app");
    let card_command = format!("`cargo build --target {ARM} --bin app`");
    let both = format!("run `cargo build --bin app` and {card_command}");
    for (edited, host_age, card_age, remedy) in [
        ("shared.rs", 1, 2, None),
        ("shared.rs", 1, 9, Some(format!("run {card_command}"))),
        ("shared.rs", 9, 1, Some("run `cargo build --bin app` and start it again".to_owned())),
        ("shared.rs", 8, 9, Some(both)),
        ("host.rs", 1, 9, None),
        ("card.rs", 9, 1, None),
        ("card.rs", 1, 9, Some(format!("run {card_command}"))),
    ] {
        let folder = Folder::new();
        for source in ["Cargo.toml", "shared.rs", "host.rs", "card.rs"] {
            folder.write(source, "", if source == edited { 5 } else { 20 });
        }
        let host = folder.build("target/debug/app", X86, host_age, &["shared.rs", "host.rs"]);
        folder.build(&card_name, ARM, card_age, &["card.rs", "shared.rs"]);
        let choose = || chosen(&host, &Platform::of_triple(ARM));
        match remedy {
            Some(remedy) => assert_refused(choose(), ErrorKind::StaleImage, &remedy),
            None => {
                assert_eq!(choose().unwrap(), card_name);
                folder.write("shared.rs", "an edit that is never built", 0);
                assert_eq!(choose().unwrap(), card_name);
            }
        }
    }
}

#[test]
fn a_lock_file_counts_even_where_cargo_does_not_list_it() {
    let folder = Folder::new();
    let source = folder.write("src/main.rs", "", 20);
    folder.write("Cargo.lock", "", 5);
    let host = folder.build("target/debug/app", X86, 1, &["src/main.rs"]);
    let build = |age| folder.build(&format!("target/{ARM}/debug/app"), ARM, age, &["src/main.rs"]);
    build(9);
    for words in ["Cargo.lock changed after the card", &format!("touch {}", source.display())] {
        assert_refused(chosen(&host, &Platform::of_triple(ARM)), ErrorKind::StaleImage, words);
    }
    build(2);
    chosen(&host, &Platform::of_triple(ARM)).unwrap();
}

#[test]
fn libraries_are_followed_through_run_paths_and_leave_out_libc() {
    let folder = Folder::new();
    let cc = |source: &str, flags: &str| {
        folder.write("source.c", source, 0);
        let mut cc = Command::new("cc");
        cc.arg("source.c").args(flags.split(' ')).current_dir(&folder.0);
        assert!(cc.status().unwrap().success());
    };
    folder.write("own/libinner.so", elf("s390x", "for another CPU"), 0);
    folder.write("named/.keep", "", 0);
    cc("int inner() { return 1; }", "-shared -fPIC -o named/libinner.so");
    let outer = "int inner(); int outer() { return inner(); }";
    cc(outer, "-shared -fPIC -o own/libouter.so -Lnamed -linner");
    let main = "int outer(); int main() { return outer(); }";
    cc(main, "-o app -Lown -louter -Wl,-rpath,$ORIGIN/own,-rpath-link,named,--no-as-needed -lm");

    let mut launch = Launch { image: Some(folder.0.join("app")), ..Launch::default() };
    let image = select(&Platform::local(), &launch).unwrap();
    let paths = |launch: &Launch| -> Vec<_> {
        image.libraries(launch).unwrap().into_iter().map(|library| library.path).collect()
    };
    let expected = ["own/libouter.so", "named/libinner.so"].map(|name| folder.0.join(name));
    assert_eq!(paths(&launch), expected[..1]);
    launch.library_path = vec![folder.0.join("own"), folder.0.join("named")];
    assert_eq!(paths(&launch), expected);
    if cfg!(target_env = "gnu") {
        let bytes = fs::read(folder.0.join("app")).unwrap();
        let names = bytes.split(|&byte| byte == 0).filter_map(|s| s.strip_prefix(b"GLIBC_"));
        let newest = names.filter_map(|name| GlibcVersion::parse(str::from_utf8(name).ok()?)).max();
        assert_eq!(image.glibc().unwrap(), Some(newest.unwrap()));
    }

    // Damage to the headers and tables gives an error or an answer, but no panic or hang.
    let bytes = fs::read(folder.0.join("app")).unwrap();
    let file = File::options().read(true).write(true).open(folder.write("bad", &bytes, 0)).unwrap();
    let contents = Contents::whole(file.try_clone().unwrap()).unwrap();
    let mut refused = 0;
    for at in (0..bytes.len().min(4096)).step_by(4) {
        use std::os::unix::fs::FileExt;
        file.write_all_at(&[0xff; 4], at as u64).unwrap();
        refused += usize::from(libraries::newest_glibc(&contents).is_err());
        file.write_all_at(&bytes[at..at + 4], at as u64).unwrap();
    }
    assert!(refused > 0);
}
