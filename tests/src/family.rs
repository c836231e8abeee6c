//! Processes and their relatives, as `/proc` shows them.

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
        let (name, fields) = read_stat(pid)?;
        Some(Self { pid, parent: fields[1].parse().ok()?, name, is_zombie: fields[0] == "Z" })
    }
}

/// A process's name, and the fields of its `stat` file from its state on.
fn read_stat(pid: u32) -> Option<(String, Vec<String>)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.to_owned(), fields.split(' ').map(str::to_owned).collect()))
}

/// A field of the `stat` file of a process or a thread, counted from its state. `None` once it is reaped.
pub fn stat(pid: u32, field: usize) -> Option<String> {
    read_stat(pid)?.1.into_iter().nth(field)
}

/// The numbered entries of a folder.
pub(crate) fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The ids of this process's children, zombies included.
pub fn children() -> Vec<u32> {
    let all = ids_in("/proc").filter_map(Relative::of);
    all.filter(|other| other.parent == std::process::id()).map(|child| child.pid).collect()
}

/// The children of `root`, their children, and so on.
pub fn descendants(root: u32) -> Vec<Relative> {
    let mut others: Vec<_> = ids_in("/proc").filter_map(Relative::of).collect();
    let (mut found, mut parents) = (Vec::new(), vec![root]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |entry| entry.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
