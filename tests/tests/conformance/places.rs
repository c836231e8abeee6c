//! Where calls go, and what runs there.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, panic, thread};

use offload::{ErrorKind, Pipeline, Place, Process, is_sink, offload, set_default};
use offload_tests::{alone, eventually, is_gone, tests};

use crate::support::*;

tests! {
    fn a_call_runs_in_another_process_on_the_expected_architecture() {
        #[offload]
        fn describe() -> (bool, u32, String) {
            (is_sink(), std::process::id(), env::consts::ARCH.to_owned())
        }
        let (in_sink, pid, arch) = describe();
        assert!(in_sink && !is_sink());
        assert_ne!(pid, std::process::id());
        assert_eq!(arch, env::var("OFFLOAD_TEST_ARCH").unwrap_or(env::consts::ARCH.to_owned()));
    }

    fn the_whole_sink_knows_its_side_and_hides_the_marker() {
        #[offload]
        fn on_another_thread() -> (bool, bool) {
            (thread::spawn(is_sink).join().unwrap(), env::var_os("OFFLOAD_SINK").is_some())
        }
        assert_eq!(on_another_thread(), (true, false));
    }

    fn nested_and_recursive_calls_stay_in_the_sink() {
        #[offload]
        fn fibonacci(n: u64) -> (u64, u32) {
            if n < 2 { (n, pid()) } else { (add(fibonacci(n - 1).0, fibonacci(n - 2).0), pid()) }
        }
        assert_eq!(fibonacci(15), (610, pid()));
    }

    fn statics_are_per_process() {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        #[offload]
        fn count() -> u32 {
            COUNT.fetch_add(1, Relaxed) + 1
        }
        let (a, b) = (process(), process());
        assert_eq!([&a, &a, &b].map(|place| place.install(count)), [1, 2, 1]);
        assert_eq!(COUNT.load(Relaxed), 0);
    }

    fn threads_run_side_by_side_each_on_a_thread_of_its_own() {
        let gate = Gate::new();
        let caller = move || (whereabouts(), wait_at(gate), whereabouts());
        let threads: Vec<_> = (0..4).map(|_| thread::spawn(caller)).collect();
        gate.expect(4);
        gate.open();
        let seen: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        for (index, (before, pid, after)) in seen.iter().enumerate() {
            assert_eq!((before, *pid), (after, seen[0].1));
            assert!(seen[..index].iter().all(|(other, ..)| other != before));
        }
    }

    fn a_thread_that_ends_gives_its_pipeline_back() {
        let process = process();
        let on_new_thread = || {
            let process = process.clone();
            thread::spawn(move || process.install(whereabouts)).join().unwrap()
        };
        assert_eq!(on_new_thread(), on_new_thread());
    }

    fn a_destructor_of_a_thread_local_may_call() {
        static SUM: AtomicU32 = AtomicU32::new(0);
        struct Last;
        impl Drop for Last {
            fn drop(&mut self) {
                SUM.store(add(2, 3) as u32, Relaxed);
            }
        }
        thread_local!(static LAST: Last = const { Last });
        thread::spawn(|| LAST.with(|_| add(1, 1))).join().unwrap();
        assert_eq!(SUM.load(Relaxed), 5);
    }

    fn on_comes_before_install_and_that_before_the_default() {
        let (outer, inner, default) = (process(), process(), pid());
        outer.install(|| {
            assert_eq!(pid(), outer.id());
            assert_eq!(pid_call().on(&inner).run().unwrap(), inner.id());
            assert_eq!(pid_call().spawn().wait().unwrap(), outer.id());
            assert_eq!(inner.install(pid), inner.id());
            assert_eq!(pid(), outer.id());
            assert_eq!(thread::spawn(pid).join().unwrap(), default);
        });
        assert_eq!(pid(), default);
    }

    fn a_panic_ends_an_install() {
        let (process, default) = (process(), pid());
        let installed = panic::AssertUnwindSafe(|| process.install(boom));
        assert!(panic::catch_unwind(installed).is_err());
        assert_eq!(pid(), default);
    }

    fn the_default_is_every_threads_until_it_is_replaced() {
        alone(|| {
            let started = pid();
            let (first, second) = (process(), process());
            set_default(first.clone()).unwrap();
            assert_eq!([pid(), thread::spawn(pid).join().unwrap()], [first.id(); 2]);
            eventually(SOON, "the replaced default ends", || is_gone(started));
            set_default(Pipeline::new(&second).unwrap()).unwrap();
            assert_eq!(pid(), second.id());
            assert_eq!(thread::spawn(whereabouts).join().unwrap(), whereabouts());
            second.kill();
            fails(pid_call().run(), ErrorKind::ProcessDied, &["pid"]);
        });
    }

    fn replacing_the_default_lets_its_running_call_finish() {
        alone(|| {
            let (gate, first) = (Gate::new(), pid());
            let running = thread::spawn(move || (pid(), wait_at(gate)));
            gate.expect(1);
            set_default(process()).unwrap();
            thread::sleep(A_WHILE);
            gate.open();
            assert_eq!(running.join().unwrap(), (first, first));
            eventually(SOON, "the replaced default ends", || is_gone(first));
        });
    }

    fn a_sink_refuses_to_make_calls_or_places() {
        #[offload]
        fn attempts() -> Vec<String> {
            let event = offload::UserEvent::new();
            let results = [
                add_call(1, 2).run().map(drop),
                add_call(1, 2).spawn().wait().map(drop),
                event.event().wait(),
                Process::new(&offload::Engine::local()).map(drop),
                offload::Buffer::<u8>::zeroed(1).map(drop),
            ];
            results.map(|result| format!("{:?}", result.unwrap_err().kind())).to_vec()
        }
        assert_eq!(attempts(), ["Misuse"; 5]);
    }

    fn a_pipeline_has_the_stack_that_it_asks_for() {
        #[offload]
        fn descend(mebibytes: u32) -> u32 {
            let frame = std::hint::black_box([1u8; 1 << 19]);
            if mebibytes == 0 { 0 } else { descend(mebibytes - 1) + u32::from(frame[9]) }
        }
        let process = process();
        assert_eq!(process.install(|| descend(4)), 4);
        let deep = Pipeline::builder(&process).stack_size(128 << 20).build().unwrap();
        assert_eq!(deep.install(|| descend(40)), 40);
        let absurd = Pipeline::builder(&process).stack_size(usize::MAX / 2).build();
        fails(absurd, ErrorKind::Limit, &["stack"]);
        assert_eq!(process.install(pid), process.id());
    }

    fn a_pipeline_has_the_cpus_that_it_asks_for() {
        #[offload]
        fn cpus() -> Vec<usize> {
            offload_tests::allowed_cpus()
        }
        let process = process();
        let all = process.install(cpus);
        let last = *all.last().unwrap();
        let pinned = Pipeline::builder(&process).cpus([last]).build().unwrap();
        assert_eq!(pinned.install(cpus), [last]);
        assert_eq!(Pipeline::new(&process).unwrap().install(cpus), all);
        fails(Pipeline::builder(&process).cpus([1000]).build(), ErrorKind::Misuse, &["1000"]);
        fails(Pipeline::builder(&process).cpus([]).build(), ErrorKind::Misuse, &["cpus"]);
    }

    fn handles_are_send_sync_and_debug() {
        fn check<T: Send + Sync + std::fmt::Debug>() -> usize {
            size_of::<T>()
        }
        use offload::*;
        let sizes = [
            check::<Process>(), check::<Pipeline>(), check::<Pool>(), check::<Event>(),
            check::<UserEvent>(), check::<Buffer<u8>>(), check::<Shared<u8>>(), check::<Error>(),
            check::<Resident<std::rc::Rc<u8>>>(), check::<CallHandle<'_, u8>>(), check::<RunFunction>(),
        ];
        assert!(sizes.iter().all(|&size| size <= 64), "a handle is cheap to move: {sizes:?}");
    }
}
