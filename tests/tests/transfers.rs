//! Data that is current does not move. These count the bytes that a source reads and writes.

use offload::{Buffer, Engine, Place, Process, Shared, UserEvent, offload};
use offload_tests::{alone, private_memory, proc_field, shared_memory, tests};
use serde::{Deserialize, Serialize};

const KIB: usize = 1 << 10;
const LEN: usize = 4096 * KIB;

#[offload]
fn first(buffer: &Buffer<u8>) -> u8 {
    buffer.map()[0]
}

#[offload]
fn fill(buffer: &mut Buffer<u8>, value: u8) {
    buffer.map_mut().fill(value);
}

/// A sink of this architecture behind a byte stream.
fn streamed() -> Process {
    let list = format!("emulate:{}-unknown-linux-gnu", std::env::consts::ARCH);
    Process::new(&Engine::parse_list(&list).unwrap()[0]).unwrap()
}

/// Asserts that `work` sends and receives so many KiB, and less than 8 KiB besides.
#[track_caller]
fn moves<T>(sent: usize, received: usize, work: impl FnOnce() -> T) -> T {
    let count = || ["wchar", "rchar"].map(|name| proc_field("/proc/self/io", name) as usize);
    let (before, result, after) = (count(), work(), count());
    let moved = [0, 1].map(|way| (after[way] - before[way]) / KIB);
    assert!(
        (sent..sent + 8).contains(&moved[0]) && (received..received + 8).contains(&moved[1]),
        "{moved:?}"
    );
    result
}

