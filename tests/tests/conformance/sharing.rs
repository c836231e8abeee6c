//! Results that stay in their sink: `Call::share`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::{fmt, io, process, thread};

use ndarray::Array2;
use offload::{Buffer, ErrorKind, Place, Shared, offload};
use offload_tests::{Census, alone, eventually, on_local, tests};
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::*;

/// A number, and the process that made it.
type Traced = Shared<(u64, u32)>;

/// One more than the sum of its inputs.
#[offload]
fn next(inputs: Vec<Traced>) -> (u64, u32) {
    (1 + inputs.iter().map(|input| input.0).sum::<u64>(), process::id())
}

#[offload]
fn counted(runs: Runs, number: u64, inputs: Vec<Traced>) -> (u64, u32) {
    runs.note(number);
    next(inputs)
}

#[offload]
fn read(value: &Traced) -> u64 {
    value.0
}

#[offload]
fn filled(len: usize, value: f64) -> Vec<f64> {
    vec![value; len]
}

#[offload]
fn sum_and_pid(parts: Vec<Shared<Vec<f64>>>) -> (f64, u32) {
    (parts.iter().flat_map(|part| part.iter()).sum(), process::id())
}

#[offload]
fn echo<T: Serialize + for<'de> Deserialize<'de>>(value: T) -> T {
    value
}

fn lose_a_process(place: &impl Place) {
    fails(crash_call().on(place).run(), ErrorKind::ProcessDied, &[]);
}

/// Queues a chain, of which only the last handle is left.
fn chain(first: Traced, len: u64, step: impl Fn(u64, Traced) -> Traced) -> Traced {
    (0..len).fold(first, |last, number| step(number, last))
}

fn zero() -> Traced {
    Shared::new((0, 0)).unwrap()
}

