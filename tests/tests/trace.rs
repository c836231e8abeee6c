//! The timeline of `OFFLOAD_TRACE`, and the spans of the `tracing` feature.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use offload::{Buffer, Engine, ErrorKind, Process, offload};
use offload_tests::{Folder, alone, source, succeed, tests};
use serde_json::Value;
use tracing::span::{Attributes, Id, Record};

#[offload]
fn nap(milliseconds: u64, _: &Buffer<u8>) -> Vec<u8> {
    thread::sleep(Duration::from_millis(milliseconds));
    vec![2; 3]
}

#[offload]
fn refuse() {
    std::panic::resume_unwind(Box::new("\u{2}"));
}

/// Two calls, of which the second waits for the first.
fn two_naps() {
    let buffer = Buffer::from_slice(&[1; 1000]).unwrap();
    let start = offload::UserEvent::new();
    let calls = [60, 20].map(|time| nap_call(time, &buffer).after(&start.event()).spawn());
    start.signal();
    assert_eq!(calls.map(|call| call.wait().unwrap()), [[2; 3]; 2]);
    assert!(refuse_call().run().unwrap_err().to_string().ends_with('\u{2}'));
}

static SPANS: Mutex<Vec<BTreeMap<&str, String>>> = Mutex::new(Vec::new());

/// Keeps the fields of every span in `SPANS`.
struct Collector;

impl tracing::Subscriber for Collector {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut spans = SPANS.lock().unwrap();
        spans.push(BTreeMap::new());
        let id = Id::from_u64(spans.len() as u64);
        drop(spans);
        self.record(&id, &Record::new(span.values()));
        id
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        let fields = &mut SPANS.lock().unwrap()[span.into_u64() as usize - 1];
        values.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

tests! {
    fn a_subscriber_that_panics_harms_no_call() {
        struct Faulty;
        impl tracing::Subscriber for Faulty {
            fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
                true
            }
            fn new_span(&self, _: &Attributes<'_>) -> Id {
                static MADE: AtomicU64 = AtomicU64::new(0);
                assert!(!MADE.fetch_add(1, Relaxed).is_multiple_of(3), "as it makes a span");
                Id::from_u64(1)
            }
            fn record(&self, _: &Id, _: &Record<'_>) {
                panic!("as it records");
            }
            fn record_follows_from(&self, _: &Id, _: &Id) {}
            fn event(&self, _: &tracing::Event<'_>) {}
            fn enter(&self, _: &Id) {
                panic!("as it enters");
            }
            fn exit(&self, _: &Id) {}
            fn try_close(&self, _: Id) -> bool {
                panic!("as it closes");
            }
        }
        #[offload]
        fn first(buffer: &Buffer<u8>) -> u8 {
            buffer.map()[0]
        }
        alone(|| {
            let stream = format!("emulate:{}-unknown-linux-gnu", std::env::consts::ARCH);
            let start = || Process::new(&Engine::parse_list(&stream).unwrap()[0]).unwrap();
            let untraced = start();
            tracing::subscriber::set_global_default(Faulty).unwrap();
            for process in [start(), untraced] {
                for value in 0..6 {
                    let buffer = Buffer::from_slice(&[value]).unwrap();
                    assert_eq!(first_call(&buffer).on(&process).run().unwrap(), value);
                    assert_eq!(first_call(&buffer).on(&process).run().unwrap(), value);
                }
            }
        });
    }

    fn a_reverse_call_is_a_slice_of_its_own() {
        #[offload(source)]
        fn pause() {}
        #[offload]
        fn ask() {
            pause();
        }
        let (mut command, folder) = (source(ask), Folder::new());
        succeed(command.env("OFFLOAD_TRACE", folder.join("trace.json")));
        let trace = fs::read_to_string(folder.join("trace.json")).unwrap();
        assert_eq!(trace.matches("::pause in the source").count(), 2, "{trace}");
    }

    fn the_timeline_shows_each_calls_phases_on_either_link() {
        let mut scenario = source(two_naps);
        let folder = Folder::new();
        let (path, stream) = (folder.join("a trace.json"), format!("emulate:{}-unknown-linux-gnu", std::env::consts::ARCH));
        for engine in ["local", &stream] {
            succeed(scenario.env("OFFLOAD_TRACE", &path).env("OFFLOAD_ENGINES", engine));
            let events: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            let named = |phase: &'static str, name: &'static str| {
                events.iter().filter(move |e| e["ph"] == phase && e["name"].as_str().unwrap().starts_with(name))
            };
            let millis = |event: &Value, field: &str| event[field].as_f64().unwrap() / 1000.0;
            let [first, second] = named("X", "trace::nap").collect::<Vec<_>>()[..] else { panic!("{events:?}") };
            assert!(millis(first, "dur") >= 60.0 && millis(second, "dur") >= 20.0);
            assert!(millis(second, "ts") >= millis(first, "ts") + 60.0 && first["tid"] == second["tid"]);

            let id = &named("b", "trace::nap").nth(1).unwrap()["id"];
            let total = |edge, name| named(edge, name).filter(|e| e["id"] == *id).map(|e| millis(e, "ts")).sum::<f64>();
            let spent = |name| total("e", name) - total("b", name);
            assert!(spent("queued") >= 60.0 && spent("run") >= 19.99 && spent("transfer") > 0.0);
            assert!((spent("queued") + spent("run") + spent("transfer") - spent("trace::nap")).abs() < 0.01);
            assert_eq!(named("b", "1000 bytes").count(), usize::from(engine != "local"));
            assert_eq!(named("X", "trace::refuse").count(), 1);
        }
    }

    fn a_trace_that_cannot_be_written_names_the_variable() {
        let mut scenario = source(|| {
            let error = refuse_call().run().unwrap_err();
            assert!(error.kind() == ErrorKind::Launch && error.to_string().contains("OFFLOAD_TRACE"), "{error}");
        });
        succeed(scenario.env("OFFLOAD_TRACE", "/no such folder/trace.json"));
    }

    fn a_yes_or_a_no_is_not_taken_for_the_name_of_a_file() {
        let mut scenario = source(|| drop(refuse_call().run()));
        for (value, file) in [("0", None), (" Off\n", None), ("1", Some("offload-trace.json")), ("./0", Some("0"))] {
            let folder = Folder::new();
            succeed(scenario.env("OFFLOAD_TRACE", value).current_dir(&*folder));
            let written: Vec<_> = fs::read_dir(&*folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
            assert_eq!(written, file.as_slice(), "{value:?}");
        }
    }

    fn each_call_has_a_span_with_its_times() {
        alone(|| {
            tracing::subscriber::set_global_default(Collector).unwrap();
            two_naps();
            let spans = SPANS.lock().unwrap();
            let naps: Vec<_> = spans.iter().filter(|span| span.get("function").is_some_and(|f| f.contains("nap"))).collect();
            let millis = |nap: usize, field: &str| naps[nap][field].parse::<u64>().unwrap() / 1_000_000;
            assert!(naps.len() == 2 && millis(0, "run_ns") >= 60 && millis(1, "run_ns") >= 20);
            assert!(millis(1, "queued_ns") >= 60 && naps[0]["pipeline"] == naps[1]["pipeline"]);
        });
    }
}