tests! {
    fn a_buffer_moves_only_what_is_stale_where_it_is_needed() {
        alone(|| streamed().install(|| {
            let mut buffer = Buffer::zeroed(LEN).unwrap();
            moves(0, 0, || assert_eq!(first(&buffer), 0));
            buffer.map_mut().fill(1);
            moves(4096, 0, || assert_eq!(first(&buffer), 1));
            moves(0, 0, || (first(&buffer), buffer.map().len(), first(&buffer)));
            moves(0, 0, || (2..5).for_each(|value| fill(&mut buffer, value)));
            moves(0, 64, || assert_eq!(buffer.try_map(..64 * KIB).unwrap(), [4; 64 * KIB]));
            moves(0, 4096 - 64, || assert!(buffer.map() == vec![4; LEN]));
            moves(0, 0, || buffer.try_map_mut(..32 * KIB).unwrap().fill(5));
            moves(32, 0, || assert_eq!(first(&buffer), 5));
            fill(&mut buffer, 6);
            moves(0, 0, || buffer.write(0, &[7; 100 * KIB]).wait().unwrap());
            moves(100, 0, || assert_eq!(first(&buffer), 7));
        }));
    }

    fn a_buffer_goes_from_one_process_to_another_once() {
        alone(|| {
            let (a, b, mut buffer) = (streamed(), streamed(), Buffer::zeroed(LEN).unwrap());
            a.install(|| fill(&mut buffer, 1));
            moves(4096, 4096, || assert_eq!(b.install(|| first(&buffer)), 1));
            moves(0, 0, || (a.install(|| first(&buffer)), b.install(|| first(&buffer)), buffer.map()[0]));
        });
    }

    fn only_the_part_in_use_moves() {
        alone(|| {
            let (a, b, mut buffer) = (streamed(), streamed(), Buffer::from_slice(&vec![1; LEN]).unwrap());
            moves(64, 0, || assert_eq!(a.install(|| first(&buffer.slice(64 * KIB..128 * KIB))), 1));
            moves(64, 0, || a.install(|| fill(&mut buffer.slice_mut(..128 * KIB), 2)));
            moves(0, 0, || b.install(|| fill(buffer.slice_mut(128 * KIB..).discard(), 3)));
            moves(16, 16, || assert_eq!(b.install(|| first(&buffer.slice(112 * KIB..256 * KIB))), 2));
            moves(0, 32, || assert_eq!(buffer.slice(LEN - 32 * KIB..).map(), [3; 32 * KIB]));
            moves(0, 0, || buffer.discard().map_mut().fill(4));
        });
    }

    fn handles_inside_a_value_move_no_more_than_parameters() {
        #[derive(Serialize, Deserialize)]
        struct State {
            grid: Buffer<u8>,
            table: Shared<Vec<u8>>,
        }
        #[offload]
        fn step(state: &mut State) {
            state.grid.map_mut()[0] += state.table[0];
        }
        alone(|| streamed().install(|| {
            let mut state = State { grid: Buffer::from_slice(&vec![1; LEN]).unwrap(), table: Shared::new(vec![2; LEN]).unwrap() };
            moves(8192, 0, || step(&mut state));
            for expected in [5, 7, 9] {
                moves(0, 0, || step(&mut state));
                moves(0, 0, || assert_eq!(state.grid.try_map(..1).unwrap(), [expected]));
            }
        }));
    }

    fn an_array_inside_a_value_and_a_view_move_as_their_bytes() {
        #[offload]
        fn clear(named: (String, Vec<u64>), mut view: ndarray::ArrayViewMut2<u8>) -> usize {
            view.fill(0);
            named.1.len()
        }
        alone(|| streamed().install(|| {
            let mut array = ndarray::Array2::ones((4096, KIB));
            let half = array.slice_mut(ndarray::s![.., ..;2]);
            // As varints, each of these would take ten bytes.
            moves(4096 + 2048, 2048, || clear((String::new(), vec![u64::MAX; LEN / 8]), half));
        }));
    }

    fn a_buffer_takes_memory_only_where_it_is_touched() {
        #[offload]
        fn memory_of_sink() -> u64 {
            private_memory() + shared_memory() + (proc_field("/proc/self/status", "RssShmem") << 10)
        }
        const PART: usize = 16 * LEN;
        let is_near = |used: u64, parts: usize| (parts * PART..parts * PART + 4 * LEN).contains(&(used as usize));
        alone(|| {
            let (sinks, mut buffer) = ([streamed(), streamed()], Buffer::zeroed(4 * PART).unwrap());
            for (index, sink) in sinks.iter().enumerate() {
                let before = sink.install(memory_of_sink);
                sink.install(|| fill(&mut buffer.slice_mut(index * PART..(index + 1) * PART), 1));
                assert!(is_near(sink.install(memory_of_sink) - before + LEN as u64, 1));
            }
            assert!(is_near(shared_memory(), 0));
            assert_eq!(buffer.try_map(PART..2 * PART).unwrap()[0], 1);
            assert!(is_near(shared_memory(), 1));
        });
    }

    fn a_local_sink_needs_nothing_moved() {
        alone(|| Process::new(&Engine::local()).unwrap().install(|| {
            let mut buffer = Buffer::from_slice(&vec![1; LEN]).unwrap();
            moves(0, 0, || assert_eq!((first(&buffer), fill(&mut buffer, 2), buffer.map()[9]), (1, (), 2)));
        }));
    }

    fn a_prefetch_overlaps_with_a_running_call() {
        #[offload]
        fn stay_busy(started: UserEvent) {
            started.signal();
            loop {
                std::thread::park();
            }
        }
        alone(|| {
            let (process, started) = (streamed(), UserEvent::new());
            let (buffer, other) = (Buffer::from_slice(&vec![3; LEN]).unwrap(), offload::Pipeline::new(&process).unwrap());
            let busy = stay_busy_call(started.clone()).on(&process).spawn();
            started.event().wait().unwrap();
            moves(4096, 0, || buffer.prefetch(&process).wait().unwrap());
            moves(0, 0, || assert_eq!(other.install(|| first(&buffer)), 3));
            process.kill();
            busy.wait().unwrap_err();
        });
    }

    fn a_shared_value_is_sent_once() {
        #[offload]
        fn length(text: &Shared<String>) -> usize {
            text.len()
        }
        alone(|| streamed().install(|| {
            let text = Shared::new("x".repeat(LEN)).unwrap();
            moves(4096, 0, || assert_eq!([(); 5].map(|()| length(&text)), [LEN; 5]));
        }));
    }
}
