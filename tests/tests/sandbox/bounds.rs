//! What a confined sink can make its source hold.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{ptr, slice, thread};

use offload::{ErrorKind, Place, offload};
use offload_tests::{Census, alone, eventually, proc_field, tests};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use serde::{Deserialize, Serialize, Serializer};

use crate::support::{add, builder, confined, fails, links};

const SOON: Duration = Duration::from_secs(30);

static GATE: RwLock<()> = RwLock::new(());
static WAITING: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicUsize = AtomicUsize::new(0);

#[offload(source)]
fn wait_at_the_gate(_load: &[u8]) -> std::io::Result<()> {
    WAITING.fetch_add(1, SeqCst);
    drop(GATE.read());
    Ok(())
}

/// Makes so many reverse calls at once, each with more bytes than the sink has had to pay for.
#[offload]
fn flood(calls: usize, bytes: usize, refused: &offload::UserEvent, expected: usize) -> Vec<String> {
    // SAFETY: the mapping is new, holds zeros, and is never removed.
    let load = unsafe {
        let start = mmap_anonymous(ptr::null_mut(), bytes, ProtFlags::READ, MapFlags::PRIVATE);
        slice::from_raw_parts(start.unwrap().cast::<u8>(), bytes)
    };
    let call = || {
        let error = wait_at_the_gate(load).err()?;
        if REFUSED.fetch_add(1, SeqCst) + 1 == expected {
            refused.signal();
        }
        Some(error.to_string())
    };
    thread::scope(|scope| {
        let spawn =
            |_| thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, call).unwrap();
        Vec::from_iter((0..calls).map(spawn))
            .into_iter()
            .filter_map(|it| it.join().unwrap())
            .collect()
    })
}

/// Asserts that the source takes `taken` of those calls, and refuses the rest.
fn check_flood(calls: usize, bytes: usize, taken: usize) {
    for engine in links() {
        let process = builder(&engine).memory_limit(100 << 20).build().unwrap();
        let (gate, refused) = (GATE.write().unwrap(), offload::UserEvent::new());
        WAITING.store(0, SeqCst);
        let before = Census::take().threads;
        let call = flood_call(calls, bytes, &refused, calls - taken).on(&process).spawn();
        assert!(refused.event().wait_timeout(SOON).unwrap());
        eventually(SOON, "the others wait", || WAITING.load(SeqCst) == taken);
        assert!(Census::take().threads <= before + taken + 8);
        drop(gate);
        let errors = call.wait().unwrap();
        assert_eq!((errors.len(), WAITING.load(SeqCst)), (calls - taken, taken));
        assert!(
            errors[0].contains("64 calls running in the source, with 104857600 bytes"),
            "{errors:?}"
        );
    }
    assert!(proc_field("/proc/self/status", "VmHWM") << 10 < 200 << 20);
}

tests! {
    fn reverse_calls_take_only_so_many_threads() {
        alone(|| check_flood(200, 1, 64));
    }

    fn reverse_calls_take_only_so_much_memory() {
        alone(|| {
            check_flood(8, 40 << 20, 2);
            check_flood(1, 300 << 20, 0);
        });
    }

    #[ignore = "takes a gigabyte"]
    fn a_result_beyond_the_limit_is_refused_unread() {
        #[offload]
        fn zeros(len: usize) -> Vec<u8> {
            vec![0; len]
        }
        alone(|| {
            for process in links().each_ref().map(confined) {
                let result = zeros_call((1 << 30) + 1).on(&process).run().map(|bytes| bytes.len());
                fails(result, ErrorKind::Limit, "1073741824 bytes that this sandbox may return");
                assert_eq!(process.install(|| add(1, 2)), 3);
            }
            assert!(proc_field("/proc/self/status", "VmHWM") << 10 < 100 << 20);
        });
    }

    fn a_length_that_no_bytes_back_is_refused() {
        /// It says that it has far more elements than it sends.
        #[derive(Debug, Deserialize)]
        struct Boast<T>(#[expect(dead_code, reason = "it never arrives")] Vec<T>);

        impl<T> Serialize for Boast<T> {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_u64(1 << 60)
            }
        }
        #[offload]
        fn of_strings() -> Boast<String> {
            Boast(Vec::new())
        }
        #[offload]
        fn of_nothing() -> Boast<()> {
            Boast(Vec::new())
        }
        for process in links().each_ref().map(confined) {
            fails(of_strings_call().on(&process).run(), ErrorKind::Encoding, "");
            fails(of_nothing_call().on(&process).run().map(drop), ErrorKind::Encoding, "");
        }
    }
}
