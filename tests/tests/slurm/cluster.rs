//! What the tests of direct links share.

use std::fs;

use offload::{Engine, Process, Shared, offload};
use offload_tests::proc_field;

pub const MB: u64 = 1_000_000;

pub type Block = Shared<Vec<u64>>;

pub fn nodes() -> Vec<Engine> {
    Engine::parse_list("slurm").expect("run `bash .ci/run slurm`")
}

/// One on each node.
pub fn sinks() -> [Process; 2] {
    std::array::from_fn(|node| Process::new(&nodes()[node]).unwrap())
}

/// So many MB.
#[offload]
pub fn block(size: u64, value: u64) -> Vec<u64> {
    vec![value; (size * MB / 8) as usize]
}

#[offload]
pub fn last(block: &Block) -> u64 {
    block[block.len() - 1]
}

/// The bytes that this process reads and writes during `work`.
pub fn traffic(work: impl FnOnce()) -> u64 {
    let count =
        || ["rchar", "wchar"].map(|name| proc_field("/proc/self/io", name)).iter().sum::<u64>();
    let before = count();
    work();
    count() - before
}

/// Where a process of this machine listens, in its own network namespace.
pub fn listening(pid: u32) -> Vec<std::net::SocketAddrV4> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let own = Vec::from_iter(descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()));
    let address = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        (fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]).into()))
            .then_some(())?;
        let [ip, port] = <[_; 2]>::from(fields[1].split_once(':')?)
            .map(|hex| u32::from_str_radix(hex, 16).unwrap());
        Some(std::net::SocketAddrV4::new(ip.to_ne_bytes().into(), port as u16))
    };
    let table = |name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default();
    (table("tcp") + &table("tcp6")).lines().filter_map(address).collect()
}
