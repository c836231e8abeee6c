//! Memory follows what is live, and a shortage fails only the calls that meet it.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use offload::{CallHandle, ErrorKind, Pipeline, Place, Process, UserEvent, offload};
use offload_tests::{
    alone, eventually, leave_room, lift_limit, on_local, private_memory, shared_memory, tests,
};
use rustix::process::Resource;

use crate::support::{SOON, add, add_call, engine, fails, pid, process};

const MIB: usize = 1 << 20;

/// More than a thread's heap has spare.
const LARGE: usize = 72 * MIB;

#[offload]
fn bytes(len: usize, value: u8) -> Vec<u8> {
    vec![value; len]
}

#[offload]
fn text(len: usize) -> String {
    "x".repeat(len)
}

#[offload]
fn length(bytes: &[u8]) -> usize {
    bytes.len()
}

#[offload]
fn text_length(text: &str) -> usize {
    text.len()
}

#[offload]
fn total_length(texts: &[String]) -> usize {
    texts.iter().map(String::len).sum()
}

#[offload]
fn lengths(lists: &[&[u8]]) -> usize {
    lists.iter().map(|bytes| bytes.len()).sum()
}

#[offload]
fn echo(bytes: &[u8]) -> Vec<u8> {
    bytes.to_vec()
}

#[offload]
fn memory_of_sink() -> u64 {
    private_memory()
}

/// Leaves the sink too little for a thread's stack. Returns false under qemu, which ignores that.
fn starve() -> bool {
    starve_after(|| ())
}

/// The limit follows what is in use, so the threads that carry a callback must have their stacks first.
#[offload]
fn starve_after(callback: impl FnOnce()) -> bool {
    callback();
    leave_room(Resource::Data, 3 << 20);
    let holds = Vec::<u8>::new().try_reserve(LARGE).is_err();
    if !holds {
        lift_limit(Resource::Data);
    }
    holds
}

#[offload]
fn relieve() {
    lift_limit(Resource::Data);
}

/// What the source and the default sink hold, in MiB.
fn memory() -> usize {
    (private_memory() + shared_memory() + memory_of_sink()) as usize / MIB
}

/// Runs `work` in a source with 32 MiB to spare under each limit, whose sink must outlive that.
fn short_of_memory(work: impl Fn()) {
    alone(|| {
        let sink = pid();
        for resource in [Resource::As, Resource::Data] {
            // This starts the threads that the source needs.
            echo_call(&[1; 100_000]).spawn().event().wait().unwrap();
            leave_room(resource, 32 << 20);
            work();
            assert!(echo(&[7; 100_000]) == [7; 100_000]);
            lift_limit(resource);
            assert_eq!(pid(), sink);
        }
    });
}

/// A link that needs no copy may succeed.
#[track_caller]
fn fits_or_is_refused(result: offload::Result<usize>, expected: usize) {
    match result {
        Ok(len) => assert_eq!(len, expected),
        refusal => drop(fails(refusal, ErrorKind::Limit, &[])),
    }
}

