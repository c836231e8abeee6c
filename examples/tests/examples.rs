//! Runs every example on the engines in `OFFLOAD_ENGINES`, and checks what it prints.
//!
//! For an engine of another CPU, run `cargo build --target TRIPLE` first.

use std::f64::consts::PI;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use offload::Engine;

/// Enough for an emulator on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(240);

/// The lines that an example prints. It must succeed.
macro_rules! run {
    ($name:literal $(, $argument:expr)*) => {
        run(Command::new(env!(concat!("CARGO_BIN_EXE_", $name))).args::<_, &str>([$($argument),*]))
    };
}

fn run(command: &mut Command) -> Vec<String> {
    // One image cannot be the card of every example, so each finds its own.
    command.env_remove("OFFLOAD_IMAGE").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (stdout, (sender, printed)) = (child.stdout.take().unwrap(), mpsc::channel());
    thread::spawn(move || sender.send(io::read_to_string(stdout).unwrap()));
    let printed = printed.recv_timeout(TIME_LIMIT).inspect_err(|_| child.kill().unwrap());
    let status = child.wait().unwrap();
    let printed = printed.expect("the example hangs");
    assert!(status.success(), "{command:?}: {status}\n{printed}");
    printed.lines().map(str::to_owned).collect()
}

/// The number at the end of the line that starts with `prefix`.
#[track_caller]
fn number(lines: &[String], prefix: &str) -> f64 {
    let rest = lines.iter().find_map(|line| line.strip_prefix(prefix));
    rest.and_then(|rest| rest.parse().ok()).unwrap_or_else(|| panic!("no {prefix:?} in {lines:#?}"))
}

#[track_caller]
fn assert_error(line: &str, input: &str, cause: &str) {
    let error = line.strip_prefix(&format!("{input}: error: "));
    assert!(error.is_some_and(|error| error.contains(cause)), "{line}");
}

#[test]
fn hello_world() {
    let start = format!("starting a sink on {}", Engine::all().unwrap()[0]);
    let expected = [&start, "Hello from the sink!", "the sink ended with exit status: 0"];
    assert_eq!(run!("hello_world"), expected);
}

#[test]
fn archive() {
    let printed = run!("archive");
    let expected = [
        "10 note.txt",
        "3145728 data/zeros",
        "0% note.txt",
        "100% data/zeros",
        "the note says: it arrived",
    ];
    assert_eq!(Vec::from_iter(printed.iter().map(|line| line.trim())), expected);
}

#[test]
fn coi_simple() {
    assert_eq!(run!("coi_simple"), ["the sink got: Hello COI", "the source got back: Hello COI"]);
}

#[test]
fn buffers_with_pipeline_function() {
    assert_eq!(run!("buffers_with_pipeline_function"), ["the output holds: Hello, buffers"]);
}

#[test]
fn multiple_pipeline_explicit() {
    assert_eq!(run!("multiple_pipeline_explicit"), ["the consumer's sum is 5050"]);
}

#[test]
fn multiple_pipeline_implicit() {
    assert_eq!(run!("multiple_pipeline_implicit"), ["the consumer's sum is 5050"]);
}

#[test]
fn user_event() {
    let expected = [
        "waiting for the held call timed out",
        "the sink signals",
        "the held call runs",
        "both calls are complete",
    ];
    assert_eq!(run!("user_event"), expected);
}

#[test]
fn buffer_references() {
    let expected = [
        "the call has returned, and its buffer is gone",
        "the sink's thread made: KEPT AFTER THE CALL",
    ];
    assert_eq!(run!("buffer_references"), expected);
}

#[test]
fn buffer_with_user_memory() {
    assert_eq!(run!("buffer_with_user_memory"), ["the buffer holds [0, 0, 1, 4, 9, 16, 0, 0]"]);
}

#[test]
fn saxpy() {
    // The first n odd numbers add up to n squared.
    assert_eq!(run!("saxpy"), ["y starts with [1.0, 3.0, 5.0, 7.0]", "its sum is 1000000000000"]);
}

#[test]
fn nbody() {
    assert_eq!(run!("nbody")[1..], ["-0.169075164", "-0.169087605"]);
}

/// The published values do not depend on the length.
#[test]
fn stream() {
    let lines = run!("stream", "100000");
    assert_eq!(lines[0], "a variant of STREAM, on 100000 doubles");
    assert_eq!(lines[5..], ["a = 1153300781250", "b = 230660156250", "c = 307546875000"]);
}

/// The plate starts as an eigenvector of the stencil, so each step scales it by the same factor.
#[test]
fn heat() {
    let lines = run!("heat");
    let centre = number(&lines, "in 200 steps, the centre cools from 1 to ");
    assert!((centre - (PI / 64.0).cos().powi(200)).abs() < 1e-9, "{centre}");
    assert_eq!(lines[1], "two processes and one agree on every point");
}

#[test]
fn blur() {
    let lines = run!("blur");
    let pixels = lines.iter().filter_map(|line| Some(line.split_once(": ")?.1));
    assert_eq!(
        Vec::from_iter(pixels),
        ["[0, 0, 0]", "[1, 2, 3]", "[1, 2, 3]", "[1, 2, 3]", "[0, 0, 0]"]
    );
    assert_eq!(lines[5], "the light adds up to 54 before and 54 after");
}

#[test]
fn ep() {
    let lines = run!("ep");
    assert_eq!(number(&lines, "accepted = "), 13_176_389.0);
    for (name, published) in [("sx = ", -3247.83465203474), ("sy = ", -6958.407078382297)] {
        assert!((number(&lines, name) / published - 1.0).abs() < 1e-8, "{lines:#?}");
    }
    for engine in Engine::all().unwrap() {
        let share = format!("{engine} ran ");
        assert!(lines.iter().any(|line| line.starts_with(&share)), "{engine} was idle: {lines:#?}");
    }
}

#[test]
fn cg() {
    let lines = run!("cg");
    assert!((number(&lines, "zeta = ") / 8.597_177_507_864_8 - 1.0).abs() < 1e-10, "{lines:#?}");
}

#[test]
fn parse() {
    let [plain, malformed, crashes, after] = &run!("parse")[..] else { panic!("not four lines") };
    assert_eq!(plain, r#""red=3\nblue=4": 7"#);
    assert_error(malformed, r#""red=three""#, "os error 22");
    assert_error(crashes, r#""red 3""#, "SIGSEGV");
    assert_eq!(after, r#""red=5\n*2": 15"#);
}

#[test]
fn parse_folder() {
    let lines = run!("parse_folder");
    let [plain, crashes, hangs, eats, malformed, repeats] = &lines[..] else {
        panic!("{lines:#?}")
    };
    assert_eq!(plain, "1-plain.txt: 7");
    assert_error(crashes, "2-crashes.txt", "SIGSEGV");
    assert_error(hangs, "3-hangs.txt", "ran longer than 2s");
    // The allocation fails, or under qemu-user the sink is killed.
    assert_error(eats, "4-eats-memory.txt", "memory");
    assert_error(malformed, "5-malformed.txt", "os error 22");
    assert_eq!(repeats, "6-repeats.txt: 42");
}

#[test]
#[ignore = "slow"]
fn tuned_card() {
    assert!(run!("tuned_card")[2].ends_with("the results agree"));
}
