//! Iterators as results.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;
use std::{io, iter, mem};

use futures_core::Stream;
use offload::{Buffer, ErrorKind, Items, Place, Pool, offload};
use offload_tests::{eventually, on_local, tests};

use super::*;
use crate::support::*;

#[offload]
fn crash_after(count: u64) -> impl Iterator<Item = io::Result<u64>> {
    (0..count).map(Ok).chain(iter::from_fn(|| offload_tests::die_of(libc::SIGSEGV)))
}

#[offload]
fn naps(milliseconds: Vec<u64>) -> impl Iterator<Item = u64> {
    milliseconds.into_iter().inspect(|&time| thread::sleep(Duration::from_millis(time)))
}

#[offload]
fn stamp(buffer: &mut Buffer<u32>) -> impl Iterator<Item = u32> {
    buffer.map_mut().iter_mut().zip(1..).map(|(place, stamp)| mem::replace(place, stamp))
}

tests! {
    fn items_arrive_in_order_at_any_size() {
        #[offload]
        fn rows(sizes: [usize; 6]) -> impl Iterator<Item = (usize, Vec<u16>)> {
            sizes.into_iter().map(|len| (len, vec![len as u16; len]))
        }
        assert_eq!(numbers(0).next(), None);
        assert!(numbers(2000).eq(0..2000));
        let sizes = [0, 3, if on_local() { 5_000_000 } else { 1_200_000 }, 1, 9000, 2];
        assert!(rows(sizes).eq(sizes.map(|len| (len, vec![len as u16; len]))));
        let items: Items<u64> = numbers_call(3).run().unwrap();
        assert_eq!(items.collect::<offload::Result<Vec<_>>>().unwrap(), [0, 1, 2]);
    }

    fn it_may_borrow_from_the_arguments_and_come_in_a_result() {
        #[offload]
        fn scaled<'a>(name: &'a str, values: &'a [f64]) -> io::Result<impl Iterator<Item = String> + 'a> {
            if name.is_empty() {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            Ok(values.iter().step_by(1000).map(move |value| format!("{name}{value}")))
        }
        let values = Vec::from_iter((0..3000).map(f64::from));
        let mut items = scaled("x", &values).unwrap();
        // The memory in which the arguments came is used again.
        assert_eq!(scaled("y", &[7.0; 3000]).unwrap().last().unwrap(), "y7");
        assert_eq!(Vec::from_iter(&mut items), ["x0", "x1000", "x2000"]);
        assert_eq!(items.next(), None);
        assert_eq!(scaled("", &values).err().unwrap().kind(), io::ErrorKind::InvalidInput);
        let refused = scaled_call("", &values).spawn();
        refused.event().wait().unwrap();
        assert!(refused.wait().unwrap().is_err());
    }

    fn the_sink_runs_ahead_by_a_bounded_number_of_items_and_bytes() {
        for (bytes, most) in [(0, 70_000), (1 << 20, 33)] {
            // Each item is a round trip on COI.
            if bytes == 0 && !offload_tests::on_local() {
                continue;
            }
            process().install(|| {
                let mut items = endless(bytes);
                assert_eq!(items.nth(2).unwrap().len(), bytes);
                thread::sleep(A_WHILE);
                let made = settled(|| progress().0);
                assert!(made > 3 && made <= 3 + most, "{made}");
                drop(items);
                assert!(progress().1);
            });
        }
    }

    fn an_item_leaves_before_the_next_is_started_and_a_drop_does_not_wait() {
        #[offload]
        fn one_then_wait(gate: Gate) -> impl Iterator<Item = u8> {
            iter::once(1).chain(iter::repeat(2).inspect(move |_| gate.pass()))
        }
        let gate = Gate::new();
        let call = one_then_wait_call(gate).spawn();
        let (event, mut items) = (call.event(), call.wait().unwrap());
        assert_eq!(items.next().unwrap().unwrap(), 1);
        gate.expect(1);
        drop(items);
        assert!(!event.wait_timeout(A_WHILE).unwrap());
        gate.open();
        event.wait().unwrap();
        assert_eq!(gate.arrivals(), 1);
    }

    fn a_crash_comes_after_the_items_before_it() {
        let results = process().install(|| Vec::from_iter(crash_after(300)));
        assert!(results[..300].iter().zip(0..).all(|(item, index)| *item.as_ref().unwrap() == index));
        assert!(results.len() == 301 && results[300].as_ref().unwrap_err().to_string().contains("crash_after"));

        // Also for a reader that comes when the sink is long gone.
        let doomed = process();
        let call = crash_after_call(300).on(&doomed).spawn();
        fails(call.event().wait(), ErrorKind::ProcessDied, &["crash_after"]);
        let mut items = call.wait().unwrap();
        assert_eq!(items.by_ref().take(300).filter(Result::is_ok).count(), 300);
        fails(items.next().unwrap(), ErrorKind::ProcessDied, &["crash_after"]);
        assert!(items.next().is_none());

        let unstarted = doomed.install(|| Vec::from_iter(crash_after(1)));
        assert!(matches!(unstarted[..], [Err(_)]));
        assert!(panic_of(|| doomed.install(|| numbers(1))).contains("numbers"));
    }

    fn any_other_failure_does_too_and_never_looks_like_the_end() {
        #[offload]
        fn faulty() -> impl Iterator<Item = u64> {
            (0..).inspect(|&n| assert!(n < 3, "too far"))
        }
        #[offload]
        fn unsendable() -> impl Iterator<Item = Option<Resident<u8>>> {
            [None, Some(Resident::new(1))].into_iter()
        }
        let mut seen = Vec::new();
        assert_eq!(panic_of(|| faulty().for_each(|n| seen.push(n))), "too far");
        assert_eq!(seen, [0, 1, 2]);
        let call = faulty_call().spawn();
        fails(call.event().wait(), ErrorKind::Panicked, &["faulty", "too far"]);
        fails(call.wait().unwrap().nth(3).unwrap(), ErrorKind::Panicked, &["faulty", "too far"]);
        fails(unsendable_call().run().unwrap().nth(1).unwrap(), ErrorKind::Misuse, &["`Vec`"]);

        let doomed = process();
        let mut items = doomed.install(|| endless(100_000));
        items.next();
        doomed.kill();
        assert!(panic_of(|| items.by_ref().count()).contains("endless"));
        assert_eq!(items.next(), None);
    }

    fn a_time_limit_is_for_each_item_and_spares_a_slow_reader() {
        let limit = Duration::from_millis(1000);
        let mut items = naps_call(vec![300, 300, 300, 300, 0, 60_000]).kill_after(limit).on(&process()).run().unwrap();
        assert_eq!(items.next().unwrap().unwrap(), 300);
        thread::sleep(limit + A_WHILE);
        assert_eq!(items.by_ref().take(4).map(Result::unwrap).sum::<u64>(), 900);
        fails(items.next().unwrap(), ErrorKind::TimedOut, &["naps"]);
    }

    fn its_handles_are_free_when_it_ends_or_is_dropped() {
        let mut buffer = Buffer::from_slice(&[7_u32; 100]).unwrap();
        assert!(stamp(&mut buffer).eq([7; 100]));
        assert!(buffer.map().iter().copied().eq(1..=100));
        assert!(stamp(&mut buffer.slice_mut(98..)).eq([99, 100]));
        assert_eq!(buffer.map()[97..], [98, 1, 2]);

        let mut long = Buffer::<u32>::zeroed(1 << 20).unwrap();
        assert_eq!(stamp(&mut long).nth(4), Some(0));
        assert!(long.map()[..5] == [1, 2, 3, 4, 5] && long.map()[(1 << 20) - 1] == 0);
        let unread = stamp_call(&mut long).enqueue().event();
        unread.wait().unwrap();

        let doomed = process();
        let items = stamp_call(&mut long).on(&doomed).run().unwrap();
        doomed.kill();
        fails(long.try_map(..), ErrorKind::Cancelled, &["stamp"]);
        drop(items);
    }

    fn a_shutdown_does_not_wait_for_its_reader() {
        let process = process();
        let mut items = endless_call(100_000).on(&process).run().unwrap();
        let mut fed = process.install(|| doubled(0..));
        assert_eq!(fed.nth(2), Some(4));
        mem::forget((fed, process.install(|| endless(100_000))));
        assert!(process.shutdown(SOON).unwrap().success());
        fails(items.find(Result::is_err).unwrap(), ErrorKind::ProcessDied, &["endless"]);
    }

    fn it_keeps_its_process_until_it_is_dropped() {
        let process = process();
        let (sink, mut items) = process.install(|| (whereabouts().0, endless(1 << 20)));
        drop(process);
        assert_eq!(items.nth(40).unwrap()[0], 40);
        drop(items);
        eventually(SOON, "the sink ends", || offload_tests::is_gone(sink));
    }

    fn it_works_on_a_pool() {
        let pool = Pool::new(&[engine()], 1).unwrap();
        pool.install(|| {
            assert!(numbers(500).map(|n| add(n, 1)).eq(1..501));
            assert!(doubled(numbers(50)).eq((0..100).step_by(2)));
            assert_eq!(sum(numbers(1000)), 499_500);
        });
    }

    fn items_is_a_stream_that_leaves_its_executor_free() {
        #[offload]
        fn gated(gate: Gate) -> impl Iterator<Item = u64> {
            (0..1000).inspect(move |&n| if n == 500 { gate.pass() })
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let gate = Gate::new();
        let reader = runtime.spawn(async move {
            let (mut items, mut total) = (gated_call(gate).await.unwrap(), 0);
            while let Some(item) = poll_fn(|context| Pin::new(&mut items).poll_next(context)).await {
                total += item.unwrap();
            }
            total
        });
        runtime.block_on(async {
            while gate.arrivals() == 0 {
                tokio::task::yield_now().await;
            }
            gate.open();
            assert_eq!(reader.await.unwrap(), 499_500);
        });
    }

    fn a_buffer_cannot_be_swapped_with_one_of_a_later_call() {
        thread_local!(static KEPT: RefCell<Option<Buffer<u32>>> = const { RefCell::new(None) });
        #[offload]
        fn park(buffer: &mut Buffer<u32>, spare: (Buffer<u32>,)) -> impl Iterator<Item = u64> {
            KEPT.set(Some(mem::replace(buffer, spare.0)));
            0..
        }
        #[offload]
        fn trade(buffer: &mut Buffer<u32>) {
            KEPT.with_borrow_mut(|kept| mem::swap(buffer, kept.as_mut().unwrap()));
        }
        let (process, [mut a, mut b, spare]) = (process(), [(); 3].map(|()| Buffer::zeroed(4).unwrap()));
        let _parked = park_call(&mut a, (spare,)).on(&process).run().unwrap();
        fails(trade_call(&mut b).on(&process).run(), ErrorKind::ProcessDied, &[]);
    }

    fn dropping_it_harms_neither_its_buffer_nor_a_guard_that_calls_back() {
        #[offload]
        fn fill<'a>(buffer: &'a mut Buffer<u32>, tell: impl Fn(bool) + 'a) -> impl Iterator<Item = u32> + 'a {
            let guard = Guard(tell);
            (1..).inspect(move |&n| {
                buffer.map_mut()[0] = n;
                guard.tick();
            })
        }
        process().install(|| {
            let (sink, mut buffer) = (pid(), Buffer::zeroed(1).unwrap());
            for taken in (0..20).map(|round| round % 4) {
                assert_eq!(fill(&mut buffer, |_| ()).take(taken).count(), taken);
                assert!(buffer.map()[0] as usize >= taken);
            }
            assert_eq!(pid(), sink);
        });
    }

    fn its_time_limit_holds_while_it_runs_inside_the_call_that_reads_it() {
        #[offload]
        fn stuck_after(count: u64) -> impl Iterator<Item = Vec<u8>> {
            (0..).map(move |n| if n < count { vec![0; 1 << 20] } else { loop { thread::park() } })
        }
        #[offload]
        fn count(items: impl Iterator<Item = Vec<u8>>) -> offload::Result<usize> {
            Ok(items.count())
        }
        let ([pipeline], mut failure) = (pipelines(&process()), None);
        let items = stuck_after_call(30).on(&pipeline).kill_after(Duration::from_secs(2)).run().unwrap();
        let mut items = items.map_while(|item| item.map_err(|error| failure = Some(error)).ok());
        fails(pipeline.install(|| count(&mut items)), ErrorKind::ProcessDied, &["stuck_after"]);
        // A call that has failed reads no more, and may have been behind.
        items.for_each(drop);
        fails(failure.map_or(Ok(()), Err), ErrorKind::TimedOut, &["stuck_after"]);
    }
}
