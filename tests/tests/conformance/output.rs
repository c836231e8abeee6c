//! What a function prints reaches the source's own outputs, whole and in order.

use std::ffi::{c_char, c_int};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use offload::{ErrorKind, offload};
use offload_tests::{source, succeed, tests};

/// Ends what the test harness prints before a scenario.
const START: &str = "<start>\n";

fn after_start(output: &[u8]) -> &[u8] {
    let start = output.windows(START.len()).position(|window| window == START.as_bytes());
    &output[start.expect("the scenario started") + START.len()..]
}

fn text_after_start(output: &str) -> &str {
    str::from_utf8(after_start(output.as_bytes())).unwrap()
}

/// Every byte value, in no short cycle.
fn binary(len: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..65_521u32).map(|n| (n.wrapping_mul(n) ^ n >> 8) as u8).collect();
    let mut bytes = cycle.repeat(len / cycle.len() + 1);
    bytes.truncate(len);
    bytes
}

#[offload]
fn say(text: &str) {
    print!("{text}");
}

#[offload]
fn complain(text: &str) {
    eprint!("{text}");
}

#[offload]
fn say_in_c(number: i32) {
    unsafe extern "C" {
        fn printf(format: *const c_char, ...) -> c_int;
    }
    // SAFETY: the format takes one `int`.
    unsafe { printf(c"C says %d".as_ptr(), number) };
}

#[offload]
fn say_through_a_child() {
    assert!(Command::new("sh").args(["-c", "echo out; echo err >&2"]).status().unwrap().success());
}

#[offload]
fn dump(len: usize) -> bool {
    io::stdout().write_all(&binary(len)).is_ok()
}

#[offload]
fn read_stdin() -> usize {
    io::stdin().read_to_end(&mut Vec::new()).unwrap()
}

#[offload]
fn alternate(rounds: u32) {
    for round in 0..rounds {
        println!("out {round}");
        eprintln!("err {round}");
    }
}

#[offload]
fn say_and_die(round: u32) {
    println!("last words {round}");
    eprintln!("last complaint {round}");
    std::process::exit(3);
}

#[offload]
fn say_and_stay() {
    println!("still running");
    loop {
        thread::sleep(Duration::from_secs(1));
    }
}

tests! {
    fn rust_c_and_children_print_to_the_outputs_of_the_source() {
        let (out, err) = succeed(&mut source(|| {
            print!("{START}");
            say("Rust says héllo\n");
            complain("a complaint\n");
            say_in_c(42);
            say(", and no line ends\n");
            say_through_a_child();
        }));
        let expected = "Rust says héllo\nC says 42, and no line ends\nout\n";
        assert_eq!(text_after_start(&out), expected);
        assert_eq!(err, "a complaint\nerr\n");
    }

    fn ten_megabytes_of_binary_output_arrive_whole() {
        const LEN: usize = 10_000_000;
        let scenario = || {
            print!("{START}");
            assert!(dump(LEN));
            say("end");
        };
        let output = source(scenario).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(after_start(&output.stdout) == [&binary(LEN)[..], b"end"].concat());
    }

    fn a_function_finds_its_input_at_the_end_and_leaves_that_of_the_source() {
        let mut command = source(|| {
            assert_eq!((read_stdin(), read_stdin()), (0, 0));
            assert_eq!(io::read_to_string(io::stdin()).unwrap(), "for the source");
        });
        let (input, mut typed) = io::pipe().unwrap();
        typed.write_all(b"for the source").unwrap();
        drop(typed);
        succeed(command.stdin(input));
    }

    fn what_a_call_prints_comes_before_what_its_caller_prints_next() {
        let (out, _) = succeed(&mut source(|| {
            print!("{START}");
            for round in 0..300 {
                say(&format!("A{round}{}", ["\n", " "][round % 2]));
                println!("B{round}");
            }
        }));
        let line = |round: usize| format!("A{round}{}B{round}\n", ["\n", " "][round % 2]);
        assert_eq!(text_after_start(&out), (0..300).map(line).collect::<String>());
    }

    fn output_and_errors_keep_their_order_when_they_go_to_one_place() {
        let mut command = source(|| {
            print!("{START}");
            alternate(200);
        });
        let (mut both, writer) = io::pipe().unwrap();
        let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        drop(command);
        let output = io::read_to_string(&mut both).unwrap();
        assert!(child.wait().unwrap().success(), "{output}");
        let expected: String = (0..200).map(|round| format!("out {round}\nerr {round}\n")).collect();
        assert_eq!(text_after_start(&output), expected);
    }

    fn the_last_words_of_a_sink_appear_once_and_before_its_error() {
        let (out, err) = succeed(&mut source(|| {
            print!("{START}");
            for round in 0..5 {
                assert_eq!(say_and_die_call(round).run().unwrap_err().kind(), ErrorKind::ProcessDied);
                println!("failed");
            }
        }));
        let lines = |line: fn(u32) -> String| (0..5).map(line).collect::<String>();
        assert_eq!(text_after_start(&out), lines(|round| format!("last words {round}\nfailed\n")));
        assert_eq!(err, lines(|round| format!("last complaint {round}\n")));
    }

    fn a_line_appears_while_its_call_still_runs() {
        let mut child = source(say_and_stay).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let appeared = lines.any(|line| line.unwrap() == "still running");
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(appeared);
    }

    fn a_caller_may_hold_the_locks_on_its_outputs() {
        let (out, err) = succeed(&mut source(|| {
            let _locks = (io::stdout().lock(), io::stderr().lock());
            print!("{START}");
            alternate(1);
        }));
        assert_eq!((text_after_start(&out), &*err), ("out 0\n", "err 0\n"));
    }

    fn calls_go_on_after_the_reader_of_the_output_has_left() {
        let mut command = source(|| {
            print!("{START}");
            // Returns when the test has closed the other end of standard output.
            io::read_to_string(io::stdin()).unwrap();
            dump(1 << 20);
            complain("alive");
        });
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == START.trim_end()));
        drop(lines);
        let output = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "alive");
        assert!(output.status.success());
    }
}
