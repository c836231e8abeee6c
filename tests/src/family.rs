//! Finding all the processes that descend from one.

use std::fs;

/// A process, as `/proc` shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Relative {
    /// Its id.
    pub pid: u32,
    /// Its parent's id.
    pub parent: u32,
    /// The name of its first thread.
    pub name: String,
    /// Whether it has ended, and waits to be reaped.
    pub is_zombie: bool,
}

impl Relative {
    /// None if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let is_zombie = fields.next()? == "Z";
        Some(Self { pid, parent: fields.next()?.parse().ok()?, name: name.to_owned(), is_zombie })
    }
}

/// The children of `root`, their children, and so on.
pub fn descendants(root: u32) -> Vec<Relative> {
    let pids = fs::read_dir("/proc").unwrap();
    let pids = pids.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut others: Vec<_> = pids.filter_map(Relative::of).collect();
    let (mut found, mut parents) = (Vec::new(), vec![root]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |entry| entry.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