tests! {
    fn a_graph_is_queued_without_waiting() {
        #[offload]
        fn held(gate: Gate) -> (u64, u32) {
            (10, wait_at(gate))
        }
        let (pool, gate) = (pool(2), Gate::new());
        let parts = [(); 2].map(|()| held_call(gate).on(&pool).share());
        let sum = next_call(parts.to_vec()).on(&pool).share();
        gate.expect(2);
        assert!(!Shared::event(&sum).wait_timeout(A_WHILE).unwrap());
        gate.open();
        assert_eq!((sum.0, parts[0].0, read_call(&sum).on(&process()).run().unwrap()), (21, 10, 21));
        assert_ne!(parts[0].1, parts[1].1);
        assert!([sum, zero()].iter().all(|it| Shared::event(it).wait_timeout(A_WHILE).unwrap()));
    }

    fn every_kind_of_result_arrives_equal() {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[repr(C)]
        struct Point([u32; 2]);
        // SAFETY: any two numbers are a point, and it has no padding.
        unsafe impl bytemuck::Zeroable for Point {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for Point {}
        #[offload]
        fn points() -> Vec<Point> {
            vec![Point([1, 1 << 31]); 9000]
        }
        #[offload]
        fn grid() -> Array2<i16> {
            Array2::from_shape_fn((70, 300), |(row, column)| (row * 300 + column) as i16)
        }
        #[offload]
        async fn text() -> io::Result<String> {
            Ok("é".repeat(40_000))
        }
        #[offload]
        fn nothing() {}
        #[offload]
        fn same(points: &Shared<Vec<Point>>, grid: Shared<Array2<i16>>, text: &Shared<String>) -> bool {
            points[8999] == Point([1, 1 << 31]) && grid[[69, 299]] == 20_999 && text.len() == 80_000
        }
        let (here, there) = (process(), process());
        here.install(|| {
            let (points, grid, text) = (points_call().share(), grid_call().share(), text_call().share_ok());
            assert!(same(&points, grid.clone(), &text) && there.install(|| same(&points, grid.clone(), &text)));
            assert_eq!((points.len(), grid[[1, 2]], text.chars().count()), (9000, 302, 40_000));
            assert_eq!((*add_call(u64::MAX - 1, 1).share(), *nothing_call().share()), (u64::MAX, ()));
            assert!(filled_call(0, 1.0).share().is_empty());
            assert_eq!(*echo_call(Err::<u8, _>(Some('x'))).share(), Err(Some('x')));
            assert_eq!(serde_json::to_string(&filled_call(2, 0.5).share()).unwrap(), "[0.5,0.5]");
        });
    }

    fn a_failure_cancels_those_that_take_the_value() {
        #[offload]
        fn parse(text: &str) -> anyhow::Result<(u64, u32)> {
            Ok((anyhow::Context::context(text.parse(), "no number")?, 0))
        }
        #[offload]
        fn doomed() -> (u64, u32) {
            std::panic::resume_unwind(Box::new("as planned"))
        }
        process().install(|| {
            let (bad, panicked) = (parse_call("x").share_ok(), doomed_call().share());
            let later = next_call(vec![next_call(vec![bad.clone()]).share()]).share();
            fails(Shared::try_get(&bad), ErrorKind::Returned, &["parse", "no number: invalid digit"]);
            fails(Shared::event(&bad).wait(), ErrorKind::Returned, &[]);
            fails(Shared::try_get(&later), ErrorKind::Cancelled, &["no number"]);
            fails(read_call(&bad).run(), ErrorKind::Cancelled, &["no number"]);
            fails(Shared::try_get(&panicked), ErrorKind::Panicked, &["as planned"]);
            let message = catch_unwind(|| panicked.0).unwrap_err().downcast::<String>().unwrap();
            assert!(message.contains("as planned") && serde_json::to_string(&bad).is_err(), "{message}");
            assert_eq!(read(&parse_call("7").share_ok()), 7);
        });
    }

    fn an_error_that_is_displayed_for_static_alone_is_shown_no_borrow() {
        #[derive(Serialize, Deserialize)]
        struct Quoted<'a>(Cow<'a, str>);
        impl fmt::Display for Quoted<'static> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} is owned: {}", self.0, matches!(self.0, Cow::Owned(_)))
            }
        }
        #[offload]
        #[allow(mismatched_lifetime_syntaxes, reason = "the attribute must not see them")]
        fn quote(text: &str) -> Result<Cow<str>, Quoted> {
            Err(Quoted(text.into()))
        }
        let quoted = quote_call("this").on(&process()).share_ok();
        fails(Shared::try_get(&quoted), ErrorKind::Returned, &["this is owned: true"]);
    }

    fn threads_that_read_a_value_at_once_decode_it_once() {
        static DECODED: AtomicUsize = AtomicUsize::new(0);
        #[derive(Serialize, Deserialize)]
        struct Slow(#[serde(deserialize_with = "arrive")] u8);
        fn arrive<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
            DECODED.fetch_add(1, SeqCst);
            thread::sleep(A_WHILE);
            u8::deserialize(from)
        }
        #[offload]
        fn make() -> Slow {
            Slow(7)
        }
        let value = make_call().on(&process()).share();
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(value.0, 7))));
        assert_eq!(DECODED.load(SeqCst), 1);
    }

    fn the_source_keeps_nothing_of_a_value_that_it_has_read_and_dropped() {
        alone(|| {
            let (process, len) = (process(), 4 << 20);
            let before = Census::take();
            assert_eq!(filled_call(len, 1.0).on(&process).share().len(), len);
            eventually(SOON, "it is freed", || Census::take().resident < before.resident + 4 * len as u64);
        });
    }

    fn a_callback_is_refused_a_value_that_only_its_own_process_could_make() {
        #[offload]
        fn call_back(body: impl FnOnce()) {
            body();
        }
        let pool = pool(1);
        let lost = add_call(1, 2).on(&pool).retries(1).share();
        lose_a_process(&pool);
        let read = || _ = fails(Shared::try_get(&lost), ErrorKind::Misuse, &["for ever", "add"]);
        pool.install(|| call_back(read));
        assert_eq!(*lost, 3);
    }

    fn threads_that_wait_for_each_other_are_retried_on_the_default_process() {
        #[offload]
        fn crash_once(gate: Gate, runs: Runs) -> (u64, u32) {
            wait_at(gate);
            flaky(runs, 1, 1);
            (1, 0)
        }
        alone(|| {
            let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
            let step = |last| next_call(vec![last]).retries(1).share();
            let other = thread::spawn(move || asked.iter().for_each(|it| answer.send(step(it)).unwrap()));
            let gate = Gate::new();
            let last = chain(crash_once_call(gate, Runs::new()).retries(1).share(), 2, |_, last| {
                ask.send(last).unwrap();
                step(answered.recv().unwrap())
            });
            gate.open();
            assert_eq!(last.0, 5);
            drop(ask);
            other.join().unwrap();
        });
    }

    fn a_chain_that_is_made_again_stays_in_one_process() {
        /// How often the chain has changed its process.
        #[offload]
        fn step(last: &Traced) -> (u64, u32) {
            (last.0 + u64::from(![0, process::id()].contains(&last.1)), process::id())
        }
        let pool = pool(2);
        let last = chain(zero(), 10, |_, last| step_call(&last).on(&pool).retries(1).share());
        Shared::event(&last).wait().unwrap();
        pool.broadcast(crash_call);
        assert!(pool.broadcast(pid_call).iter().all(Result::is_ok));
        assert!(last.0 <= 1, "{} moves", last.0);
    }

    fn it_may_write_a_buffer_and_no_plain_argument() {
        #[offload]
        fn bump(buffer: &mut Buffer<u64>) -> u64 {
            buffer.map_mut()[0] += 1;
            buffer.map()[0]
        }
        #[offload]
        fn bump_plain(number: &mut u64) {
            *number += 1;
        }
        let (pool, mut buffer) = (pool(2), Buffer::zeroed(1).unwrap());
        let counts = [(); 3].map(|()| bump_call(&mut buffer).on(&pool).share());
        assert_eq!((counts.map(|count| *count), buffer.map()), ([1, 2, 3], &[3][..]));
        fails(Shared::try_get(&bump_plain_call(&mut 0).on(&pool).share()), ErrorKind::Misuse, &["`share`"]);
    }

    fn a_value_is_freed_everywhere_with_its_last_user() {
        static LIVE: AtomicUsize = AtomicUsize::new(0);
        #[derive(Serialize, Deserialize)]
        struct Counted(#[serde(deserialize_with = "arrive")] bool);
        fn arrive<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
            LIVE.fetch_add(1, SeqCst);
            bool::deserialize(from).map(|_| true)
        }
        impl Drop for Counted {
            fn drop(&mut self) {
                LIVE.fetch_sub(self.0.into(), SeqCst);
            }
        }
        #[offload]
        fn make(_after: Option<Shared<Counted>>) -> Counted {
            Counted(false)
        }
        #[offload]
        fn live(_with: Option<Shared<Counted>>) -> usize {
            LIVE.load(SeqCst)
        }
        let (pool, other) = (pool(1), process());
        for retries in [0, 2] {
            let step = |last| Some(make_call(last).on(&pool).retries(retries).share());
            let last = (0..20).fold(None, |last, _| step(last));
            let both = |with: &Option<_>| [pool.install(|| live(with.clone())), other.install(|| live(with.clone()))];
            eventually(SOON, "only the last is left", || both(&last) == [1, 1]);
            drop(last);
            eventually(SOON, "none is left", || both(&None) == [0, 0]);
        }
    }

    fn a_value_outlasts_a_process_that_ends_in_order() {
        let process = process();
        let value = next_call(vec![]).on(&process).share();
        assert!(process.shutdown(SOON).unwrap().success());
        let pool = pool_of(1).max_calls(1).build().unwrap();
        assert_eq!(chain(value, 3, |_, last| next_call(vec![last]).on(&pool).share()).0, 4);
    }

    fn only_the_loss_of_the_last_copy_cancels() {
        let (first, second) = (process(), process());
        let [alone, copied, fetched] = [(); 3].map(|()| next_call(vec![]).on(&first).retries(3).share());
        assert_eq!((second.install(|| read(&copied)), fetched.0), (1, 1));
        first.kill();
        assert_eq!((copied.0, second.install(|| read(&fetched))), (1, 1));
        fails(read_call(&alone).on(&second).run(), ErrorKind::Cancelled, &["only copy", "SIGKILL"]);
        fails(Shared::try_get(&alone), ErrorKind::Cancelled, &["only copy", "next`", "`retries`"]);
    }

    fn a_lost_value_is_made_again_with_what_it_came_from_and_only_so_often() {
        let (pool, runs) = (pool(1), Runs::new());
        let last = chain(zero(), 3, |number, last| counted_call(runs, number, vec![last]).on(&pool).retries(2).share());
        let unused = counted_call(runs, 9, vec![]).on(&pool).retries(2).share();
        Shared::event(&unused).wait().unwrap();
        for run in 1..=3 {
            assert_eq!(pool.install(|| read(&last)), 3);
            assert_eq!(runs.all(), [(0, run), (1, run), (2, run), (9, 1)]);
            lose_a_process(&pool);
        }
        fails(read_call(&last).on(&pool).retries(5).run(), ErrorKind::Cancelled, &["only copy", "SIGSEGV"]);
        assert_eq!(unused.0, 1);
    }

    fn a_call_that_waits_for_a_lost_value_leaves_its_process_to_the_remaking() {
        #[offload]
        fn crash_once(runs: Runs, value: Traced) -> u64 {
            flaky(runs, 9, 1) + value.0
        }
        let check = |runs: Runs| {
            let last = chain(zero(), 2, |number, last| counted_call(runs, number, vec![last]).retries(1).share());
            assert_eq!(crash_once_call(runs, last).retries(1).run().unwrap(), 11);
            assert_eq!(runs.all(), [(0, 2), (1, 2), (9, 2)]);
        };
        alone(|| check(Runs::new()));
        pool(1).install(|| check(Runs::new()));
    }

    fn a_call_is_not_made_again_on_a_buffer_or_in_a_pool_that_is_gone() {
        #[offload]
        fn first(buffer: &Buffer<u64>) -> u64 {
            buffer.map()[0]
        }
        let (pool, mut buffer) = (pool(1), Buffer::from_slice(&[1]).unwrap());
        let (of_buffer, plain) = pool.install(|| (first_call(&buffer).retries(1).share(), add_call(1, 2).retries(1).share()));
        buffer.map_mut()[0] = 2;
        lose_a_process(&pool);
        fails(Shared::try_get(&of_buffer), ErrorKind::Cancelled, &["only copy"]);
        drop(pool);
        fails(Shared::try_get(&plain), ErrorKind::Cancelled, &["pool has been dropped"]);
    }

    fn long_chains_and_wide_graphs_need_no_deep_stack() {
        let len = if on_local() { 3000 } else { 30 };
        let graphs = move || {
            let pool = pool(1);
            let step = |_, last| next_call(vec![last]).on(&pool).retries(2).share();
            let long = chain(zero(), len, step);
            let wide = next_call((0..len).map(|at| step(at, zero())).collect()).on(&pool).retries(1).share();
            assert_eq!(pool.install(|| read(&long) + read(&wide)), 2 * len + 1);
            lose_a_process(&pool);
            assert_eq!((long.0, wide.0), (len, len + 1));
            let failed = counted_call(Runs::new(), 0, vec![]).on(&pool).after(&offload::UserEvent::new().event());
            fails(Shared::try_get(&chain(failed.share(), len, step)), ErrorKind::Cancelled, &[]);
        };
        thread::Builder::new().stack_size(256 << 10).spawn(graphs).unwrap().join().unwrap();
    }

    fn a_pool_takes_a_call_to_the_free_process_with_most_of_its_data() {
        #[offload]
        fn block(gate: Gate, len: usize) -> Vec<f64> {
            vec![wait_at(gate).into(); len]
        }
        let (pool, gate) = (pool(3), Gate::new());
        let lens = [10, 1000, 100_000];
        let blocks = lens.map(|len| block_call(gate, len).on(&pool).share());
        let users = blocks.each_ref().map(|it| sum_and_pid_call(vec![it.clone()]).on(&pool).after(&Shared::event(&blocks[0])));
        gate.expect(3);
        gate.open();
        offload::Event::wait_all(&blocks.each_ref().map(Shared::event)).unwrap();
        let check = |at: usize, (sum, pid): (f64, u32)| assert_eq!(sum, f64::from(pid) * lens[at] as f64, "block {at} moved");
        users.into_iter().enumerate().for_each(|(at, call)| check(at, call.run().unwrap()));

        let start = offload::UserEvent::new();
        let held = blocks.each_ref().map(|it| sum_and_pid_call(vec![it.clone()]).on(&pool).after(&start.event()).spawn());
        start.signal();
        held.into_iter().enumerate().for_each(|(at, call)| check(at, call.wait().unwrap()));
        assert_eq!(f64::from(pool.install(|| sum_and_pid(blocks.to_vec())).1), blocks[2][0]);
    }

    fn queued_steps_stay_in_one_process_of_an_idle_pool() {
        #[offload]
        fn step(buffer: &mut Buffer<u64>) -> u32 {
            buffer.map_mut()[0] += 1;
            process::id()
        }
        let (pool, mut buffer) = (pool(3), Buffer::zeroed(1000).unwrap());
        let steps = [(); 20].map(|()| step_call(&mut buffer).on(&pool).enqueue());
        assert_eq!(HashSet::from(steps.map(|step| step.wait().unwrap())).len(), 1);
        let mut values = vec![zero()];
        (0..20).for_each(|at| values.push(next_call(vec![values[at].clone()]).on(&pool).share()));
        assert_eq!(HashSet::<u32>::from_iter(values[1..].iter().map(|value| value.1)).len(), 1);
    }
}