tests! {
    fn a_large_array_in_a_result_needs_no_more_memory_on_the_first_call() {
        #[offload]
        fn image(len: usize) -> (u32, Vec<u8>) {
            (1, vec![7; len])
        }
        let process = process();
        process.install(|| add(1, 2));
        // For the array and one copy.
        #[offload]
        fn leave_room_for(bytes: u64) {
            leave_room(Resource::Data, bytes);
        }
        leave_room_for_call(110 * MIB as u64).on(&process).run().unwrap();
        assert!(image_call(46 * MIB).on(&process).run().unwrap().1 == vec![7; 46 * MIB]);
    }

    fn a_result_that_the_source_has_no_room_for_fails_only_its_call() {
        short_of_memory(|| {
            fails(bytes_call(LARGE, 0).run().map(drop), ErrorKind::Limit, &[]);
            fails(text_call(LARGE).spawn().wait().map(drop), ErrorKind::Limit, &[]);
        });
    }

    fn a_refused_result_gives_its_memory_back() {
        alone(|| {
            let before = memory();
            leave_room(Resource::As, 32 << 20);
            fails(bytes_call(LARGE, 0).run().map(drop), ErrorKind::Limit, &[]);
            lift_limit(Resource::As);
            eventually(SOON, "memory returns", || memory() < before + 16);
        });
    }

    fn an_argument_that_a_link_cannot_copy_fails_only_its_call() {
        let large = vec![0; LARGE];
        let (text, lists) = (str::from_utf8(&large).unwrap(), [&large[..MIB]; 150]);
        let texts = vec![text[..MIB].to_owned(); LARGE / MIB];
        short_of_memory(|| {
            fits_or_is_refused(length_call(&large).run(), LARGE);
            fits_or_is_refused(lengths_call(&lists).run(), 150 * MIB);
            fits_or_is_refused(text_length_call(text).run(), LARGE);
            fits_or_is_refused(total_length_call(&texts).run(), LARGE);
        });
    }

    fn an_argument_that_cannot_be_copied_to_wait_fails_only_its_call() {
        let large = vec![0; LARGE];
        short_of_memory(|| {
            fits_or_is_refused(length_call(&large).spawn().wait(), LARGE);
            let gate = UserEvent::new();
            let call = length_call(&large).after(&gate.event()).spawn();
            gate.signal();
            fits_or_is_refused(call.wait(), LARGE);
        });
    }

    fn unread_results_hold_only_their_own_memory() {
        const LEN: usize = 256 << 10;
        alone(|| {
            let (before, mut unread) = (memory(), Vec::new());
            let count = if on_local() { 1000 } else { 200 };
            let mut read_most = |(index, call): (usize, CallHandle<'static, Vec<u8>>)| {
                call.event().wait().unwrap();
                match index % 100 {
                    99 => unread.push((index, call)),
                    _ => assert_eq!(call.wait().unwrap()[LEN - 1], index as u8),
                }
            };
            let calls = || (0..count).map(|index| (index, bytes_call(LEN, index as u8).spawn()));
            calls().for_each(&mut read_most);
            assert!(memory() < before + 16, "{before} MiB have become {}", memory());
            // With all in flight at once, the unread ones end up far apart.
            Vec::from_iter(calls()).into_iter().for_each(&mut read_most);
            eventually(SOON, "memory returns", || memory() < before + 16);
            for (index, call) in unread {
                assert!(call.wait().unwrap() == [index as u8; LEN]);
            }
        });
    }

    fn an_unread_result_outlives_its_pipeline_and_its_process() {
        alone(|| {
            let (before, process) = (memory(), process());
            let pipeline = Pipeline::new(&process).unwrap();
            assert_eq!(pipeline.install(|| bytes(32 * MIB, 1)).len(), 32 * MIB);
            let calls = [2, 3].map(|value| bytes_call(MIB, value).on(&pipeline).spawn());
            calls[1].event().wait().unwrap();
            drop(pipeline);
            eventually(SOON, "memory returns", || memory() < before + 16);
            let [first, second] = calls;
            assert!(first.wait().unwrap() == [2; MIB]);
            process.shutdown(SOON).unwrap();
            assert!(second.wait().unwrap() == [3; MIB]);
        });
    }

    fn the_memory_of_one_large_call_returns_while_smaller_ones_go_on() {
        alone(|| {
            let before = memory();
            assert_eq!(echo(&vec![1; 48 * MIB]).len(), 48 * MIB);
            eventually(SOON, "memory returns", || {
                thread::sleep(Duration::from_millis(300));
                assert!(echo(&[2; 100_000]) == [2; 100_000]);
                memory() < before + 16
            });
        });
    }

    fn a_pipeline_is_refused_only_while_memory_is_short() {
        let process = process();
        let build = || Pipeline::builder(&process).stack_size(16 * MIB).build();
        if process.install(starve) {
            fails(build(), ErrorKind::Limit, &["cannot start a thread"]);
            process.install(relieve);
        }
        assert_eq!(build().unwrap().install(|| add(1, 2)), 3);
    }

    fn a_caller_gets_its_thread_once_the_shortage_of_memory_has_passed() {
        let process = process();
        let main = Pipeline::new(&process).unwrap();
        if !main.install(starve) {
            return;
        }
        // Threads that the sink has already may serve the first callers.
        fn call_until_refused(process: &Process, main: &Pipeline, left: usize) {
            let call = || add_call(1, 2).on(process);
            if call().run().is_ok() {
                assert!(left > 0, "no caller is refused");
                let next = || call_until_refused(process, main, left - 1);
                return thread::scope(|scope| drop(scope.spawn(next)));
            }
            for queued in [(); 20].map(|()| call().spawn()) {
                fails(queued.wait(), ErrorKind::Limit, &["cannot start a thread"]);
            }
            main.install(relieve);
            let calls = [1, 2, 3].map(|b| add_call(1, b).on(process).spawn());
            assert_eq!(calls.map(|call| call.wait().unwrap()), [2, 3, 4]);
        }
        call_until_refused(&process, &main, 4);
    }

    fn lone_calls_work_after_many_at_once_have_passed_the_memory_limit() {
        let process = process();
        if !process.install(starve) {
            return;
        }
        let process = Process::builder(&engine()).memory_limit(64 << 20).build().unwrap();
        let call = || add_call(1, 2).on(&process).run();
        let together = Barrier::new(12);
        let refused = thread::scope(|scope| {
            let caller = || {
                let result = call().map(|sum| assert_eq!(sum, 3));
                together.wait();
                // Those that were refused end last, so their pipelines are the first to be lent again.
                thread::sleep(Duration::from_millis(if result.is_ok() { 0 } else { 100 }));
                result.map_err(|error| assert_eq!(error.kind(), ErrorKind::Limit, "{error}"))
            };
            [(); 12].map(|()| scope.spawn(caller)).map(|caller| caller.join().unwrap().is_err())
        });
        assert!(refused.contains(&true) && refused.contains(&false));
        for _ in 0..3 {
            assert_eq!(thread::scope(|scope| scope.spawn(call).join().unwrap()).unwrap(), 3);
        }
    }
}
