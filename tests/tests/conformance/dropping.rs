//! Values that have crossed are dropped once and in time, whatever their size.

use offload::{ErrorKind, Place, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};

use crate::support::*;

/// From 4 KiB, a stub drops its arguments while the sink works.
const SIZES: [usize; 3] = [10, 5 << 10, 300 << 10];

/// Panics when the sink drops it.
#[derive(Debug, Serialize, Deserialize)]
struct Touchy(String);

impl Drop for Touchy {
    fn drop(&mut self) {
        assert!(!offload::is_sink() || std::thread::panicking(), "do not drop me");
    }
}

#[offload]
fn lend(value: &Touchy) -> usize {
    value.0.len()
}

#[offload]
fn make(size: usize) -> Touchy {
    Touchy("a".repeat(size))
}

/// Makes a call of its own when the source drops it.
#[derive(Serialize, Deserialize)]
struct Calling(String, #[serde(skip)] Option<std::sync::mpsc::Sender<u64>>);

impl Drop for Calling {
    fn drop(&mut self) {
        self.1.iter().for_each(|sums| sums.send(add(2, 3)).unwrap());
    }
}

#[offload]
fn measure(value: Calling, fail: bool) -> offload::Result<usize> {
    assert!(!fail, "it was told to");
    Ok(value.0.len())
}

#[offload]
fn crash_with(_text: String) -> offload::Result<()> {
    offload_tests::die_of(libc::SIGSEGV)
}

tests! {
    fn what_the_sink_drops_is_part_of_the_call() {
        let process = process();
        for size in SIZES {
            let lent = lend_call(&Touchy("a".repeat(size))).on(&process).run();
            fails(lent, ErrorKind::Panicked, &["lend", "do not drop me"]);
            fails(make_call(size).on(&process).run(), ErrorKind::Panicked, &["make", "do not drop me"]);
        }
    }

    fn an_argument_may_make_calls_when_it_is_dropped() {
        process().install(|| {
            for size in SIZES {
                let (sums, received) = std::sync::mpsc::channel();
                let value = || Calling("a".repeat(size), Some(sums.clone()));
                assert_eq!(measure(value(), false).unwrap(), size);
                assert!(std::panic::catch_unwind(|| measure(value(), true)).is_err());
                assert_eq!(received.try_iter().collect::<Vec<_>>(), [5, 5]);
            }
        });
    }

    fn a_crash_is_reported_whatever_the_size_of_the_arguments() {
        for size in SIZES {
            let crashed = process().install(|| crash_with("a".repeat(size)));
            fails(crashed, ErrorKind::ProcessDied, &["crash_with", "SIGSEGV"]);
        }
    }
}
