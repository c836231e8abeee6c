//! The attribute's `on` and `kill_after`.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};

use offload::{ErrorKind, Place, Pool, Process, Resident, offload};
use offload_tests::tests;

use crate::support::*;

static HOME: LazyLock<Process> = LazyLock::new(process);

#[offload(on = HOME)]
fn home_pid() -> u32 {
    pid()
}

struct Probe;

#[offload(on = &*HOME, kill_after = SOON)]
impl Probe {
    fn generic<T: serde::Serialize + serde::de::DeserializeOwned>(_: T) -> u32 {
        pid()
    }

    async fn awaited() -> u32 {
        pid()
    }

    fn relayed(input: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
        input.map(|_| pid())
    }

    fn beside(_: &Resident<()>) -> u32 {
        pid()
    }
}

tests! {
    fn every_kind_of_call_goes_to_the_place_in_the_attribute() {
        let pids = [home_pid(), home_pid_call().spawn().wait().unwrap(), Probe::generic(1), pollster::block_on(Probe::awaited())];
        assert_eq!(pids, [HOME.id(); 4]);
        assert!(Probe::relayed(0..2).eq([HOME.id(); 2]));
        assert_ne!(pid(), HOME.id());
    }

    fn it_comes_after_a_resident_and_on_and_before_install() {
        #[offload]
        fn make() -> Resident<()> {
            Resident::new(())
        }
        let (other, pool) = (process(), pool(1));
        assert_eq!(other.install(home_pid), HOME.id());
        assert_eq!(home_pid_call().on(&other).run().unwrap(), other.id());
        assert_eq!(Probe::beside(&other.install(make)), other.id());
        let member = pool.install(pid);
        assert!(pool.map(0..50, |_| home_pid_call()).chain(pool.broadcast(home_pid_call)).all(|pid| pid.unwrap() == member));
        let prepared = pool_of(1).prepare(|| home_pid_call().run().map(|pid| assert_ne!(pid, HOME.id())));
        prepared.build().unwrap();
    }

    fn a_place_that_no_call_needs_is_not_started() {
        static UNUSED: LazyLock<Pool> = LazyLock::new(|| panic!("it was started"));
        #[offload(on = UNUSED)]
        fn one() -> u32 {
            1
        }
        assert_eq!(one_call().on(&process()).run().unwrap(), 1);
    }

    fn a_plain_call_and_an_async_fn_get_the_time_limit_and_a_call_may_set_another() {
        static POOL: LazyLock<Pool> = LazyLock::new(|| pool_of(1).lazy());
        #[offload(kill_after = A_WHILE, on = POOL)]
        fn nap(times: u32) -> offload::Result<()> {
            std::thread::sleep(times * A_WHILE);
            Ok(())
        }
        #[offload(on = POOL, kill_after = A_WHILE)]
        async fn stall() -> offload::Result<()> {
            hang();
            Ok(())
        }
        fails(nap(u32::MAX), ErrorKind::TimedOut, &["nap", "100ms"]);
        fails(pollster::block_on(stall()), ErrorKind::TimedOut, &["stall", "100ms"]);
        nap_call(2).kill_after(SOON).run().unwrap().unwrap();
    }

    fn dropping_the_future_of_an_async_fn_is_dropping_its_handle() {
        static POOL: LazyLock<Pool> = LazyLock::new(|| pool_of(1).kill_on_drop().lazy());
        #[offload(on = POOL)]
        async fn stall(gate: Gate) {
            gate.pass();
        }
        let gate = Gate::new();
        {
            let mut future = pin!(stall(gate));
            assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            gate.expect(1);
        }
        assert_eq!((POOL.install(|| add(1, 1)), POOL.stats().restarts), (2, 1));
        gate.open();
    }
}
