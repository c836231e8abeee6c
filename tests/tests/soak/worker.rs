//! One calling thread: it picks a kind of work at random, and checks all that comes back.

use std::fmt::Debug;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{panic, thread};

use fastrand::Rng;
use offload::ErrorKind::{self, Cancelled, Launch, Panicked, ProcessDied, TimedOut};
use offload::{Buffer, Resident, Result, Shared, UserEvent, as_completed, offload};

use crate::stage::{Spot, Stage};
use crate::{THREADS, pools, streams};

pub fn scrambled(x: u64) -> u64 {
    Rng::with_seed(x).u64(..)
}

#[offload]
pub fn scramble(x: u64) -> u64 {
    scrambled(x)
}

#[offload]
async fn scramble_async(x: u64) -> Result<u64> {
    Ok(scrambled(x))
}

#[offload]
fn repaint(bytes: &mut [u8], colour: u8) -> Vec<u8> {
    let old = bytes.to_vec();
    bytes.fill(colour);
    old
}

#[offload]
fn append_digit(numbers: &mut Buffer<u64>, digit: u64) {
    numbers.map_mut().iter_mut().for_each(|number| *number = *number * 10 + digit);
}

#[offload]
fn new_counter(start: u64) -> Resident<u64> {
    Resident::new(start)
}

#[offload]
fn count(counter: &mut Resident<u64>) -> u64 {
    *counter.get_mut() += 1;
    *counter.get()
}

#[offload]
fn tabulate(x: u64) -> Vec<u64> {
    (0..100).map(|index| x ^ index).collect()
}

#[offload]
fn look_up(table: &Shared<Vec<u64>>, index: usize) -> u64 {
    table[index]
}

#[offload]
fn signal(event: UserEvent) {
    event.signal();
}

/// Each thread's last ticket, and whether one was ever punched twice.
static TICKETS: [AtomicU64; THREADS] = [const { AtomicU64::new(0) }; THREADS];
static RAN_TWICE: AtomicBool = AtomicBool::new(false);

#[offload(source)]
fn punch(thread: usize, ticket: u64) {
    RAN_TWICE.fetch_or(TICKETS[thread].swap(ticket, SeqCst) == ticket, SeqCst);
}

#[offload]
fn call_back(thread: usize, ticket: u64) {
    punch(thread, ticket);
}

#[offload]
fn give_up() {
    // Unlike `panic!`, this prints nothing.
    panic::resume_unwind(Box::new("as planned"));
}

#[offload]
fn hang() {
    thread::sleep(Duration::MAX);
}

pub struct Worker<'s> {
    index: usize,
    pub random: Rng,
    pub stage: &'s Stage,
    saw_a_death: bool,
}

impl<'s> Worker<'s> {
    pub fn new(index: usize, seed: u64, stage: &'s Stage) -> Self {
        Self { index, random: Rng::with_seed(seed), stage, saw_a_death: false }
    }

    pub fn work_until(mut self, calls: u64) {
        while self.stage.tally.ended() < calls {
            let (spot, x) = (self.stage.spot(&mut self.random), self.random.u64(..));
            match self.random.usize(..1000) {
                0..160 => self.use_service(),
                160..300 => streams::any(&mut self, &spot, x),
                300..400 => self.check(spot.take(scramble_call(x)).run(), scrambled(x), &[]),
                400..450 => self.check(pollster::block_on(scramble_async(x)), scrambled(x), &[]),
                450..500 => self.burst(&spot, x),
                500..600 => self.slices(&spot),
                600..660 => self.chain(x),
                660..740 => self.buffers(),
                740..790 => self.resident(x / 2),
                790..820 => self.shared(x),
                820..840 => self.shared_result(&spot, x),
                840..900 => self.user_event(&spot, x),
                900..960 => self.reverse_call(&spot, x),
                960..996 => self.must_fail(spot.take(give_up_call()).run(), Panicked),
                996..999 => {
                    let limited = spot.take(hang_call()).kill_after(Duration::from_millis(5));
                    self.must_fail(limited.run(), TimedOut);
                }
                _ => self.stage.replace_pool(),
            }
            if std::mem::take(&mut self.saw_a_death) {
                self.stage.mend();
            }
        }
    }

    /// Counts a call, whose error must be one that a blow explains, or else one of `also`.
    #[track_caller]
    pub fn note<T>(&mut self, outcome: Result<T>, also: &[ErrorKind]) -> Option<T> {
        self.stage.tally.count(outcome.as_ref().err().map(|error| error.kind()));
        if let Err(error) = &outcome {
            assert!(
                [ProcessDied, Launch].iter().chain(also).any(|k| *k == error.kind()),
                "{error:?}"
            );
            self.saw_a_death |= error.kind() == ProcessDied;
        }
        outcome.ok()
    }

    #[track_caller]
    pub fn check<T: PartialEq + Debug>(
        &mut self,
        outcome: Result<T>,
        right: T,
        also: &[ErrorKind],
    ) {
        if let Some(value) = self.note(outcome, also) {
            assert_eq!(value, right);
        }
    }

