//! A sink's `tracing` events, which reach the source's subscriber.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::{env, fmt, thread};

use offload::{Engine, Place, Pool, Process, offload};
use offload_tests::{alone, eventually, tests};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{set_global_default, with_default};
use tracing::{Event, Level, Metadata, Subscriber, info, info_span};
use tracing_core::span::Current;

/// Keeps a line for each event of level `INFO` or above, but for those of the target `noise`.
#[derive(Clone, Default)]
struct Log {
    spans: Arc<Mutex<Vec<&'static Metadata<'static>>>>,
    lines: Arc<Mutex<Vec<String>>>,
}

thread_local! {
    static ENTERED: RefCell<Vec<Id>> = const { RefCell::new(Vec::new()) };
}

impl Log {
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    fn metadata(&self, span: &Id) -> &'static Metadata<'static> {
        self.spans.lock().unwrap()[span.into_u64() as usize - 1]
    }
}

struct Line(String);

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0 += &format!(" {field}={value:?}");
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0 += &format!(" {field}={value}i64");
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target() != "noise"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut spans = self.spans.lock().unwrap();
        spans.push(span.metadata());
        Id::from_u64(spans.len() as u64)
    }

    fn event(&self, event: &Event<'_>) {
        let (of, span) =
            (event.metadata(), event.parent().map_or("", |id| self.metadata(id).name()));
        assert!(of.file().is_some_and(|file| file.ends_with("events.rs")) && of.line().is_some());
        let mut line = Line(format!("{} {} [{span}]", of.level(), of.target()));
        event.record(&mut line);
        self.lines.lock().unwrap().push(line.0);
    }

    fn current_span(&self) -> Current {
        let entered = ENTERED.with_borrow(|entered| entered.last().cloned());
        entered.map_or_else(Current::none, |id| Current::new(id.clone(), self.metadata(&id)))
    }

    fn enter(&self, span: &Id) {
        ENTERED.with_borrow_mut(|entered| entered.push(span.clone()));
    }

    fn exit(&self, _: &Id) {
        ENTERED.with_borrow_mut(Vec::pop);
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
}

fn global_log() -> Log {
    let log = Log::default();
    set_global_default(log.clone()).unwrap();
    log
}

fn links() -> Vec<Engine> {
    Engine::parse_list(&format!("local, emulate:{}-unknown-linux-gnu", env::consts::ARCH)).unwrap()
}

#[offload::on_start]
fn subscribe_if_told() {
    if env::var_os("OWN_SUBSCRIBER").is_some() {
        global_log();
    }
}

#[offload]
fn say(n: u32) {
    info!(n);
}

tests! {
    fn an_event_arrives_with_its_fields_inside_the_callers_span_before_the_result() {
        #[offload]
        fn work() {
            tracing::warn!(target: "codec", signed = -3, ratio = 0.5, ok = true, name = "x", list = ?[1], "frame {}", 7);
            tracing::debug!("too verbose");
            thread::spawn(|| info!("from a thread")).join().unwrap();
        }
        alone(|| {
            let log = global_log();
            for engine in links() {
                let process = Process::new(&engine).unwrap();
                info_span!("request").in_scope(|| process.install(work));
                let fields = r#"message=frame 7 signed=-3i64 ratio=0.5 ok=true name="x" list=[1]"#;
                assert_eq!(log.take(), [&format!("WARN codec [request] {fields}"), "INFO events [] message=from a thread"]);
            }
        });
    }

    fn a_call_keeps_its_subscriber_and_its_span_while_it_waits_and_when_it_is_retried() {
        #[offload(source)]
        fn is_first() -> bool {
            static RUNS: AtomicU32 = AtomicU32::new(0);
            RUNS.fetch_add(1, Relaxed) == 0
        }
        #[offload]
        fn crash_once() {
            info!("last words");
            if is_first() {
                std::process::abort();
            }
        }
        alone(|| {
            let log = Log::default();
            let calls = with_default(log.clone(), || {
                let pool = Pool::new(&[Engine::local()], 1).unwrap();
                let first = info_span!("first").in_scope(|| crash_once_call().on(&pool).retries(1).spawn());
                [first, info_span!("second").in_scope(|| say_call(2).on(&pool).spawn())]
            });
            calls.into_iter().for_each(|call| call.wait().unwrap());
            let last_words = "INFO events [first] message=last words";
            assert_eq!(log.take(), [last_words, last_words, "INFO events [second] n=2"]);
        });
    }

    fn a_callsite_that_the_source_does_not_want_is_sent_once() {
        struct Counted(AtomicU32);
        impl Debug for Counted {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fetch_add(1, Relaxed).fmt(f)
            }
        }
        #[offload]
        fn times_formatted() -> u32 {
            let counted = Counted(AtomicU32::new(0));
            (0..100).for_each(|_| info!(target: "noise", ?counted));
            counted.0.into_inner()
        }
        alone(|| {
            let before = Process::new(&Engine::local()).unwrap();
            let log = global_log();
            assert_eq!((before.install(times_formatted), times_formatted(), log.take().len()), (0, 1, 0));
        });
    }

    fn a_sink_with_a_subscriber_of_its_own_keeps_its_events() {
        alone(|| {
            let log = global_log();
            Process::builder(&Engine::local()).env("OWN_SUBSCRIBER", "1").build().unwrap().install(|| say(1));
            say(2);
            assert_eq!(log.take(), ["INFO events [] n=2"]);
        });
    }

    fn a_subscriber_that_waits_for_the_caller_does_not_hang_it() {
        alone(|| {
            let log = global_log();
            let held = log.lines.lock().unwrap();
            (0..200).for_each(say);
            drop(held);
            eventually(offload_tests::TIME_LIMIT, "all arrive", || log.lines.lock().unwrap().len() == 200);
            assert!(log.take().into_iter().eq((0..200).map(|n| format!("INFO events [] n={n}"))));
        });
    }

    fn nor_does_it_use_up_a_time_limit() {
        alone(|| {
            let log = global_log();
            let held = log.lines.lock().unwrap();
            say_call(1).kill_after(std::time::Duration::from_millis(900)).run().unwrap();
            drop(held);
        });
    }
}
