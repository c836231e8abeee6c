//! Values that stay in the sink: `Resident` and `Shared`.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{panic, thread};

use offload::{ErrorKind, Place, Pool, Resident, Shared, offload};
use offload_tests::{eventually, is_gone, tests};
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Neither `Send` nor serde.
struct Counter(Rc<Cell<u32>>);

static DROPPED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

impl Drop for Counter {
    fn drop(&mut self) {
        DROPPED.lock().unwrap().push(self.0.get());
    }
}

#[offload]
fn dropped() -> Vec<u32> {
    std::mem::take(&mut DROPPED.lock().unwrap())
}

#[offload]
fn counter(start: u32) -> Resident<Counter> {
    Resident::new(Counter(Rc::new(start.into())))
}

#[offload]
fn value(counter: &Resident<Counter>) -> u32 {
    counter.get().0.get()
}

#[offload]
fn bump(counter: &mut Resident<Counter>) -> (u32, String) {
    counter.get_mut().0.update(|value| value + 1);
    whereabouts()
}

#[offload]
fn sum(a: &Resident<Counter>, b: &Resident<Counter>) -> u32 {
    value(a) + value(b)
}

/// Counts how many of it this process has decoded and dropped.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<String>")]
struct Table(Vec<String>);

static TABLES: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

impl From<Vec<String>> for Table {
    fn from(rows: Vec<String>) -> Self {
        TABLES[0].fetch_add(1, SeqCst);
        Self(rows)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        TABLES[1].fetch_add(1, SeqCst);
    }
}

