//! Closures as parameters.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;
use std::{io, thread};

use offload::{Buffer, ErrorKind, Place, Pool, is_sink, offload};
use offload_tests::tests;
use pollster::block_on;

use super::*;
use crate::support::*;

type Kept = Box<dyn Fn(u64) -> u64 + Send>;

static KEPT: Mutex<Option<Kept>> = Mutex::new(None);

#[offload]
fn ask(question: impl FnOnce() -> String) -> String {
    question()
}

/// What the attempt to make a call gave.
fn outcome<T>(result: offload::Result<T>) -> String {
    result.map_or_else(|error| format!("{error:?}"), |_| "it worked".into())
}

#[track_caller]
fn is_refused(outcome: &str, words: &str) {
    assert!(outcome.starts_with("Misuse") && outcome.contains(words), "{outcome}");
}

tests! {
    fn a_callback_runs_on_the_calling_thread_and_may_borrow() {
        let (seen, caller) = (Rc::new(RefCell::new(Vec::new())), thread::current().id());
        each(300, |step| {
            assert!(!is_sink() && thread::current().id() == caller);
            seen.borrow_mut().push(step);
        });
        assert_eq!(*seen.borrow(), Vec::from_iter(0..300));
        each(0, |_| unreachable!());
        let word = String::from("moved");
        assert_eq!(ask(move || word), "moved");
    }

    fn its_arguments_and_result_travel_as_those_of_a_function() {
        #[offload]
        fn solve(len: usize, step: impl Fn(&str, &[f32], &mut [f32], &mut Vec<String>) -> io::Result<Vec<u64>>) -> String {
            let (input, mut output, mut log) = (vec![1.5; len], vec![0.0; len], vec!["a".to_owned()]);
            assert_eq!(step("twice", &input, &mut output, &mut log).unwrap(), vec![7; len]);
            assert!(output == vec![3.0; len] && log == ["a", "twice"]);
            format!("{:?}", step("fail", &[], &mut [], &mut log).unwrap_err().kind())
        }
        for len in [0, 3, 100_000] {
            let kind = solve(len, |name, input, output, log| {
                log.push(name.to_owned());
                output.iter_mut().zip(input).for_each(|(output, input)| *output = 2.0 * input);
                if name == "fail" { Err(io::ErrorKind::NotFound.into()) } else { Ok(vec![7; len]) }
            });
            assert_eq!(kind, "NotFound");
        }
    }

    fn a_sibling_runs_it_on_a_helper_and_drops_it_before_the_result() {
        let ((sender, seen), caller) = (mpsc::channel(), thread::current().id());
        let call = each_call(3, move |step| sender.send((step, thread::current().id() == caller)).unwrap());
        call.spawn().wait().unwrap();
        assert_eq!(Vec::from_iter(seen.try_iter()), [(0, false), (1, false), (2, false)]);
        assert_eq!(seen.try_recv(), Err(mpsc::TryRecvError::Disconnected));

        let (pool, total) = (Pool::new(&[engine()], 1).unwrap(), Arc::new(AtomicU64::new(0)));
        let add = |total: Arc<AtomicU64>| each_call(4, move |step| _ = total.fetch_add(step, SeqCst));
        let calls = Vec::from_iter((0..20).map(|_| add(total.clone()).on(&pool).spawn()));
        calls.into_iter().for_each(|call| call.wait().unwrap());
        assert_eq!((total.load(SeqCst), Arc::strong_count(&total)), (120, 1));
    }

    fn a_panic_in_it_ends_the_call_and_resumes_in_the_caller() {
        #[offload]
        fn stubborn(count: &mut u32, visit: impl Fn()) {
            *count += 1;
            assert!((0..3).all(|_| catch_unwind(AssertUnwindSafe(&visit)).is_err()));
        }
        let (sink, mut steps) = (pid(), 0);
        let payload = catch_unwind(AssertUnwindSafe(|| each(u64::MAX, |step| {
            steps += 1;
            if step == 2 {
                panic_any(17_u8);
            }
        })));
        assert_eq!((payload.unwrap_err().downcast_ref(), steps), (Some(&17_u8), 3));
        let mut count = 0;
        assert_eq!(panic_of(|| stubborn(&mut count, || panic!("no"))), "no");
        fails(stubborn_call(&mut count, || panic!("never")).run(), ErrorKind::Panicked, &["stubborn", "never"]);
        assert_eq!((count, pid()), (0, sink));
    }

    fn a_death_or_a_time_limit_ends_the_call_whatever_its_callback_does() {
        #[offload]
        fn crash_after(visit: impl Fn()) -> offload::Result<()> {
            visit();
            offload_tests::die_of(libc::SIGSEGV)
        }
        fails(process().install(|| crash_after(|| ())), ErrorKind::ProcessDied, &["crash_after"]);
        let doomed = process();
        fails(doomed.install(|| crash_after(|| doomed.kill())), ErrorKind::ProcessDied, &[]);
        fails(doomed.install(|| crash_after(|| unreachable!())), ErrorKind::ProcessDied, &[]);

        let (release, released) = mpsc::channel::<()>();
        let stuck = each_call(1, move |_| _ = released.recv()).kill_after(Duration::from_millis(200));
        fails(stuck.on(&process()).run(), ErrorKind::TimedOut, &["each"]);
        drop(release);
    }

    fn any_thread_of_the_sink_may_call_it() {
        #[offload]
        fn from_threads(square: impl Fn(u64) -> u64 + Sync) -> u64 {
            let square = &square;
            thread::scope(|scope| {
                let threads = [0, 1, 2].map(|from| scope.spawn(move || (from..90).step_by(3).map(square).sum::<u64>()));
                threads.into_iter().map(|thread| thread.join().unwrap()).sum()
            })
        }
        let (caller, expected) = (thread::current().id(), (0..90).map(|n| n * n).sum::<u64>());
        let square = |n| (thread::current().id() == caller).then_some(n * n).unwrap();
        assert_eq!(from_threads(square), expected);
        assert_eq!(panic_of(|| from_threads(|_| panic!("from here"))), "from here");
    }

    fn one_that_the_sink_keeps_fails_once_its_call_has_ended() {
        #[offload]
        fn keep(callback: impl Fn(u64) -> u64 + Send + 'static) -> u64 {
            KEPT.lock().unwrap().insert(Box::new(callback))(1)
        }
        #[offload]
        fn use_kept() -> u64 {
            let kept = KEPT.lock().unwrap().take();
            kept.unwrap()(2)
        }
        process().install(|| {
            assert_eq!(keep(|n| n + 1), 2);
            fails(use_kept_call().run(), ErrorKind::Misuse, &["use_kept", "after the call"]);
            assert_eq!(keep_call(|n| n + 2).run().unwrap(), 3);
            fails(use_kept_call().run(), ErrorKind::Misuse, &["after the call"]);
        });
    }

    fn calls_work_inside_it_at_any_depth() {
        fn nest(depth: u64) -> String {
            if depth == 0 { pid().to_string() } else { ask(|| format!("{}{}", add(depth, 0), nest(depth - 1))) }
        }
        let home = whereabouts();
        assert_eq!(nest(4), format!("4321{}", home.0));
        assert_eq!(whereabouts(), home);
        assert_eq!(ask(|| sum(numbers(10)).to_string()), "45");
        assert_eq!(ask_call(|| nest(1)).run().unwrap(), format!("1{}", home.0));
    }

    fn several_threads_have_callbacks_and_reverse_calls_at_once() {
        #[offload(source)]
        fn negate(n: i64) -> i64 {
            -n
        }
        #[offload]
        fn both(callback: impl Fn(i64) -> i64) -> i64 {
            (0..200).map(|n| callback(negate(n))).sum()
        }
        let threads = [1, 2, 3].map(|by| thread::spawn(move || both(|n| n * by)));
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [-19_900, -39_800, -59_700]);
    }

    fn a_call_that_could_only_wait_for_the_enclosing_one_is_refused() {
        let (table, mut outcomes) = (Table::new(1), Vec::new());
        table.visit(|_| {
            outcomes.push(outcome(table.get_call(0).run()));
            outcomes.push(outcome(table.get_call(0).spawn().wait()));
        });
        let [pipeline] = pipelines(&process());
        outcomes.push(pipeline.install(|| ask(|| outcome(add_call(1, 1).run()))));
        outcomes.iter().for_each(|outcome| is_refused(outcome, "pipeline"));
        assert_eq!(table.get(0), 0);

        let (send, receive) = mpsc::channel::<offload::Event>();
        let waits = ask_call(move || {
            let event = receive.recv().unwrap();
            outcome(event.wait()) + "\n" + &outcome(add_call(1, 1).after(&event).run())
        });
        let waits = waits.spawn();
        send.send(waits.event()).unwrap();
        waits.wait().unwrap().lines().for_each(|outcome| is_refused(outcome, "behind the call"));
    }

    fn so_is_one_that_needs_its_buffer() {
        #[offload]
        fn fill_and_ask(buffer: &mut Buffer<u8>, question: impl FnOnce() -> String) -> String {
            buffer.map_mut().fill(1);
            question()
        }
        #[offload]
        fn first(buffer: &Buffer<u8>) -> u8 {
            buffer.map()[0]
        }
        let buffer = Arc::new(Mutex::new(Buffer::<u8>::zeroed(4).unwrap()));
        let (mut held, shared) = (buffer.lock().unwrap(), buffer.clone());
        let call = fill_and_ask_call(&mut held, move || {
            let buffer = shared.lock().unwrap();
            outcome(buffer.try_map(..)) + "\n" + &outcome(first_call(&buffer).run())
        });
        let call = call.enqueue();
        drop(held);
        call.wait().unwrap().lines().for_each(|outcome| is_refused(outcome, "in use by the call"));
        assert_eq!(first(&buffer.lock().unwrap()), 1);
    }

    fn a_guard_may_call_it_while_its_panic_unwinds_the_function() {
        #[offload]
        fn guarded(tell: impl Fn(bool)) {
            Guard(tell).tick();
        }
        process().install(|| {
            let sink = pid();
            assert_eq!(panic_of(|| guarded(|has_ended| assert!(has_ended, "too soon"))), "too soon");
            assert_eq!(pid(), sink);
        });
    }

    fn futures_that_are_not_polled_hold_up_no_other_async_fn() {
        #[offload]
        async fn ask_later(question: impl Fn() -> u64) -> u64 {
            question() + 1
        }
        #[offload]
        async fn one() -> u64 {
            1
        }
        assert_eq!(block_on(one()), 1);
        let mut idle = Vec::from_iter((0..12).map(|n| (n, Box::pin(ask_later(move || n)))));
        idle.retain_mut(|(_, future)| future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!((block_on(one()), block_on(ask_later(|| 6))), (1, 7));
        idle.into_iter().for_each(|(n, future)| assert_eq!(block_on(future), n + 1));
    }
}
