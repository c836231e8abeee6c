//! A file that is far larger than either process may grow.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use offload::{Place, Process, offload};
use offload_tests::{Folder, alone, proc_field, tests};

use crate::remote::engine;

const MIB: u64 = 1 << 20;
const SIZE: u64 = 2048 * MIB;

#[offload]
fn echo(from: impl Read, mut to: impl Write) -> io::Result<u64> {
    io::copy(&mut BufReader::with_capacity(MIB as usize, from), &mut to)
}

#[offload]
fn sink_peak() -> u64 {
    peak()
}

fn peak() -> u64 {
    proc_field("/proc/self/status", "VmHWM") << 10
}

/// Checks that it is given the bytes of a file.
struct Comparer(File, Vec<u8>);

impl Write for Comparer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.resize(bytes.len(), 0);
        self.0.read_exact(&mut self.1)?;
        assert!(self.1 == bytes, "other bytes came back");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

tests! {
    #[ignore = "needs the ssh rig"]
    fn two_gibibytes_go_there_and_back_in_little_memory() {
        alone(|| {
            std::env::var_os("SSH_RIG").expect("run `bash .ci/run ssh`");
            let folder = Folder::new();
            let path = folder.join("sparse");
            let file = File::create(&path).unwrap();
            file.set_len(SIZE).unwrap();
            (0..SIZE - 8).step_by(999_983).for_each(|at| file.write_all_at(&at.to_le_bytes(), at).unwrap());
            let open = || File::open(&path).unwrap();
            Process::new(&engine("ssh://card")).unwrap().install(|| {
                assert_eq!(echo(open(), Comparer(open(), Vec::new())).unwrap(), SIZE);
                let peaks = [peak(), sink_peak()].map(|bytes| bytes / MIB);
                assert!(peaks.iter().all(|&peak| peak < 64), "{peaks:?} MiB");
            });
        });
    }
}