tests! {
    fn a_call_goes_to_its_resident_whatever_is_installed() {
        let (home, other) = (process(), process());
        let [pipeline] = pipelines(&home);
        let (mut count, place) = pipeline.install(|| (counter(5), whereabouts()));
        assert_eq!(bump(&mut count), place);
        assert_eq!(other.install(|| bump(&mut count)), place);
        assert_eq!(bump_call(&mut count).on(&home).run().unwrap(), place);
        bump_call(&mut count).on(&pipeline).enqueue();
        assert_eq!(thread::spawn(move || sum(&count, &count)).join().unwrap(), 18);
    }

    fn dropping_the_handle_drops_the_value_after_its_calls() {
        let [pipeline] = pipelines(&process());
        let mut count = pipeline.install(|| counter(1));
        bump_call(&mut count).enqueue();
        drop(count);
        eventually(SOON, "it is dropped", || pipeline.install(dropped) == [2]);
        counter_call(7).on(&pipeline).spawn();
        eventually(SOON, "one that nobody took is dropped", || pipeline.install(dropped) == [7]);
    }

    fn a_resident_may_be_moved_in_swapped_and_returned_inside_other_values() {
        type Groups = (Option<Resident<Counter>>, Vec<Resident<Counter>>);
        #[offload]
        fn regroup(a: Resident<Counter>, b: &mut Resident<Counter>) -> Result<Groups, String> {
            Ok((Some(std::mem::replace(b, a)), vec![counter(3), counter(4)]))
        }
        #[offload]
        fn consume(counter: Resident<Counter>) -> u32 {
            value(&counter)
        }
        let [pipeline] = pipelines(&process());
        let (a, mut b) = pipeline.install(|| (counter(1), counter(2)));
        let (old, more) = regroup(a, &mut b).unwrap();
        let old = old.unwrap();
        assert_eq!([&b, &old, &more[0], &more[1]].map(value), [1, 2, 3, 4]);
        assert_eq!(pipeline.install(dropped), [0; 0]);
        assert_eq!(consume(old), 2);
        assert_eq!((pipeline.install(dropped), value(&b)), (vec![2], 1));
    }

    fn a_resident_survives_a_panic_and_not_a_crash() {
        #[offload]
        fn bump_and_panic(counter: &mut Resident<Counter>) {
            bump(counter);
            panic!("after the change");
        }
        let process = process();
        let mut count = process.install(|| counter(1));
        fails(bump_and_panic_call(&mut count).run(), ErrorKind::Panicked, &[]);
        assert_eq!(value(&count), 2);
        process.kill();
        fails(value_call(&count).run(), ErrorKind::ProcessDied, &["value"]);
    }

    fn a_resident_keeps_its_process_alive_even_before_it_arrives() {
        #[offload]
        fn counter_at(gate: Gate) -> Resident<Counter> {
            gate.pass();
            counter(8)
        }
        let (process, gate) = (process(), Gate::new());
        let (id, call) = (process.id(), counter_at_call(gate).on(&process).spawn());
        drop(process);
        thread::sleep(A_WHILE);
        gate.open();
        let count = call.wait().unwrap();
        thread::sleep(A_WHILE);
        assert_eq!(value(&count), 8);
        drop(count);
        eventually(SOON, "it ends", || is_gone(id));
    }

    fn the_pipeline_of_a_resident_is_not_lent_to_another_thread() {
        let process = process();
        let make = || process.install(|| counter(4));
        let count = thread::scope(|scope| scope.spawn(make).join().unwrap());
        let start = offload::UserEvent::new();
        let blocked = add_call(1, 1).on(&process).after(&start.event()).spawn();
        assert_eq!(value(&count), 4);
        start.signal();
        blocked.wait().unwrap();
    }

    fn a_resident_cannot_be_sent_elsewhere() {
        #[offload]
        fn nested(counters: Vec<Resident<Counter>>) -> usize {
            counters.len()
        }
        let (process, pool) = (process(), Pool::new(&[engine()], 1).unwrap());
        let [p, q] = pipelines(&process);
        let (a, b) = (p.install(|| counter(1)), q.install(|| counter(2)));
        fails(value_call(&a).on(&q).run(), ErrorKind::Misuse, &["`on`"]);
        fails(value_call(&a).on(&pool).run(), ErrorKind::Misuse, &["`on`"]);
        fails(sum_call(&a, &b).run(), ErrorKind::Misuse, &["two pipelines"]);
        fails(nested_call(vec![b]).on(&p).run(), ErrorKind::Misuse, &["`on`"]);
        assert_eq!(value(&a), 1);
    }

    fn a_resident_in_a_pool_gets_its_calls_in_its_own_process() {
        #[offload]
        fn home(_: &Resident<Counter>) -> u32 {
            std::process::id()
        }
        let pool = pool(2);
        let mut counters: Vec<_> = pool.broadcast(|| counter_call(9)).into_iter().map(Result::unwrap).collect();
        let homes = pool.broadcast(pid_call).into_iter().map(Result::unwrap);
        for (counter, pid) in counters.iter().zip(homes) {
            assert_eq!([home(counter), home_call(counter).on(&pool).run().unwrap()], [pid; 2]);
        }
        let values: Vec<_> = pool.map(0..100, |n| value_call(&counters[n % 2]).spawn()).collect();
        assert!(values.into_iter().all(|value| value.unwrap() == 9));
        let last = counters.pop().unwrap();
        drop(counters);
        let all_dropped = || pool.broadcast(dropped_call).into_iter().flat_map(Result::unwrap);
        eventually(SOON, "the first is dropped", || all_dropped().eq([9]));
        drop(pool);
        assert_eq!(value(&last), 9, "it outlives its pool");
    }

    fn a_residents_calls_take_turns_with_those_of_its_pool() {
        #[offload]
        fn arrive(_: Option<&Resident<Counter>>, runs: Runs) -> u32 {
            runs.note(0)
        }
        let (pool, gate, runs) = (pool(1), Gate::new(), Runs::new());
        let resident = pool.install(|| counter(1));
        let _first = wait_at_call(gate).on(&pool).spawn();
        gate.expect(1);
        let own = [(); 3].map(|()| arrive_call(Some(&resident), runs).spawn());
        let others = [(); 3].map(|()| arrive_call(None, runs).on(&pool).spawn());
        thread::sleep(A_WHILE);
        assert_eq!(runs.all(), []);
        gate.open();
        assert_eq!([own, others].map(|calls| calls.map(|call| call.wait().unwrap())), [[1, 3, 5], [2, 4, 6]]);
    }

    fn max_calls_retires_a_process_only_once_its_residents_are_gone() {
        let pool = pool_of(1).max_calls(2).build().unwrap();
        let (first, resident) = pool.install(|| (pid(), counter(4)));
        (0..5).for_each(|_| assert_eq!((pool.install(pid), value(&resident)), (first, 4)));
        drop(resident);
        eventually(SOON, "it ends", || is_gone(first));
        assert_ne!(pool.install(pid), first);
    }

    fn a_resident_off_its_thread_panics_or_is_refused() {
        #[offload]
        fn peek_from_a_thread(counter: &Resident<Counter>) -> bool {
            thread::scope(|scope| scope.spawn(|| value(counter)).join().is_err())
        }
        #[offload]
        fn make_on_a_thread() -> Resident<Counter> {
            thread::spawn(|| counter(1)).join().unwrap()
        }
        let count = counter(1);
        assert!(peek_from_a_thread(&count));
        fails(make_on_a_thread_call().run(), ErrorKind::Misuse, &["thread"]);
        assert!(panic::catch_unwind(panic::AssertUnwindSafe(|| count.get().0.get())).is_err());
        assert!(panic::catch_unwind(|| Resident::new(1)).is_err());
    }

    fn a_shared_value_is_sent_once_to_each_process_and_freed_with_its_last_handle() {
        #[offload]
        fn row(table: &Shared<Table>, index: usize) -> String {
            table.0[index].clone()
        }
        #[offload]
        fn tables() -> [u32; 2] {
            TABLES.each_ref().map(|count| count.load(SeqCst))
        }
        let table = Shared::new(Table((0..1000).map(|n| n.to_string()).collect())).unwrap();
        let (clone, processes) = (table.clone(), [process(), process()]);
        for process in &processes {
            let lines = pipelines::<3>(process);
            let calls: Vec<_> = (0..30).map(|n| row_call(&table, n).on(&lines[n % 3]).spawn()).collect();
            assert!(calls.into_iter().zip(&table.0).all(|(call, row)| call.wait().unwrap() == *row));
        }
        drop(table);
        assert_eq!(processes[0].install(|| (row(&clone, 999), tables())), ("999".into(), [1, 0]));
        drop(clone);
        for process in &processes {
            eventually(SOON, "it is freed", || process.install(tables) == [1, 1]);
        }
    }
}
