//! What is particular to the `coi` engine. The conformance suite covers the rest of it.
#![cfg(target_arch = "x86_64")]

#[path = "coi/headers.rs"]
mod headers;

use std::os::unix::process::ExitStatusExt;
use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, thread};

use offload::{Buffer, Engine, ErrorKind, Place, Process, offload};
use offload_tests::{Census, alone, eventually, is_gone, on_signal, send_signal};
use offload_tests::{source, succeed, tests};

const SOON: Duration = Duration::from_secs(30);

fn engine(item: &str) -> Engine {
    Engine::parse_list(item).unwrap().remove(0)
}

#[track_caller]
fn refused(attempt: offload::Result<Process>, words: &[&str]) {
    let error = attempt.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Launch, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// A folder that is emptied now, for one test.
fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("coi").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[offload]
fn pid() -> u32 {
    std::process::id()
}

tests! {
    fn without_a_usable_library_the_error_names_it() {
        let mut scenario = source(|| {
            refused(Process::new(&engine("coi")), &["libcoi_host.so.0", "LD_LIBRARY_PATH"]);
            assert_eq!(engine("coi:1").info().unwrap_err().kind(), ErrorKind::Launch);
        });
        // An empty file hides the real library, on a machine that has one.
        let folder = folder("no-library");
        fs::write(folder.join("libcoi_host.so.0"), "").unwrap();
        succeed(scenario.env("LD_LIBRARY_PATH", folder));
    }
}

mod on_the_coi_emulator {
    use super::*;

    fn headers() -> PathBuf {
        env::var_os("COI_HEADERS").expect("the COI rig sets COI_HEADERS").into()
    }

    fn compile(name: &str, claims: &[String]) -> Output {
        let file = folder(name).join("claims.c");
        fs::write(&file, headers::program(claims)).unwrap();
        Command::new("cc").arg("-fsyntax-only").arg("-I").arg(headers()).arg(file).output().unwrap()
    }

    /// What the emulator has made for the sink: its folder, and a file for each buffer.
    #[offload]
    fn emulators_files(_: &Buffer<u8>) -> Vec<PathBuf> {
        let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let files = files.filter_map(|entry| fs::read_link(entry.path()).ok());
        files.filter(|file| file.to_string_lossy().contains("/offload_")).collect()
    }

    tests! {
        #[ignore = "needs the COI rig"]
        fn our_declarations_match_intels_headers() {
            let output = compile("ours", &headers::claims());
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }

        #[ignore = "needs the COI rig"]
        fn the_compiler_would_notice_a_wrong_declaration() {
            let change = |claim: &String| claim.replace("uint16_t", "uint32_t").replace("== ", "== 1 + ");
            let claims = headers::claims();
            let wrong: Vec<_> = claims.iter().map(change).filter(|new| !claims.contains(new)).collect();
            let errors = String::from_utf8(compile("wrong", &wrong).stderr).unwrap();
            assert_eq!(errors.lines().filter(|line| line.contains("error: static")).count(), wrong.len());
            assert!(wrong.iter().any(|claim| claim.contains("COIPipelineRunFunction")));
        }

        #[ignore = "needs the COI rig"]
        fn coi_stands_for_every_card() {
            #[offload]
            fn card() -> String {
                env::var("OFFLOAD_MIC_INDEX").unwrap()
            }
            succeed(source(|| {
                let engines = Engine::parse_list("coi").unwrap();
                assert_eq!(format!("{engines:?}"), "[Engine(coi:0), Engine(coi:1), Engine(coi:2)]");
                let cards = engines.iter().map(|engine| Process::new(engine).unwrap().install(card));
                assert!(cards.eq(["0", "1", "2"]));
                refused(Process::new(&engine("coi:3")), &["no card 3", "coi:2"]);
            }).env("OFFLOAD_EMUL_NUM", "3"));
        }

        #[ignore = "needs the COI rig"]
        fn a_machine_with_no_card_says_so() {
            let mut scenario = source(|| refused(Process::new(&engine("coi")), &["no card", "micctrl"]));
            succeed(scenario.env("OFFLOAD_EMUL_NUM", "0"));
        }

        #[ignore = "needs the COI rig"]
        fn info_describes_the_machine_that_the_sink_runs_on() {
            let (card, here) = (engine("coi").info().unwrap(), Engine::local().info().unwrap());
            assert_eq!((card.arch, card.threads, card.memory), (here.arch, here.threads, here.memory));
        }

        #[ignore = "needs the COI rig"]
        fn an_image_that_lacks_the_run_function_is_told_the_line_for_build_rs() {
            let line = include_str!("../build.rs").lines().find(|line| line.contains("link-arg")).unwrap();
            let mut bytes = fs::read(env::current_exe().unwrap()).unwrap();
            // The first is the dynamic symbol's name.
            let name = bytes.windows(12).position(|bytes| bytes == b"offload_run\0").unwrap();
            bytes[name] = b'_';
            let image = folder("no-export").join("image");
            fs::write(&image, bytes).unwrap();
            for image in [&*image, Path::new("/bin/false")] {
                refused(Process::builder(&engine("coi")).image(image).build(), &[line.trim(), "cargo offload"]);
            }
        }

        #[ignore = "needs the COI rig"]
        fn a_missing_device_library_is_named() {
            let mut scenario = source(|| {
                refused(Process::new(&engine("coi")), &["libcoi_device.so.0", "SINK_LD_LIBRARY_PATH"]);
            });
            let (folder, name) = (folder("no-device"), "libcoi_host.so.0");
            fs::copy(headers().join("../..").join(name), folder.join(name)).unwrap();
            succeed(scenario.env("LD_LIBRARY_PATH", folder).env_remove("SINK_LD_LIBRARY_PATH"));
        }

        #[ignore = "needs the COI rig"]
        fn every_size_around_misc_data_and_the_return_area_arrives() {
            #[offload]
            fn turn(text: String, bytes: &mut [u8]) -> String {
                bytes.reverse();
                text
            }
            Process::new(&engine("coi")).unwrap().install(|| {
                for len in (4050..4110).chain(32_650..32_780).chain(65_530..65_540) {
                    let text: String = ('a'..='w').cycle().take(len).collect();
                    assert!(turn(text.clone(), &mut []) == text, "{len}");
                    let mut bytes = text.clone().into_bytes();
                    assert_eq!(turn("x".to_owned(), &mut bytes), "x");
                    assert!(bytes.into_iter().eq(text.bytes().rev()), "{len}");
                }
            });
        }

        #[ignore = "needs the COI rig"]
        fn a_sink_that_dies_while_idle_is_noticed_and_leaves_nothing() {
            alone(|| {
                let buffer = Buffer::from_slice(&[1; 100]).unwrap();
                let cycle = || {
                    let process = Process::new(&engine("coi")).unwrap();
                    let files = process.install(|| emulators_files(&buffer));
                    assert!(files.iter().any(|file| file.starts_with("/dev/shm")), "{files:?}");
                    send_signal(process.id(), libc::SIGTERM);
                    eventually(SOON, "it is reaped", || !Path::new(&format!("/proc/{}", process.id())).exists());
                    // Another process may take the name of a buffer's file at once.
                    assert!(!files.iter().any(|file| file.starts_with("/tmp") && file.exists()));
                    let error = pid_call().on(&process).run().unwrap_err();
                    assert_eq!(error.exit_status().unwrap().signal(), Some(libc::SIGTERM));
                };
                cycle();
                thread::sleep(Duration::from_secs(1));
                let before = Census::take();
                (0..3).for_each(|_| cycle());
                before.must_return(SOON);
            });
        }

        #[ignore = "needs the COI rig"]
        fn running_out_of_descriptors_fails_one_call() {
            alone(|| {
                let process = Process::new(&engine("coi")).unwrap();
                let call = |buffer: &Buffer<u8>| emulators_files_call(buffer).on(&process).run();
                offload_tests::limit_descriptors(64);
                let buffers: Vec<_> = (0..64).map(|_| Buffer::zeroed(1).unwrap()).collect();
                let error = buffers.iter().find_map(|buffer| call(buffer).err()).unwrap();
                assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("ulimit -n"), "{error}");
                drop(buffers);
                eventually(SOON, "there is room again", || call(&Buffer::zeroed(1).unwrap()).is_ok());
            });
        }

        #[ignore = "needs the COI rig"]
        fn a_source_may_exit_with_calls_in_flight() {
            let (out, err) = succeed(source(|| {
                for _ in 0..4 {
                    thread::spawn(|| loop { pid(); });
                }
                println!("sink {}", pid());
                thread::sleep(Duration::from_millis(50));
            }).env("OFFLOAD_ENGINES", "coi"));
            assert_eq!(err, "");
            assert!(is_gone(out.split_once("sink ").unwrap().1.trim().parse().unwrap()));
        }
    }
}

