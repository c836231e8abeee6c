//! Bare TCP to the last node of the allocation. offload only starts the far end's thread there.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::{env, thread};

use anyhow::Result;
use offload::{Process, offload};

use crate::measure::remote;
use crate::trial::{Figures, Trial};

/// The far end reads into so much memory, which stays in the cache.
const CHUNK: usize = 256 << 10;

/// Serves one connection: reads a request of so many bytes, and sends so many of them back.
#[offload]
fn listen(request: usize, reply: usize) -> Result<SocketAddr> {
    let source: IpAddr = env::var("SLURM_LAUNCH_NODE_IPADDR")?.parse()?;
    let route = UdpSocket::bind(if source.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    route.connect((source, 1))?;
    let listener = TcpListener::bind((route.local_addr()?.ip(), 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || -> io::Result<()> {
        let (mut socket, mut bytes) = (listener.accept()?.0, vec![0; CHUNK]);
        socket.set_nodelay(true)?;
        loop {
            for at in (0..request).step_by(CHUNK) {
                socket.read_exact(&mut bytes[..CHUNK.min(request - at)])?;
            }
            socket.write_all(&bytes[..reply])?;
        }
    });
    Ok(address)
}

fn connect(request: usize, reply: usize) -> Result<(Process, TcpStream)> {
    let node = remote::on_last_node()?;
    let socket = TcpStream::connect(listen_call(request, reply).on(&node).run()??)?;
    socket.set_nodelay(true)?;
    Ok((node, socket))
}

pub fn echo(trial: &Trial) -> Result<Figures> {
    let (_node, mut socket) = connect(remote::ECHOED, remote::ECHOED)?;
    remote::echo(trial, |bytes| {
        let mut echo = vec![0; bytes.len()];
        socket.write_all(bytes)?;
        Ok(socket.read_exact(&mut echo).map(|()| echo)?)
    })
}

pub fn bulk(trial: &Trial) -> Result<Figures> {
    let block = remote::block(trial);
    let bytes: Vec<u8> = block.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let (_node, socket) = connect(bytes.len(), 1)?;
    let send = |socket: &mut TcpStream| {
        Ok(socket.write_all(&bytes).and_then(|()| socket.read_exact(&mut [0]))?)
    };
    remote::bulk(&block, socket, send, |_| Ok(()))
}
