//! The order of calls, events, and cancelling.

use std::cell::RefCell;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use offload::{CallHandle, ErrorKind, Event, Place, UserEvent, as_completed, offload};
use offload_tests::{source, succeed, tests};
use pollster::block_on;

use crate::support::*;

thread_local!(static LOG: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) });

#[offload]
fn log(entry: u32) {
    LOG.with_borrow_mut(|log| log.push(entry));
}

#[offload]
fn logged() -> Vec<u32> {
    LOG.take()
}

#[offload]
fn signal(event: UserEvent) {
    event.signal();
}

tests! {
    fn a_pipeline_runs_far_more_calls_than_its_lane_holds_in_order() {
        let [pipeline] = pipelines(&process());
        let gate = Gate::new();
        wait_at_call(gate).on(&pipeline).spawn();
        for entry in 0..3000 {
            log_call(entry).on(&pipeline).spawn();
        }
        gate.open();
        assert_eq!(pipeline.install(logged), Vec::from_iter(0..3000));
    }

    fn threads_that_share_a_pipeline_each_keep_their_order_and_their_results() {
        let [pipeline] = pipelines(&process());
        thread::scope(|scope| {
            for id in 0..4 {
                let pipeline = &pipeline;
                scope.spawn(move || pipeline.install(|| {
                    for step in 0..200 {
                        let sum = add_call(id.into(), step.into()).spawn();
                        if step % 3 == 0 { log(id * 1000 + step) } else { drop(log_call(id * 1000 + step).spawn()) }
                        assert_eq!(sum.wait().unwrap(), u64::from(id + step));
                    }
                }));
            }
        });
        let all = pipeline.install(logged);
        for id in 0..4 {
            let own = all.iter().filter(|entry| *entry / 1000 == id).map(|entry| entry % 1000);
            assert_eq!(Vec::from_iter(own), Vec::from_iter(0..200));
        }
    }

    fn results_may_be_taken_in_any_order_and_on_any_thread() {
        let calls: Vec<_> = (0..100).map(|n| (n, add_call(n, n).spawn())).collect();
        let check = |(n, call): (u64, CallHandle<'_, u64>)| assert_eq!(call.wait().unwrap(), 2 * n);
        thread::spawn(move || calls.into_iter().rev().for_each(check)).join().unwrap();
    }

    fn a_call_does_nothing_until_it_is_run() {
        let [pipeline] = pipelines(&process());
        let (late, never) = (log_call(1).on(&pipeline), log_call(2).on(&pipeline));
        pipeline.install(|| log(0));
        drop(never);
        late.run().unwrap();
        assert_eq!(pipeline.install(logged), [0, 1]);
    }

    fn spawn_copies_its_arguments_and_only_wait_writes_back() {
        #[offload]
        fn accumulate(from: &[u32], into: &mut [u32]) {
            into.iter_mut().zip(from).for_each(|(into, from)| *into += from);
        }
        let (mut from, mut into, start) = (vec![1; 50_000], vec![10; 50_000], UserEvent::new());
        let call = accumulate_call(&from, &mut into).after(&start.event()).spawn();
        from.fill(5);
        start.signal();
        call.wait().unwrap();
        assert_eq!(into, [11; 50_000]);

        let dropped = accumulate_call(&from, &mut into).spawn().event();
        dropped.wait().unwrap();
        let forgotten = accumulate_call(&from, &mut into).spawn();
        let event = forgotten.event();
        std::mem::forget(forgotten);
        event.wait().unwrap();
        assert_eq!(into, [11; 50_000]);

        fails(accumulate_call(&from, &mut into).enqueue().wait(), ErrorKind::Misuse, &["spawn"]);
    }

    fn large_arguments_may_queue_behind_large_unread_results() {
        #[offload]
        fn doubled(values: &[u8]) -> Vec<u8> {
            [values, values].concat()
        }
        let calls: Vec<_> = (0..24).map(|n| doubled_call(&vec![n; (1 << 20) + usize::from(n)]).spawn()).collect();
        for (n, call) in (0..24).zip(calls) {
            assert!(call.wait().unwrap() == vec![n; (2 << 20) + 2 * usize::from(n)]);
        }
    }

    fn a_call_waits_for_events_of_other_pipelines_and_processes() {
        let (a, b) = (process(), process());
        let ([first, second], gates) = (pipelines(&a), [Gate::new(), Gate::new(), Gate::new()]);
        let earlier = [wait_at_call(gates[0]).on(&first).spawn(), wait_at_call(gates[1]).on(&b).spawn()];
        let later = wait_at_call(gates[2]).on(&second).after(&earlier[0].event()).after(&earlier[1].event()).spawn();
        let behind = log_call(1).on(&second).spawn();
        for gate in &gates[..2] {
            assert!(!behind.event().wait_timeout(A_WHILE).unwrap());
            assert_eq!(gates[2].arrivals(), 0);
            gate.open();
        }
        // Nobody waits for any of the calls here.
        gates[2].expect(1);
        gates[2].open();
        assert_eq!(later.wait().unwrap(), a.id());
        behind.wait().unwrap();
    }

    fn a_wait_that_times_out_harms_nothing() {
        let gate = Gate::new();
        let call = wait_at_call(gate).spawn();
        for limit in [Duration::ZERO, Duration::from_millis(10)] {
            assert!(!call.event().wait_timeout(limit).unwrap());
        }
        let next = add_call(20, 22).spawn();
        gate.open();
        assert_eq!(next.wait().unwrap(), 42);
        assert!(call.event().wait_timeout(Duration::MAX).unwrap());
        assert_eq!(call.wait().unwrap(), pid());
    }

    fn wait_any_gives_the_first_to_end_and_wait_all_waits_for_the_last() {
        let ([a, b], gate) = (pipelines(&process()), Gate::new());
        let events = [wait_at_call(gate).on(&a).spawn().event(), boom_call().on(&b).spawn().event()];
        assert_eq!(Event::wait_any(&events).unwrap(), 1);
        let all = thread::spawn(move || Event::wait_all(&events));
        thread::sleep(A_WHILE);
        assert!(!all.is_finished());
        gate.open();
        fails(all.join().unwrap(), ErrorKind::Panicked, &["boom"]);
        Event::wait_all(&[]).unwrap();
        fails(Event::wait_any(&[]), ErrorKind::Misuse, &["at least one"]);
    }

    fn calls_handles_and_events_can_be_awaited() {
        let start = UserEvent::new();
        let call = add_call(1, 2).after(&start.event()).spawn();
        let signaller = thread::spawn(move || {
            thread::sleep(A_WHILE);
            start.signal();
        });
        block_on(async {
            call.event().await.unwrap();
            assert_eq!(call.await.unwrap(), 3);
            assert_eq!(add_call(3, 4).await.unwrap(), 7);
            fails(boom_call().spawn().event().await, ErrorKind::Panicked, &["boom"]);
        });
        signaller.join().unwrap();
    }

    fn a_handle_that_has_been_awaited_still_answers() {
        let mut handle = add_call(2, 3).on(&process()).spawn();
        assert_eq!(block_on(&mut handle).unwrap(), 5);
        assert!(!handle.cancel());
        handle.event().wait().unwrap();
    }

    fn as_completed_gives_results_as_they_come() {
        let (lines, gates) = (pipelines::<3>(&process()), [Gate::new(), Gate::new(), Gate::new()]);
        let mut results = as_completed((0..3).map(|n| wait_at_call(gates[n]).on(&lines[n]).spawn()));
        for n in [2, 0, 1] {
            gates[n].open();
            let (index, result) = results.next().unwrap();
            assert_eq!((index, result.is_ok()), (n, true));
        }
        assert!(results.next().is_none());
    }

    fn a_failure_cancels_what_waits_for_it_and_nothing_else() {
        let [a, b] = pipelines(&process());
        let failed = boom_call().on(&a).spawn();
        let second = log_call(1).on(&b).after(&failed.event()).spawn();
        let third = log_call(2).on(&b).after(&second.event()).spawn();
        log_call(3).on(&b).run().unwrap();
        fails(second.wait(), ErrorKind::Cancelled, &["log", "boom"]);
        fails(third.wait(), ErrorKind::Cancelled, &["log", "boom"]);
        fails(log_call(4).on(&b).after(&failed.event()).run(), ErrorKind::Cancelled, &["boom"]);
        assert_eq!(b.install(logged), [3]);
    }

    fn cancel_stops_exactly_the_calls_that_have_not_started() {
        let ([pipeline], gate, never) = (pipelines(&process()), Gate::new(), UserEvent::new());
        let running = wait_at_call(gate).on(&pipeline).spawn();
        let in_sink = [1, 2].map(|entry| log_call(entry).on(&pipeline).spawn());
        let in_source = log_call(3).on(&pipeline).after(&never.event()).spawn();
        let last = log_call(4).on(&pipeline).spawn();
        gate.expect(1);
        assert!(!running.cancel());
        let [cancelled, kept] = in_sink;
        for call in [cancelled, in_source] {
            assert!(call.cancel());
            fails(call.wait(), ErrorKind::Cancelled, &["log"]);
        }
        gate.open();
        last.event().wait().unwrap();
        assert!(!last.cancel());
        assert!(running.wait().is_ok() && kept.wait().is_ok());
        assert_eq!(pipeline.install(logged), [2, 4]);
    }

    fn a_cancel_that_races_the_call_tells_the_truth() {
        let [pipeline] = pipelines(&process());
        let calls: Vec<_> = (0..200).map(|entry| {
            let call = log_call(entry).on(&pipeline).spawn();
            (entry, call.cancel(), call)
        }).collect();
        let ran = calls.into_iter().filter_map(|(entry, cancelled, call)| {
            assert_eq!(call.wait().is_err(), cancelled);
            (!cancelled).then_some(entry)
        });
        assert_eq!(Vec::from_iter(ran), pipeline.install(logged));
    }

    fn a_sink_signals_a_user_event() {
        let ([a, b], event) = (pipelines(&process()), UserEvent::new());
        let held = add_call(1, 1).on(&a).after(&event.event()).spawn();
        assert!(!held.event().wait_timeout(A_WHILE).unwrap());
        signal_call(event.clone()).on(&b).spawn();
        assert_eq!(held.wait().unwrap(), 2);
        event.signal();
        event.event().wait().unwrap();
    }

    fn a_sink_keeps_user_events_from_inside_another_value() {
        static KEPT: Mutex<Vec<UserEvent>> = Mutex::new(Vec::new());
        #[offload]
        fn keep(events: Vec<Option<UserEvent>>) {
            KEPT.lock().unwrap().extend(events.into_iter().flatten());
        }
        #[offload]
        fn let_go(signalled: bool) {
            let event = KEPT.lock().unwrap().pop().unwrap();
            thread::spawn(move || signalled.then(|| event.signal())).join().unwrap();
        }
        let (process, handles) = (process(), [(); 3].map(|()| UserEvent::new()));
        let [lost, dropped, signalled] = handles.each_ref().map(UserEvent::event);
        process.install(|| keep(handles.map(Some).into()));
        assert!(!signalled.wait_timeout(A_WHILE).unwrap());
        process.install(|| (let_go(true), let_go(false)));
        assert!(signalled.wait_timeout(Duration::ZERO).unwrap());
        fails(dropped.wait(), ErrorKind::Cancelled, &["UserEvent"]);
        assert!(!lost.wait_timeout(Duration::ZERO).unwrap());
        process.kill();
        fails(lost.wait(), ErrorKind::Cancelled, &["UserEvent"]);
    }

    fn dropping_an_unsignalled_user_event_cancels_its_waiters() {
        let event = UserEvent::new();
        let (waiter, clone) = (add_call(1, 1).after(&event.event()).spawn(), event.clone());
        drop(event);
        assert!(!waiter.event().wait_timeout(A_WHILE).unwrap());
        drop(clone);
        fails(waiter.wait(), ErrorKind::Cancelled, &["add", "UserEvent"]);
    }

    fn a_user_event_cannot_come_back_from_a_sink() {
        #[offload]
        fn echo(event: UserEvent) -> UserEvent {
            event
        }
        fails(echo_call(UserEvent::new()).run(), ErrorKind::Misuse, &["UserEvent"]);
    }

    fn an_abandoned_async_call_holds_up_no_later_one() {
        #[offload]
        async fn pass_async(gate: Option<Gate>) -> bool {
            gate.map(Gate::pass).is_some()
        }
        let (process, gate) = (process(), Gate::new());
        process.install(|| {
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            assert!(std::pin::pin!(pass_async(Some(gate))).poll(&mut context).is_pending());
            gate.expect(1);
            assert!(!block_on(pass_async(None)));
        });
        gate.open();
    }

    fn reporting_a_failure_needs_no_lock_on_stderr() {
        let (_, stderr) = succeed(&mut source(|| {
            let (_held, start) = (std::io::stderr().lock(), UserEvent::new());
            boom_call().after(&start.event()).spawn();
            let next = add_call(1, 1).spawn().event();
            start.signal();
            next.wait().unwrap();
        }));
        assert!(stderr.contains("nobody waited"), "{stderr}");
    }

    fn only_a_failure_that_nobody_looks_at_is_reported() {
        #[offload]
        fn refuse(name: String) {
            std::panic::resume_unwind(Box::new(name));
        }
        let (_, stderr) = succeed(&mut source(|| {
            refuse_call("ignored".into()).spawn();
            refuse_call("waited for".into()).spawn().wait().unwrap_err();
            refuse_call("watched".into()).spawn().event().wait().unwrap_err();
            assert_eq!(add(1, 1), 2);
            thread::sleep(A_WHILE);
        }));
        let reports: Vec<_> = stderr.lines().filter(|line| line.starts_with("offload:")).collect();
        assert!(matches!(reports[..], [report] if report.ends_with("ignored")), "{stderr}");
    }
}