    #[track_caller]
    fn must_fail(&mut self, outcome: Result<()>, kind: ErrorKind) {
        assert_eq!(self.note(outcome, &[kind]), None);
    }

    fn use_service(&mut self) {
        match self.random.usize(..80) {
            0..4 => pools::map(self),
            4..10 => pools::broadcast(self),
            10..20 => pools::resident(self),
            20..26 => pools::kill(self),
            _ => pools::one_call(self),
        }
    }

    fn burst(&mut self, spot: &Spot, x: u64) {
        let calls: Vec<_> = (0..32).map(|n| spot.take(scramble_call(x ^ n)).spawn()).collect();
        let victim = self.random.usize(..calls.len());
        let cancelled = calls[victim].cancel().then_some(victim);
        let mut ended = 0u32;
        for (index, outcome) in as_completed(calls) {
            assert_eq!(ended & (1 << index), 0, "a call ended twice");
            ended |= 1 << index;
            match cancelled == Some(index) {
                true => self.must_fail(outcome.map(drop), Cancelled),
                false => self.check(outcome, scrambled(x ^ index as u64), &[]),
            }
        }
        assert_eq!(ended, u32::MAX);
    }

    fn slices(&mut self, spot: &Spot) {
        let len = 1 << self.random.usize(..20);
        let old = vec![self.random.u8(..100); self.random.usize(..len)];
        let mut bytes = old.clone();
        match self.note(spot.take(repaint_call(&mut bytes, 200)).run(), &[]) {
            Some(returned) => assert!(returned == old && bytes == vec![200; old.len()]),
            None => assert!(bytes == old, "a failed call wrote back"),
        }
    }

    fn chain(&mut self, x: u64) {
        let mut calls = vec![self.stage.spot(&mut self.random).take(scramble_call(x)).spawn()];
        for link in 1..5 {
            let call = scramble_call(x ^ link as u64).after(&calls[link - 1].event());
            calls.push(self.stage.spot(&mut self.random).take(call).spawn());
        }
        let mut intact = true;
        for (link, call) in (0..).zip(calls) {
            let value = self.note(call.wait(), if intact { &[] } else { &[Cancelled] });
            assert!(value.is_none_or(|value| intact && value == scrambled(x ^ link)));
            intact = value.is_some();
        }
    }

    fn buffers(&mut self) {
        let mut numbers = Buffer::from_slice(&vec![9; 1 + self.random.usize(..3000)]).unwrap();
        let calls = [1, 2, 3, 4].map(|digit| {
            self.stage.spot(&mut self.random).take(append_digit_call(&mut numbers, digit)).enqueue()
        });
        let seen = numbers.try_map(..);
        let all_ran = calls.map(|call| self.note(call.wait(), &[Cancelled])) == [Some(()); 4];
        match seen {
            Ok(numbers) => assert!(all_ran && numbers.iter().all(|&number| number == 91234)),
            Err(error) => assert_eq!(error.kind(), Cancelled, "{error}"),
        }
    }

    fn resident(&mut self, start: u64) {
        let made = new_counter_call(start).on(&self.stage.process(&mut self.random)).run();
        let Some(mut counter) = self.note(made, &[]) else { return };
        let calls = [1, 2, 3].map(|times| (times, count_call(&mut counter).enqueue()));
        drop(counter);
        calls.into_iter().for_each(|(times, call)| self.check(call.wait(), start + times, &[]));
    }

    fn shared(&mut self, x: u64) {
        let table = Shared::new((0..100).map(|index| x ^ index).collect::<Vec<_>>()).unwrap();
        let calls = [0, 50, 99].map(|index| {
            (index, self.stage.spot(&mut self.random).take(look_up_call(&table, index)).spawn())
        });
        drop(table);
        calls.into_iter().for_each(|(index, call)| self.check(call.wait(), x ^ index as u64, &[]));
    }

    fn shared_result(&mut self, spot: &Spot, x: u64) {
        let table = spot.take(tabulate_call(x)).share();
        let call = self.stage.spot(&mut self.random).take(look_up_call(&table, 7)).spawn();
        // Its maker may have failed, or its only copy be lost.
        self.check(call.wait(), x ^ 7, &[Cancelled]);
        match Shared::try_get(&table) {
            Ok(table) => assert_eq!(table[99], x ^ 99),
            Err(error) => _ = self.note(Err::<(), _>(error), &[Cancelled]),
        }
    }

    /// The signaller goes first, since both calls may be in one pipeline.
    fn user_event(&mut self, spot: &Spot, x: u64) {
        let event = UserEvent::new();
        let held = scramble_call(x).after(&event.event());
        let signaller = spot.take(signal_call(event)).spawn();
        let held = self.stage.spot(&mut self.random).take(held).run();
        let signalled = self.note(signaller.wait(), &[]).is_some();
        self.check(held, scrambled(x), if signalled { &[] } else { &[Cancelled] });
    }

    fn reverse_call(&mut self, spot: &Spot, ticket: u64) {
        self.check(spot.take(call_back_call(self.index, ticket)).run(), (), &[]);
        assert!(!RAN_TWICE.load(SeqCst), "a function ran twice");
    }
}
