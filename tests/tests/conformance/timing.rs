//! What happens at a bad moment: a stop of the source, a cancellation, a thread's end, a crash next door.

use std::cell::RefCell;
use std::future::Future;
use std::io::{BufRead, BufReader};
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use offload::{Buffer, ErrorKind, Place, Resident, UserEvent, offload};
use offload_tests::{alone, eventually, on_local, send_signal, source, tests};

use crate::support::*;

#[offload]
fn announce_and_nap(time: Duration) -> u32 {
    announce();
    thread::sleep(time);
    std::process::id()
}

#[offload(source)]
fn announce() {
    println!("running");
}

#[offload]
fn fill(buffer: &mut Buffer<u8>, value: u8) {
    buffer.map_mut().fill(value);
}

#[offload]
fn keep(value: u64) -> Resident<u64> {
    Resident::new(value)
}

#[offload]
fn read(value: &Resident<u64>) -> u64 {
    *value.get()
}

#[offload]
fn crash_after(gate: Gate) {
    gate.pass();
    std::process::abort();
}

#[offload]
fn signal_all(events: Vec<UserEvent>) {
    events.iter().for_each(UserEvent::signal);
}

tests! {
    fn a_call_that_ends_while_the_source_is_stopped_is_not_killed() {
        let mut command = source(|| {
            let process = process();
            let nap = || {
                let call = announce_and_nap_call(Duration::from_millis(200));
                call.on(&process).kill_after(Duration::from_millis(900))
            };
            // An emulator is slow the first time.
            announce_and_nap_call(Duration::ZERO).on(&process).run().unwrap();
            for _ in 0..2 {
                assert_eq!(nap().run().unwrap(), process.id());
                assert_eq!(nap().spawn().wait().unwrap(), process.id());
                nap().spawn().event().wait().unwrap();
            }
        });
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let stop = |_| {
            thread::sleep(Duration::from_millis(50));
            send_signal(child.id(), libc::SIGSTOP);
            thread::sleep(Duration::from_millis(1200));
            send_signal(child.id(), libc::SIGCONT);
        };
        let stops = lines.filter(|line| line.ends_with("running")).skip(1).map(stop).count();
        assert!(child.wait().unwrap().success());
        assert_eq!(stops, 6);
    }

    fn a_writer_that_is_cancelled_while_its_buffer_travels_changes_no_mapped_byte() {
        let (process, mut random) = (process(), fastrand::Rng::with_seed(1));
        let mut buffer = Buffer::<u8>::zeroed(1 << 20).unwrap();
        for round in 0..30 {
            buffer.map_mut().fill(round);
            let call = fill_call(&mut buffer, 255).on(&process).enqueue();
            thread::sleep(Duration::from_micros(random.u64(..400)));
            let expected = if call.cancel() { round } else { 255 };
            buffer.clear_poison();
            buffer.map_mut()[0] = 100;
            let first = buffer.map();
            add_call(1, 2).on(&process).run().unwrap();
            assert_eq!(buffer.map()[0], 100);
            assert!(first[0] == 100 && first[1..].iter().all(|&byte| byte == expected));
        }
    }

    fn calls_that_are_cancelled_behind_an_event_give_their_memory_back() {
        if !on_local() {
            return;
        }
        alone(|| {
            let (never, mut buffer) = (UserEvent::new(), Buffer::<u8>::zeroed(1).unwrap());
            let first = fill_call(&mut buffer, 1).after(&never.event()).enqueue();
            let before = offload_tests::private_memory();
            for _ in 0..150_000 {
                assert!(add_call(1, 2).after(&never.event()).spawn().cancel());
                assert!(fill_call(&mut buffer, 2).enqueue().cancel());
            }
            let grown = offload_tests::private_memory().saturating_sub(before);
            assert!(grown < 4 << 20, "{grown} bytes");
            never.signal();
            first.wait().unwrap();
            fails(buffer.try_map(..), ErrorKind::Cancelled, &["poisoned", "fill"]);
        });
    }

    fn the_destructor_of_a_thread_local_can_make_calls() {
        static DONE: AtomicU32 = AtomicU32::new(0);
        struct Late(offload::Process);
        impl Drop for Late {
            fn drop(&mut self) {
                assert_eq!(self.0.install(pid), self.0.id());
                assert_eq!(read(&self.0.install(|| keep(7))), 7);
                let event = UserEvent::new();
                signal_all_call(vec![event.clone()]).on(&self.0).spawn();
                event.event().wait().unwrap();
                DONE.fetch_add(1, SeqCst);
            }
        }
        thread_local!(static LATE: RefCell<Option<Late>> = const { RefCell::new(None) });
        alone(|| {
            let process = process();
            let use_everything = || drop(Late(process.clone()));
            // Destructors run in one order or its reverse, so one of the two comes after the runtime's.
            for comes_first in [true, false] {
                let body = || {
                    if !comes_first {
                        use_everything();
                    }
                    LATE.set(Some(Late(process.clone())));
                    use_everything();
                };
                thread::scope(|scope| scope.spawn(body).join().unwrap());
            }
            assert_eq!(DONE.load(SeqCst), 5);
        });
    }

    fn a_waker_that_panics_harms_no_other_call() {
        struct Faulty(AtomicU32);
        impl Wake for Faulty {
            fn wake(self: Arc<Self>) {
                self.0.fetch_add(1, SeqCst);
                panic!("a faulty waker");
            }
        }
        let (process, faulty) = (process(), Arc::new(Faulty(AtomicU32::new(0))));
        let waker = Waker::from(faulty.clone());
        for round in 1..=3 {
            let gate = Gate::new();
            let mut first = pin!(wait_at_call(gate).on(&process).spawn());
            assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            let second = add_call(1, 2).on(&process).spawn();
            gate.open();
            eventually(SOON, "it is woken", || faulty.0.load(SeqCst) == round);
            assert_eq!(pollster::block_on(second).unwrap(), 3);
            assert_eq!(pollster::block_on(first).unwrap(), process.id());
        }
    }

    fn a_call_that_dies_of_another_names_the_one_that_crashed() {
        let process = process();
        let ([ours, theirs], [held, crashing]) = (pipelines(&process), [Gate::new(), Gate::new()]);
        let running = wait_at_call(held).on(&ours).spawn();
        let queued = add_call(1, 2).on(&ours).spawn();
        let culprit = crash_after_call(crashing).on(&theirs).spawn();
        held.expect(1);
        crashing.open();
        let error = fails(culprit.wait(), ErrorKind::ProcessDied, &["crash_after` failed"]);
        assert!(!error.to_string().contains("wait_at"), "{error}");
        // COI tells nothing of a dead sink but its status.
        let known: &[_] = if engine().to_string().starts_with("coi") { &[] } else { &["crash_after"] };
        fails(running.wait(), ErrorKind::ProcessDied, &[&["wait_at"], known].concat());
        fails(queued.wait(), ErrorKind::ProcessDied, &[&["add` did not run"], known].concat());
        held.open();
    }

    fn many_events_in_one_argument_keep_their_identities() {
        let events = [(); 3].map(|()| UserEvent::new());
        signal_all(vec![events[2].clone(), events[0].clone(), events[2].clone()]);
        let fired = events.map(|event| event.event().wait_timeout(Duration::ZERO).unwrap());
        assert_eq!(fired, [true, false, true]);
    }
}
