//! Open files as parameters and results. Only `local` can pass them.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use offload::{ErrorKind, Place, offload};
use offload_tests::{Census, Folder, alone, limit_descriptors, limited, on_local, tests};

use crate::support::*;

#[offload]
fn read_two(mut file: &File) -> io::Result<[u8; 2]> {
    let mut bytes = [0; 2];
    file.read_exact(&mut bytes).map(|()| bytes)
}

#[offload]
fn open(path: &Path) -> io::Result<File> {
    File::open(path)
}

#[offload]
fn echo(file: File) -> File {
    file
}

#[offload]
fn census() -> Census {
    Census::take()
}

fn zeros() -> File {
    File::open("/dev/zero").unwrap()
}

/// Fills this process's table of descriptors.
fn hoard() -> Vec<File> {
    limit_descriptors(100);
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

/// Defines tests that other engines skip: for them, the first test holds.
macro_rules! local_tests {
    ($(fn $name:ident() $body:block)*) => {
        tests! {$(fn $name() { if on_local() $body else { is_refused() } })*}
    };
}

/// The time limit is for each tenth.
#[test]
#[ignore = "slow"]
fn none_leaks_over_a_million_calls() {
    alone(|| {
        let process = process();
        let count = || process.install(|| (Census::take().descriptors, census().descriptors));
        process.install(|| echo(zeros()));
        let before = count();
        for process in std::iter::repeat_n(process.clone(), 10) {
            let round = || {
                (0..50_000).fold(zeros(), |file, _| read_two(&file).map(|_| echo(file)).unwrap())
            };
            limited(move || drop(process.install(round)));
        }
        assert_eq!(count(), before);
    });
}

fn is_refused() {
    fails(read_two_call(&zeros()).run(), ErrorKind::Misuse, &["read_two", "`impl Read`"]);
    fails(echo_call(zeros()).spawn().wait(), ErrorKind::Misuse, &["`impl Read`"]);
    fails(open_call(Path::new("/dev/zero")).run(), ErrorKind::Misuse, &["`impl Read`"]);
}

local_tests! {
    fn both_sides_share_the_open_file() {
        #[offload]
        fn append(file: &mut File, other: BorrowedFd<'_>, last: Option<&OwnedFd>) -> io::Result<()> {
            file.write_all(b"1")?;
            File::from(other.try_clone_to_owned()?).write_all(b"2")?;
            File::from(last.unwrap().try_clone()?).write_all(b"3")
        }
        let folder = Folder::new();
        let path = folder.join("data");
        fs::write(&path, "abcd").unwrap();
        let mut file = File::options().read(true).write(true).open(&path).unwrap();
        let returned = open(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!((&read_two(&file).unwrap(), file.stream_position().unwrap()), (b"ab", 2));
        let other = OwnedFd::from(file.try_clone().unwrap());
        append(&mut file, other.as_fd(), Some(&other)).unwrap();
        assert_eq!(io::read_to_string(echo(returned)).unwrap(), "ab123");
        assert_eq!(open(&path).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    fn a_socket_that_is_moved_closes_with_the_function() {
        #[offload]
        fn greet(mut unix: UnixStream, mut tcp: TcpStream) -> io::Result<()> {
            unix.write_all(b"unix").and(tcp.write_all(b"tcp"))
        }
        let ((ours, theirs), listener) = (UnixStream::pair().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let call = greet_call(theirs, listener.accept().unwrap().0).spawn();
        assert_eq!(io::read_to_string(ours).unwrap() + &io::read_to_string(client).unwrap(), "unixtcp");
        call.wait().unwrap().unwrap();
    }

    fn callbacks_and_iterators_pass_them_too() {
        #[offload]
        fn reopen(files: impl Iterator<Item = File>, check: impl Fn(&File) -> File) -> impl Iterator<Item = File> {
            files.map(move |file| check(&file))
        }
        let files = process().install(|| reopen(std::iter::repeat_with(zeros), |file| file.try_clone().unwrap()));
        assert_eq!(files.take(300).filter(|file| read_two(file).unwrap() == [0; 2]).count(), 300);
    }

    fn none_leaks_however_the_call_ends() {
        #[offload]
        fn fail(_: File, _: &File) -> File {
            std::panic::resume_unwind(Box::new("no"))
        }
        alone(|| {
            drop(echo_call(zeros()).spawn().wait());
            let (here, there) = (Census::take(), census());
            let gate = Gate::new();
            let first = wait_at_call(gate).spawn();
            let queued = Vec::from_iter((0..100).map(|_| echo_call(zeros()).spawn()));
            assert!(queued.iter().step_by(2).all(|call| call.cancel()));
            gate.open();
            drop((queued, first));
            for _ in 0..200 {
                read_two(&echo(zeros())).unwrap();
                fails(fail_call(zeros(), &zeros()).run(), ErrorKind::Panicked, &[]);
            }
            assert_eq!((Census::take().descriptors, census().descriptors), (here.descriptors, there.descriptors));
        });
    }

    fn running_out_of_them_is_a_limit_on_either_side() {
        #[offload]
        fn fill() -> offload::Resident<Vec<File>> {
            offload::Resident::new(hoard())
        }
        alone(|| {
            let (file, zero) = (zeros(), Path::new("/dev/zero"));
            // Before the socket that passes them has been made, and after.
            for _ in 0..2 {
                let in_the_sink = fill();
                fails(read_two_call(&file).run(), ErrorKind::Limit, &["ulimit -n"]);
                drop(in_the_sink);
                add(1, 1);
                let here = hoard();
                fails(read_two_call(&file).run(), ErrorKind::Limit, &["ulimit -n"]);
                fails(open_call(zero).run(), ErrorKind::Limit, &["ulimit -n"]);
                drop(here);
                assert_eq!(read_two(&open(zero).unwrap()).unwrap(), [0; 2]);
            }
        });
    }

    fn one_that_is_read_ahead_and_never_taken_is_closed() {
        #[offload]
        fn greet_three(peers: impl Iterator<Item = UnixStream>) -> io::Result<()> {
            peers.take(3).try_for_each(|mut peer| peer.write_all(b"hi")).map(|()| std::thread::sleep(A_WHILE))
        }
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..8).map(|_| UnixStream::pair().unwrap()).unzip();
        let process = process();
        assert_eq!(process.install(|| greet_three(theirs.into_iter())).is_ok(), on_local());
        let heard = ours.into_iter().map(|peer| io::read_to_string(peer).unwrap());
        assert_eq!(heard.collect::<String>(), if on_local() { "hihihi" } else { "" });
    }
}
