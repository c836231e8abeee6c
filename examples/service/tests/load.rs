//! The service under load, through its socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use libwebp_sys::{WebPEncodeLosslessRGB, WebPFree};

/// For anything that should happen at once.
const PATIENCE: Duration = Duration::from_secs(60);

/// A time limit that no test reaches.
const AN_HOUR: &str = "3600";

struct Service {
    child: Child,
    address: String,
}

impl Service {
    fn start(time_limit: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_offload-service"));
        command.args(["0", time_limit]).env("SIMULATE_FAULTS", "1").stdout(Stdio::piped());
        let mut service = Self { child: command.spawn().unwrap(), address: String::new() };
        let line = BufReader::new(service.child.stdout.take().unwrap()).lines().next();
        service.address = line.unwrap().unwrap().replace("listening on ", "");
        service
    }

    /// Sends a request, and leaves its answer unread.
    fn send(&self, what: &str, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "{what} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    fn ask(&self, what: &str, body: &[u8]) -> (u16, String) {
        let mut answer = String::new();
        self.send(what, body).read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.trim().to_owned())
    }

    fn upload(&self, file: &[u8]) -> (u16, String) {
        self.ask("POST /colour", file)
    }

    fn check_good_upload(&self, shade: u8) {
        assert_eq!(self.upload(&picture(shade)), (200, format!("64x48 #{shade:02x}8040")));
    }

    fn await_stats(&self, words: &[&str]) {
        let start = Instant::now();
        while let (_, stats) = self.ask("GET /stats", b"")
            && !words.iter().all(|word| stats.contains(word))
        {
            assert!(start.elapsed() < PATIENCE, "{stats} has not all of {words:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A WebP file of 64 by 48 pixels, whose mean colour is `shade`, 128, 64.
fn picture(shade: u8) -> Vec<u8> {
    let (pixels, mut file) = ([shade, 100, 0, shade, 156, 128].repeat(32 * 48), ptr::null_mut());
    // SAFETY: the pixels are as many as is said, and the file is copied before it is freed.
    unsafe {
        let len = WebPEncodeLosslessRGB(pixels.as_ptr(), 64, 48, 3 * 64, &mut file);
        assert!(len > 0);
        let copy = slice::from_raw_parts(file, len).to_vec();
        WebPFree(file.cast());
        copy
    }
}

/// A small file that claims 16,384 by 16,384 pixels.
fn bomb() -> Vec<u8> {
    let mut file = picture(0);
    file[21..25].copy_from_slice(&0x0fff_ffff_u32.to_le_bytes());
    file
}

#[test]
fn under_load_each_upload_gets_its_status_and_the_good_ones_all_succeed() {
    let (service, good) = (&Service::start("2"), picture(0));
    let bad: [(&[u8], u16, usize); 6] = [
        (b"crash", 500, 40),
        (b"hang", 504, 2),
        (b"GIF89a", 400, 100),
        (&good[..good.len() - 8], 400, 100),
        (&bomb(), 413, 100),
        (&vec![0; (4 << 20) + 1], 413, 5),
    ];
    thread::scope(|scope| {
        for (file, status, times) in bad {
            scope.spawn(move || {
                for _ in 0..times {
                    let answer = service.upload(file);
                    assert_eq!(answer.0, status, "{}", answer.1);
                }
            });
        }
        scope.spawn(|| {
            for _ in 0..20 {
                let _hangs_up = service.send("POST /colour", b"hang");
                thread::sleep(Duration::from_millis(20));
            }
        });
        for _ in 0..4 {
            scope.spawn(|| (0..=255).for_each(|shade| service.check_good_upload(shade)));
        }
    });
    service.await_stats(&["idle: 2,", "queued: 0,"]);
}

#[test]
fn an_upload_that_hangs_starves_no_other() {
    let service = Service::start(AN_HOUR);
    let _stuck = service.send("POST /colour", b"hang");
    service.await_stats(&["busy: 1,"]);
    (0..50).for_each(|shade| service.check_good_upload(shade));
}

#[test]
fn an_overloaded_service_refuses_at_once_and_is_free_when_its_clients_hang_up() {
    let service = Service::start(AN_HOUR);
    let stuck: Vec<_> = (0..2 + 16).map(|_| service.send("POST /colour", b"hang")).collect();
    service.await_stats(&["busy: 2,", "queued: 16,"]);
    assert_eq!(service.upload(&picture(1)).0, 503);
    drop(stuck);
    service.await_stats(&["idle: 2,", "queued: 0,"]);
    service.check_good_upload(1);
}
