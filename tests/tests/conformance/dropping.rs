//! Values that have crossed are dropped once, also when that overlaps the other side's work.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use offload::{ErrorKind, Place, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Below, within and above the sizes at which a sink may answer before it drops.
const SIZES: [usize; 4] = [10, 5 << 10, 255 << 10, 257 << 10];

/// How many copies this process has dropped with their text intact.
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Takes a while to drop, and then reads text that it borrows from its request.
#[derive(Serialize, Deserialize)]
struct Lingering<'a>(#[serde(borrow)] Cow<'a, str>);

impl Drop for Lingering<'_> {
    fn drop(&mut self) {
        if offload::is_sink() {
            thread::sleep(Duration::from_millis(20));
            DROPPED.fetch_add(self.0.bytes().all(|byte| byte == b'a').into(), Relaxed);
        }
    }
}

#[offload]
fn length(text: &Lingering<'_>) -> usize {
    text.0.len()
}

#[offload]
fn dropped(_overwriting: &str) -> usize {
    DROPPED.load(Relaxed)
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
    fn the_sink_drops_an_argument_before_its_next_call_and_with_its_text_intact() {
        process().install(|| {
            for (earlier, size) in SIZES.into_iter().enumerate() {
                assert_eq!(length(&Lingering("a".repeat(size).into())), size);
                assert_eq!(dropped(&"b".repeat(size)), earlier + 1);
            }
        });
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
