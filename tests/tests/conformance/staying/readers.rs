//! Readers, writers and seekers as parameters.

use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use offload::{ErrorKind, offload};
use offload_tests::tests;

use super::*;
use crate::support::*;

/// Notes what is done to it, and gives the errors that it has been told to.
#[derive(Default)]
struct Spy {
    log: Vec<String>,
    errors: Vec<io::Error>,
}

impl Spy {
    fn note<T>(&mut self, what: String, result: T) -> io::Result<T> {
        self.log.push(what);
        self.errors.pop().map_or(Ok(result), Err)
    }
}

impl Read for Spy {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        into[..2].copy_from_slice(b"ab");
        self.note(format!("read {}", into.len()), 2)
    }
}

impl Write for Spy {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(format!("write {bytes:?}"), 1)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note("flush".into(), ())
    }
}

impl Seek for Spy {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.note(format!("{to:?}"), u64::MAX)
    }
}

#[offload]
fn copy(mut from: impl Read, to: impl Write, at_once: usize) -> io::Result<u64> {
    io::copy(&mut from, &mut BufWriter::with_capacity(at_once, to))
}

tests! {
    fn each_operation_is_done_exactly_as_asked() {
        #[offload]
        fn exercise<F: Read + Write + Seek>(file: &mut F) -> io::Result<String> {
            let mut bytes = *b"-----";
            let counts = (file.read(&mut bytes)?, file.write(&[1, 2])?, file.write(&[])?, file.flush()?);
            let places = [SeekFrom::Start(u64::MAX), SeekFrom::End(-3), SeekFrom::Current(4)];
            assert!(places.into_iter().all(|to| file.seek(to).is_ok_and(|at| at == u64::MAX)));
            Ok(format!("{counts:?} {}", bytes.escape_ascii()))
        }
        let mut spy = Spy::default();
        assert_eq!(exercise(&mut spy).unwrap(), "(2, 1, 1, ()) ab---");
        let start = format!("Start({})", u64::MAX);
        assert_eq!(spy.log, ["read 5", "write [1, 2]", "write []", "flush", &start, "End(-3)", "Current(4)"]);
    }

    fn its_errors_come_back() {
        #[offload]
        fn errors(from: &mut dyn Read) -> [String; 3] {
            [(); 3].map(|()| from.read(&mut [0; 4]).unwrap_err()).map(|it| format!("{:?} {:?} {it}", it.kind(), it.raw_os_error()))
        }
        let (gone, garbled) = (io::Error::from_raw_os_error(libc::ENOENT), io::Error::new(io::ErrorKind::InvalidData, "torn"));
        let errors = errors(&mut Spy { errors: vec![io::ErrorKind::Interrupted.into(), garbled, gone], log: vec![] });
        assert!(errors[0].starts_with("NotFound Some(2)") && errors[2].starts_with("Interrupted None"), "{errors:?}");
        assert_eq!(errors[1], "InvalidData None torn");
    }

    fn data_of_any_size_goes_there_and_back() {
        let data = Vec::from_iter((0..3_000_000_u32).map(|at| (at % 251) as u8));
        for (len, at_once) in [(0, 8192), (1, 8192), (100_000, 8192), (data.len(), 1 << 20)] {
            let mut echo = Vec::new();
            assert_eq!(copy(&data[..len], &mut echo, at_once).unwrap(), len as u64);
            assert!(echo == data[..len]);
        }
    }

    fn what_was_not_read_stays_with_the_caller() {
        #[offload]
        fn magic(from: &mut impl Read) -> io::Result<[u8; 3]> {
            let mut magic = [0; 3];
            from.read_exact(&mut magic).map(|()| magic)
        }
        let mut text = Cursor::new("GIF89a");
        assert_eq!((&magic(&mut text).unwrap(), text.position()), (b"GIF", 3));
    }

    fn a_sibling_drops_its_writer_before_it_gives_the_result() {
        struct Late(Arc<Mutex<Vec<u8>>>);
        impl Write for Late {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                thread::sleep(A_WHILE);
                self.0.lock().unwrap().write(bytes)
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let written = Arc::new(Mutex::new(Vec::new()));
        copy_call(&b"text"[..], BufWriter::new(Late(written.clone())), 64).run().unwrap().unwrap();
        assert_eq!(*written.lock().unwrap(), b"text");
    }

    fn a_panic_in_one_resumes_in_the_caller_and_spares_the_sink() {
        struct Faulty;
        impl Read for Faulty {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                panic!("unreadable")
            }
        }
        #[offload]
        fn copy_buffered(mut from: impl Read, to: impl Write) -> io::Result<usize> {
            let mut to = BufWriter::new(to);
            to.write_all(b"to be written while this unwinds")?;
            from.read(&mut [0])
        }
        let sink = pid();
        assert_eq!(panic_of(|| copy_buffered(Faulty, io::sink())), "unreadable");
        fails(copy_buffered_call(Faulty, io::sink()).run(), ErrorKind::Panicked, &["unreadable"]);
        assert_eq!(pid(), sink);
    }

    fn a_returned_iterator_goes_on_reading() {
        #[offload]
        fn lines(from: impl Read) -> impl Iterator<Item = io::Result<String>> {
            BufReader::with_capacity(16, from).lines()
        }
        let text = String::from_iter((0..200).map(|line| format!("line {line}\n")));
        let mut read = 0;
        for (line, expected) in lines(text.as_bytes()).zip(text.lines()) {
            assert_eq!(line.unwrap(), expected);
            read = add(read, 1);
        }
        assert_eq!(read, 200);
        assert_eq!(lines_call(Cursor::new(text)).run().unwrap().map(|it| it.unwrap().unwrap()).collect::<Vec<_>>().len(), 200);
        assert_eq!(lines(io::repeat(b'\n')).nth(40).unwrap().unwrap(), "");
    }
}
