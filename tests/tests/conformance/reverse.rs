//! Calls from a sink to the source.

use std::sync::{Mutex, OnceLock};
use std::thread;

use offload::{Buffer, ErrorKind, Pipeline, Place, Pool, UserEvent, is_sink, offload};
use offload_tests::tests;

use crate::support::*;

#[offload(source)]
fn scale_in_source(
    by: u32,
    input: &[u32],
    output: &mut [u32],
    note: &mut String,
) -> (bool, Vec<u32>) {
    output.iter_mut().zip(input).for_each(|(output, input)| *output = input * by);
    note.push_str(&std::process::id().to_string());
    (is_sink(), input.to_vec())
}

fn scale(by: u32, len: u32) -> String {
    let input: Vec<u32> = (0..len).collect();
    let (mut output, mut note) = (vec![0; input.len()], String::new());
    let (in_sink, echoed) = scale_in_source(by, &input, &mut output, &mut note);
    assert!(!in_sink && echoed == input);
    assert!(output.iter().zip(&input).all(|(output, input)| *output == input * by));
    note
}

tests! {
    fn any_thread_of_a_sink_calls_the_source() {
        #[offload]
        fn from_threads() -> Vec<String> {
            let threads = [0, 3, 100_000].map(|len| thread::spawn(move || scale(7, len)));
            threads.map(|thread| thread.join().unwrap()).into_iter().chain([scale(2, 5000)]).collect()
        }
        assert_eq!(from_threads(), vec![std::process::id().to_string(); 4]);
        assert_eq!(scale(3, 10), std::process::id().to_string());
    }

    fn a_panic_in_the_source_resumes_in_the_sink() {
        #[offload(source)]
        fn refuse() {
            panic!("not today");
        }
        #[offload]
        fn ask() {
            refuse();
        }
        fails(ask_call().run(), ErrorKind::Panicked, &["ask", "not today"]);
        assert_eq!(add(1, 1), 2);
    }

    fn offloading_or_waiting_inside_a_reverse_call_is_refused() {
        static PLACES: OnceLock<(Pipeline, Pool)> = OnceLock::new();
        static BUSY: Mutex<Option<Buffer<u8>>> = Mutex::new(None);
        #[offload(source)]
        fn try_everything() -> Vec<bool> {
            let ((pipeline, pool), never) = (PLACES.get().unwrap(), UserEvent::new());
            let attempts = [
                add_call(1, 1).on(pipeline).run().map(drop),
                add_call(1, 1).on(pool).spawn().wait().map(drop),
                add_call(1, 1).run().map(drop),
                never.event().wait(),
                BUSY.lock().unwrap().as_ref().unwrap().try_map(..).map(drop),
            ];
            attempts.map(|attempt| attempt.is_err_and(|error| error.kind() == ErrorKind::Misuse)).into()
        }
        #[offload]
        fn call_back(_: &mut Buffer<u8>) -> Vec<bool> {
            try_everything()
        }
        let places = || (Pipeline::new(&process()).unwrap(), Pool::new(&[engine()], 1).unwrap());
        let (pipeline, pool) = PLACES.get_or_init(places);
        for on_pool in [false, true] {
            let mut busy = BUSY.lock().unwrap();
            let call = call_back_call(busy.insert(Buffer::zeroed(1).unwrap()));
            let call = if on_pool { call.on(pool) } else { call.on(pipeline) }.enqueue();
            drop(busy);
            assert_eq!(call.wait().unwrap(), [true; 5]);
        }
    }

    fn a_reverse_call_takes_no_handles() {
        #[offload(source)]
        fn take(buffer: &Buffer<u8>) -> offload::Result<usize> {
            Ok(buffer.len())
        }
        #[offload]
        fn pass_on(buffer: &Buffer<u8>) -> String {
            take(buffer).unwrap_err().to_string()
        }
        assert!(pass_on(&Buffer::zeroed(1).unwrap()).contains("plain values"));
    }

    fn a_sink_cannot_have_the_source_run_what_is_not_marked_for_it() {
        use offload::__private::*;
        const fn origin(path: &'static str, version: &'static str) -> Origin {
            Origin { path, version, line: 0, column: 0, signature: 0 }
        }
        static RAN: OnceLock<()> = OnceLock::new();
        submit!(Function::new(origin("for_sinks", ""), 0, Side::Sink, |_, _| {
            RAN.get_or_init(|| ());
            Ok(())
        }));
        /// Asks as a stub would, but for any function.
        #[offload]
        fn ask_for_others() -> Vec<String> {
            let ask = |origin| {
                let call = Builder::new(Lookup::new(origin, 0).id());
                let call = call.finish(return_value(probe::<()>().offload_result()), ());
                format!("{:?}", run_in_source(call).unwrap_err())
            };
            [origin("for_sinks", ""), origin("Process::load_library", "builtin")].map(ask).into()
        }
        for error in ask_for_others() {
            assert!(error.starts_with("Misuse") && error.contains("not marked"), "{error}");
        }
        assert!(RAN.get().is_none());
    }

    fn a_sink_may_die_during_a_reverse_call() {
        let (process, gate) = (process(), Gate::new());
        let call = wait_at_call(gate).on(&process).spawn();
        gate.expect(1);
        process.kill();
        fails(call.wait(), ErrorKind::ProcessDied, &["wait_at"]);
        gate.open();
        assert_eq!(self::process().install(|| add(1, 1)), 2);
    }
}
