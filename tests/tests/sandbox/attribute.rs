//! `#[offload(sandbox)]`.

use std::io::Read;
use std::sync::LazyLock;
use std::{fs, io, process};

use offload::{Engine, ErrorKind, Place, Pool, Process, Resident, Sandbox, offload, set_default};
use offload_tests::{alone, die_of, source, succeed, tests};

use crate::support::{add, builder, confined, fails, links};

/// Its process, and whether that can list the root folder.
type Whereabouts = (u32, bool);

fn look() -> Whereabouts {
    (process::id(), fs::read_dir("/").is_ok())
}

#[offload(sandbox)]
fn inside() -> offload::Result<Whereabouts> {
    Ok(look())
}

#[offload]
fn outside() -> Whereabouts {
    look()
}

#[offload(sandbox)]
fn crash() -> io::Result<()> {
    die_of(libc::SIGSEGV)
}

fn unconfined() -> Process {
    Process::new(&Engine::local()).unwrap()
}

tests! {
    fn every_kind_of_function_of_a_crate_goes_to_its_one_sandbox() {
        #[offload(sandbox)]
        async fn later() -> Whereabouts {
            look()
        }
        #[offload(sandbox)]
        fn generic<T: offload::Pod>(_: &[T]) -> Whereabouts {
            look()
        }
        #[offload(sandbox)]
        fn for_each_byte(from: impl Read, seen: impl Fn(u8)) -> impl Iterator<Item = Whereabouts> {
            io::read_to_string(from).unwrap().into_bytes().into_iter().map(seen).map(|()| look())
        }
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Parser(Resident<u8>);
        #[offload(sandbox)]
        impl Parser {
            fn new() -> Self {
                Self(Resident::new(0))
            }
            fn home(&self) -> Whereabouts {
                look()
            }
        }
        alone(|| {
            let sandbox = pollster::block_on(later());
            assert!(!sandbox.1 && outside().1);
            let all = [inside().unwrap(), generic(&[1u8]), Parser::new().home(), inside_call().spawn().wait().unwrap().unwrap()];
            assert_eq!(all, [sandbox; 4]);
            assert_eq!(Vec::from_iter(for_each_byte(&b"ab"[..], drop)), [sandbox; 2]);
            assert_ne!(strict_library::sandbox_id(), sandbox.0);
        });
    }

    fn no_default_install_or_engine_moves_it() {
        succeed(source(|| {
            let sandbox = inside().unwrap();
            set_default(unconfined()).unwrap();
            let pool = Pool::new(&[Engine::local()], 1).unwrap();
            for _ in 0..2 {
                assert!(outside().1 && pool.install(outside).1 && !sandbox.1);
                assert_eq!([inside().unwrap(), pool.install(inside).unwrap()], [sandbox; 2]);
            }
        }).env("OFFLOAD_ENGINES", "exec:false"));
    }

    fn a_crash_costs_no_other_process_and_the_sandbox_starts_again() {
        static RUNS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        #[offload(source)]
        fn count_run() -> u32 {
            RUNS.fetch_add(1, std::sync::atomic::Ordering::SeqCst)
        }
        #[offload(sandbox)]
        fn crash_once() -> Whereabouts {
            if count_run() == 0 { die_of(libc::SIGSEGV) } else { look() }
        }
        alone(|| {
            let (default, first) = (outside(), inside().unwrap());
            assert!(crash().unwrap_err().to_string().contains("SIGSEGV"));
            let second = inside().unwrap();
            assert!(second.0 != first.0 && !second.1 && outside() == default);
            assert_eq!(crash_once_call().retries(1).run().unwrap(), inside().unwrap());
        });
    }

    fn it_runs_in_any_confined_place_that_is_named() {
        static READERS: LazyLock<Pool> = LazyLock::new(|| {
            Pool::builder().add(Process::builder(&Engine::local()).sandbox(Sandbox::new().read("/")), 1).lazy()
        });
        #[offload(sandbox, on = READERS)]
        fn with_a_grant() -> Whereabouts {
            look()
        }
        assert!(with_a_grant().1);
        for engine in links() {
            let process = confined(&engine);
            assert_eq!(inside_call().on(&process).run().unwrap().unwrap(), (process.id(), false));
            let pool = Pool::builder().add(builder(&engine), 1).build().unwrap();
            let expected = pool.install(outside);
            assert!(pool.map(0..3, |_| inside_call()).all(|it| it.unwrap().unwrap() == expected));
        }
    }

    fn it_never_runs_unconfined() {
        #[offload(sandbox)]
        fn with(_: &Resident<()>) -> impl Iterator<Item = ()> {
            die_of(libc::SIGSEGV);
            #[expect(unreachable_code, reason = "it gives the result its type")]
            std::iter::empty()
        }
        #[offload]
        fn resident() -> Resident<()> {
            Resident::new(())
        }
        #[offload]
        fn by_way_of_a_sink() -> Result<Whereabouts, (bool, String)> {
            inside().map_err(|error| (error.kind() == ErrorKind::Misuse, error.to_string()))
        }
        let (process, pool) = (unconfined(), Pool::new(&[Engine::local()], 1).unwrap());
        fails(crash_call().on(&process).run(), ErrorKind::Misuse, "not confined");
        fails(with_call(&process.install(resident)).run(), ErrorKind::Misuse, "not confined");
        fails(pool.map([()], |()| crash_call()).next().unwrap(), ErrorKind::Misuse, "not confined");
        fails(pool.broadcast(crash_call).remove(0), ErrorKind::Misuse, "not confined");
        let (is_misuse, text) = process.install(by_way_of_a_sink).unwrap_err();
        assert!(is_misuse && text.contains("not confined"), "{text}");
        assert_eq!(process.install(|| add(1, 1)), 2);

        let sandbox = confined(&Engine::local());
        assert_eq!(sandbox.install(by_way_of_a_sink), Ok((sandbox.id(), false)));
    }

    fn where_there_can_be_no_sandbox_it_fails_to_launch() {
        alone(|| {
            offload_tests::refuse_system_call(libc::SYS_landlock_create_ruleset);
            fails(inside(), ErrorKind::Launch, "needs Landlock");
        });
    }
}
