//! A confined sink that keeps to no rule of the channel.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;
use std::{iter, thread};

use offload::{Buffer, Engine, ErrorKind, Place, Process, Shared, offload};
use offload_sink::channel::{self, Body, Letter, Request, ReturnAddress};
use offload_sink::wire::message::Part;
use offload_tests::{Census, all_threads_are, alone, eventually, proc_field, send_signal, tests};

use crate::support::{add, add_call, builder, confined, fails, links};

const A_WHILE: Duration = Duration::from_millis(500);

/// More than the ids that a source which has just started has given out.
const MAILBOXES: u64 = 8;

fn peak_memory() -> u64 {
    proc_field("/proc/self/status", "VmHWM") << 10
}

/// Sends one message after another, and reads no answer.
fn flood(head: impl Fn(u64) -> Request, parts: &[Part<'_>]) -> ! {
    let from = ReturnAddress { lane: 0, index: 0 }.encode();
    for id in 0.. {
        let _ = channel::tell(id, head(id), &Body { parts, ..Body::misc(&from) });
    }
    unreachable!("it is killed first")
}

/// Runs `attack` in a new sandbox, until that has had a while.
fn suffer(engine: &Engine, attack: impl FnOnce() + Send) {
    let process = builder(engine).memory_limit(64 << 20).build().unwrap();
    let before = Census::take();
    let watch = |process: &Process| {
        thread::sleep(A_WHILE);
        let after = Census::take();
        process.kill();
        after
    };
    let after = thread::scope(|scope| {
        scope.spawn(|| process.install(attack));
        watch(&process)
    });
    assert!(after.threads <= before.threads + 64 + 8, "{} threads on {engine}", after.threads);
    assert!(
        after.descriptors <= before.descriptors + 2 * 256 + 8,
        "{} files on {engine}",
        after.descriptors
    );
    assert!(peak_memory() < 200 << 20, "{} bytes on {engine}", peak_memory());
}

tests! {
    fn requests_whose_answers_it_never_reads_take_only_so_much() {
        #[offload]
        fn ask_for_ever(bytes: usize, _: impl Fn()) -> io::Result<()> {
            let heads = |id| match id % 3 {
                0 => Request::Call(0),
                1 => Request::Signal(0),
                _ => Request::Mail(id / 3 % MAILBOXES, Letter::Ask),
            };
            flood(heads, &[Part::Borrowed(&vec![1; bytes])])
        }
        alone(|| {
            for (engine, bytes) in links().iter().zip([1, 4 << 20]) {
                suffer(engine, || drop(ask_for_ever(bytes, || thread::sleep(A_WHILE)).unwrap_err()));
            }
        });
    }

    fn items_that_nobody_asked_for_take_only_so_much() {
        #[offload]
        fn push_items(has_returned: bool, _: impl Fn()) -> io::Result<impl Iterator<Item = io::Result<()>>> {
            let push = || flood(|id| Request::Mail(id % MAILBOXES, Letter::Item), &[Part::Borrowed(&vec![1; 1 << 20])]);
            if !has_returned {
                push()?;
            }
            Ok(iter::once_with(push))
        }
        alone(|| {
            for has_returned in [false, true] {
                suffer(&Engine::local(), || {
                    let _unread = push_items_call(has_returned, || ()).run();
                    thread::sleep(2 * A_WHILE);
                });
            }
        });
    }

    fn files_that_nobody_asked_for_take_only_so_much() {
        #[offload]
        fn push_files(_: impl Fn()) -> io::Result<()> {
            let files = iter::repeat_with(|| Part::Descriptor(File::open("/dev/null").unwrap().into()));
            flood(|id| Request::Mail(id % MAILBOXES, Letter::Ask), &Vec::from_iter(files.take(200)))
        }
        alone(|| suffer(&Engine::local(), || drop(push_files(|| thread::sleep(2 * A_WHILE)).unwrap_err())));
    }

    fn a_time_limit_ends_one_that_stops_in_the_middle_of_a_message() {
        #[offload]
        fn stop_halfway(_: impl Fn()) {
            // SAFETY: the mapping is new. Reading its last page stops the thread in its handler.
            let bytes = unsafe {
                extern "C" fn hang(_: libc::c_int) {
                    loop {
                        thread::sleep(A_WHILE);
                    }
                }
                libc::signal(libc::SIGSEGV, hang as *const () as _);
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let start = libc::mmap(std::ptr::null_mut(), 2 << 20, libc::PROT_READ, flags, -1, 0);
                libc::mprotect(start.add(1 << 20), 1 << 20, libc::PROT_NONE);
                std::slice::from_raw_parts(start.cast::<u8>(), 2 << 20)
            };
            flood(|_| Request::Call(0), &[Part::Borrowed(bytes)])
        }
        let call = stop_halfway_call(|| ()).on(&confined(&Engine::local())).kill_after(A_WHILE);
        fails(call.run(), ErrorKind::TimedOut, "stop_halfway");
    }

    fn it_can_run_no_function_of_a_sink_in_the_source() {
        /// The functions that the source has run, or has begun to decode the arguments of.
        #[offload]
        fn try_all() -> Vec<String> {
            let is_refused = |index| {
                let id = channel::ask(Request::Call(index), &Body::misc(&[0xff; 3])).unwrap();
                String::from_utf8_lossy(&channel::receive(&[id], &mut []).unwrap().misc).contains("not marked")
            };
            let all = (0..).zip(offload_sink::registry::functions());
            all.filter(|&(index, _)| !is_refused(index)).map(|(_, it)| format!("{:?}", it.side)).collect()
        }
        for process in links().each_ref().map(confined) {
            let sides = process.install(try_all);
            assert!(!sides.is_empty() && sides.iter().all(|side| side == "Source"), "{sides:?}");
            assert_eq!(process.install(|| add(1, 1)), 2);
        }
    }

    fn a_descriptor_that_it_is_handed_is_a_grant() {
        #[offload]
        fn echo(mut from: io::PipeReader) -> io::Result<io::PipeReader> {
            let (mut bytes, (reader, mut writer)) = (Vec::new(), io::pipe()?);
            from.read_to_end(&mut bytes)?;
            writer.write_all(&bytes).map(|()| reader)
        }
        let (reader, mut writer) = io::pipe().unwrap();
        let call = echo_call(reader).on(&confined(&Engine::local())).spawn();
        writer.write_all(b"hello").unwrap();
        drop(writer);
        call.event().wait().unwrap();
        assert_eq!(io::read_to_string(call.wait().unwrap().unwrap()).unwrap(), "hello");
    }

    fn a_time_limit_ends_one_that_takes_no_arguments() {
        #[offload]
        fn take(_: &[u8], _: Option<&Shared<u8>>, _: Option<&Buffer<u8>>) {}
        let ([local, stream], bytes) = (links(), vec![1; 1 << 17]);
        let (shared, buffer) = (Shared::new(1).unwrap(), Buffer::from_slice(&[1]).unwrap());
        let calls = [(&local, take_call(&[], Some(&shared), None)), (&stream, take_call(&bytes, None, None)), (&stream, take_call(&[], None, Some(&buffer)))];
        let calls = calls.map(|(engine, call)| {
            let process = confined(engine);
            send_signal(process.id(), libc::SIGSTOP);
            eventually(Duration::from_secs(30), "it stops", || all_threads_are('T', process.id()));
            call.on(&process).kill_after(A_WHILE).spawn()
        });
        calls.into_iter().for_each(|call| fails(call.wait(), ErrorKind::TimedOut, "take"));
    }

    fn one_that_does_not_give_a_shared_result_is_killed() {
        let process = confined(&Engine::local());
        let sum = add_call(1, 2).on(&process).share();
        Shared::event(&sum).wait().unwrap();
        send_signal(process.id(), libc::SIGSTOP);
        eventually(Duration::from_secs(30), "it stops", || all_threads_are('T', process.id()));
        fails(Shared::try_get(&sum), ErrorKind::Cancelled, "had not given a `Shared`");
    }

    fn one_that_reads_no_answer_cannot_keep_the_caller() {
        #[offload]
        fn ask_and_leave(_: impl Fn() -> Vec<u8>) -> io::Result<()> {
            let from = ReturnAddress { lane: 0, index: 0 }.encode();
            (0..MAILBOXES).try_for_each(|id| channel::tell(id, Request::Mail(id, Letter::Ask), &Body::misc(&from)))?;
            thread::sleep(A_WHILE);
            Ok(())
        }
        alone(|| {
            let (process, was_asked) = (confined(&Engine::local()), std::cell::Cell::new(false));
            let _ = process.install(|| ask_and_leave(|| vec![was_asked.replace(true).into(); 1 << 20]));
            assert!(was_asked.get());
            fails(add_call(1, 1).on(&process).run(), ErrorKind::ProcessDied, "over one message");
        });
    }

    fn the_text_of_its_failure_is_short_and_has_no_control_codes() {
        #[offload]
        fn shout() -> impl Iterator<Item = ()> {
            iter::once_with(shout_at_once)
        }
        #[offload]
        fn shout_at_once() {
            std::panic::resume_unwind(Box::new("\x1b[2J\r".repeat(1 << 20)));
        }
        for process in links().each_ref().map(confined) {
            let in_an_item = shout_call().on(&process).run().unwrap().next().unwrap();
            for text in [shout_at_once_call().on(&process).run(), in_an_item].map(|it| it.unwrap_err().to_string()) {
                assert!(text.len() < 1 << 20 && text.contains("[2J") && !text.contains(['\x1b', '\r']));
            }
        }
    }
}
