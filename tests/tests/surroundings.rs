//! What the manual says of threads, futures, other attributes and copies around a call.

use std::cell::Cell;
use std::sync::Mutex;
use std::thread;

use offload::{Engine, Pipeline, Place, Pool, Process, offload, set_default};
use offload_tests::{Heap, alone, tests};
use tracing::span::{Attributes, Id, Record};
use tracing_attributes::instrument;

#[global_allocator]
static HEAP: Heap = Heap::new();

static SPANS: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// Keeps the names of this crate's spans in `SPANS`.
struct Collector;

impl tracing::Subscriber for Collector {
    fn enabled(&self, span: &tracing::Metadata<'_>) -> bool {
        span.target() == module_path!()
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        SPANS.lock().unwrap().push(span.metadata().name());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

thread_local!(static STARTED_HERE: Cell<bool> = const { Cell::new(false) });

#[offload::on_start]
fn start() {
    STARTED_HERE.set(true);
    tracing::subscriber::set_global_default(Collector).unwrap();
}

#[offload]
fn pid() -> u32 {
    std::process::id()
}

#[offload]
async fn awaited_pid() -> u32 {
    std::process::id()
}

fn process() -> Process {
    Process::new(&Engine::local()).unwrap()
}

tests! {
    fn install_does_not_reach_other_threads_and_set_default_does() {
        alone(|| {
            let pool = Pool::new(&[Engine::local()], 1).unwrap();
            let (in_pool, by_default) = (pool.install(pid), pid());
            assert_ne!(in_pool, by_default);
            assert_eq!(pool.install(|| thread::spawn(pid).join().unwrap()), by_default);
            thread::scope(|scope| drop(scope.spawn(|| assert_eq!(pool.install(pid), in_pool))));
            set_default(pool).unwrap();
            assert_eq!(thread::spawn(pid).join().unwrap(), in_pool);
        });
    }

    fn install_holds_for_a_future_only_while_it_is_polled_inside() {
        let process = process();
        assert_eq!(pollster::block_on(process.install(awaited_pid)), pid());
        assert_eq!(process.install(|| pollster::block_on(awaited_pid())), process.id());
        let placed = async { awaited_pid_call().on(&process).await };
        assert_eq!(pollster::block_on(placed).unwrap(), process.id());
    }

    fn an_attribute_above_wraps_the_body_and_one_below_wraps_the_call() {
        #[instrument]
        #[offload]
        fn above() {}

        #[offload]
        #[instrument]
        fn below() {}

        #[offload]
        #[instrument]
        fn generic_below<T>() {}

        #[offload]
        fn spans() -> String {
            SPANS.lock().unwrap().join(" ")
        }

        alone(|| {
            tracing::subscriber::set_global_default(Collector).unwrap();
            above();
            below();
            below_call().run().unwrap();
            generic_below::<u8>();
            assert_eq!(*SPANS.lock().unwrap(), ["below", "generic_below"]);
            assert_eq!(spans(), "above generic_below");
        });
    }

    fn the_thread_locals_of_on_start_are_not_those_of_every_call() {
        #[offload]
        fn started_here() -> bool {
            STARTED_HERE.get()
        }
        let process = process();
        let pipelines = [(); 3].map(|()| Pipeline::new(&process).unwrap());
        assert!(pipelines.iter().filter(|pipeline| pipeline.install(started_here)).count() <= 1);
    }

    fn a_vec_is_copied_to_the_sinks_heap_and_a_slice_is_not() {
        #[offload]
        fn heap_with_slice(_values: &[u8]) -> usize {
            HEAP.used()
        }
        #[offload]
        #[allow(clippy::ptr_arg)]
        fn heap_with_vec(_values: &Vec<u8>) -> usize {
            HEAP.used()
        }
        let values = vec![1; 8 << 20];
        let (slice, vec) = process().install(|| (heap_with_slice(&values), heap_with_vec(&values)));
        assert!(slice < values.len() && vec >= values.len(), "{slice}, {vec}");
    }
}
