//! Files, sockets and a process for a sink to try its rights on.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::PathBuf;
use std::{fs, io};

use offload::{Engine, Place, Process, offload};
use offload_tests::Folder;
use serde::{Deserialize, Serialize};

/// Where everything is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Targets {
    /// It holds `file`, `spare`, the empty `folder`, and the sockets `stream` and `datagram`. Its path
    /// is also the name of an abstract socket.
    pub folder: PathBuf,
    pub tcp: std::net::SocketAddr,
    pub udp: std::net::SocketAddr,
    /// A process that anyone may trace, and the address of a byte in it.
    pub pid: i32,
    pub address: usize,
}

impl Targets {
    pub fn at(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn abstract_name(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(self.folder.as_os_str().as_encoded_bytes())
    }
}

pub struct Scene {
    pub targets: Targets,
    _open: (TcpListener, UdpSocket, [UnixListener; 2], UnixDatagram, Process, Folder),
}

#[offload]
fn offer_oneself() -> usize {
    // SAFETY: it reads no memory. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    std::ptr::from_mut(Box::leak(Box::new(7u8))).addr()
}

impl Scene {
    pub fn new() -> Self {
        let (folder, process) = (Folder::new(), Process::new(&Engine::local()).unwrap());
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let targets = Targets {
            folder: folder.to_owned(),
            tcp: tcp.local_addr().unwrap(),
            udp: udp.local_addr().unwrap(),
            pid: process.id() as i32,
            address: process.install(offer_oneself),
        };
        ["file", "spare"].iter().for_each(|name| fs::write(targets.at(name), "secret").unwrap());
        fs::create_dir(targets.at("folder")).unwrap();
        let listeners = [
            UnixListener::bind(targets.at("stream")).unwrap(),
            UnixListener::bind_addr(&targets.abstract_name().unwrap()).unwrap(),
        ];
        let datagram = UnixDatagram::bind(targets.at("datagram")).unwrap();
        Self { targets, _open: (tcp, udp, listeners, datagram, process, folder) }
    }

    /// The name, size, mode and time of the last change of all that is in the folder.
    pub fn files(&self) -> Vec<(PathBuf, u64, u32, i64)> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let (path, file) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).unwrap();
            (path, file.len(), file.mode(), file.ctime_nsec())
        };
        let mut files = Vec::from_iter(fs::read_dir(&self.targets.folder).unwrap().map(describe));
        files.sort();
        files
    }
}