mod on_the_coi_model {
    use super::*;

    fn interrupt_handler() -> libc::sighandler_t {
        // SAFETY: all zeros is a valid action, which is only written to.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    }

    tests! {
        #[ignore = "needs the COI model rig"]
        fn an_interrupt_while_a_sink_starts_ends_the_source() {
            let mut scenario = source(|| {
                on_signal(libc::SIGINT, None);
                // Linux gives Ctrl-C to the main thread, which is usually the one that starts a sink.
                let starter = thread::spawn(pid);
                eventually(SOON, "COI handles SIGINT", || interrupt_handler() != libc::SIG_DFL);
                // SAFETY: the thread has not been joined.
                unsafe { libc::pthread_kill(starter.as_pthread_t(), libc::SIGINT) };
                thread::sleep(SOON);
                std::process::abort();
            });
            scenario.env("OFFLOAD_ENGINES", "coi").env("COI_MODEL_SLOW_START", "1000");
            assert_eq!(scenario.output().unwrap().status.code(), Some(libc::SIGINT));
        }

        #[ignore = "needs the COI model rig"]
        fn the_sources_own_interrupt_handler_stays() {
            static HANDLED: AtomicBool = AtomicBool::new(false);
            extern "C" fn note(_: i32) {
                HANDLED.store(true, SeqCst);
            }
            alone(|| {
                on_signal(libc::SIGINT, Some(note));
                let process = Process::new(&engine("coi")).unwrap();
                send_signal(std::process::id(), libc::SIGINT);
                eventually(SOON, "our handler runs", || HANDLED.load(SeqCst));
                assert_eq!(process.install(pid), process.id());
            });
        }

        #[ignore = "needs the COI model rig"]
        fn a_call_that_coi_drops_after_a_failed_transfer_fails() {
            #[offload]
            fn touch(_: &Buffer<u8>) {}
            succeed(source(|| {
                let (process, buffer) = (Process::new(&engine("coi")).unwrap(), Buffer::zeroed(12288).unwrap());
                let call = touch_call(&buffer).on(&process).spawn();
                let error = call.wait().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ProcessDied);
                assert!(error.to_string().contains("COI_OUT_OF_MEMORY"), "{error}");
            }).env("COI_MODEL_BAD_BUFFER", "12288"));
        }

        #[ignore = "needs the COI model rig"]
        fn a_knights_corner_card_is_refused_with_what_its_owner_can_do() {
            succeed(source(|| {
                refused(Process::new(&engine("coi")), &["Knights Corner", "OFFLOAD_IMAGE"]);
                let ours = Process::builder(&engine("coi")).image(env::current_exe().unwrap());
                refused(ours.build(), &["x86_64", "k1om"]);
            }).env("COI_MODEL_KNC", "1"));
        }
    }
}
