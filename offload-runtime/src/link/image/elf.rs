//! The little of ELF that choosing and shipping an image needs.
//!
//! It reads program headers, as the loader does, and only the ranges that it uses. The `object`
//! crate would add to every user's build.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use super::arch::Machine;
use super::contents::Contents;

const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_STRSZ: u64 = 10;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const DT_VERNEED: u64 = 0x6fff_fffe;
const VER_FLG_WEAK: u64 = 2;

/// More than any real file has in its dynamic section, in bytes.
const LONGEST_TABLE: u64 = 1 << 16;
const LONGEST_STRING: u64 = 1 << 16;
const MOST_VERSIONS: usize = 4096;

/// What the loader must find for a file.
#[derive(Debug, Default)]
pub(super) struct Needs {
    pub(super) libraries: Vec<OsString>,
    /// `DT_RUNPATH` or `DT_RPATH`, with colons between folders.
    pub(super) run_path: OsString,
    /// Symbol versions, such as `GLIBC_2.34`.
    pub(super) versions: Vec<OsString>,
}

pub(super) struct Elf<'a> {
    contents: &'a Contents,
    header: Vec<u8>,
    pub(super) machine: Machine,
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    len: u64,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not a well-formed ELF file")
}

impl<'a> Elf<'a> {
    /// Reads the header, or gives `None` for another kind of file.
    pub(super) fn read(contents: &'a Contents) -> io::Result<Option<Self>> {
        let header = contents.range(0, contents.len().min(64))?;
        if !header.starts_with(b"\x7fELF") {
            return Ok(None);
        }
        if header.len() < 64 {
            return Err(malformed());
        }
        let machine = Machine { number: 0, is_64: header[4] == 2, big_endian: header[5] == 2 };
        let mut elf = Self { contents, header, machine };
        elf.machine.number = elf.number(&elf.header[18..20]) as u16;
        Ok(Some(elf))
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self.machine.big_endian {
            true => bytes.iter().fold(0, push),
            false => bytes.iter().rev().fold(0, push),
        }
    }

    fn word(&self) -> usize {
        if self.machine.is_64 { 8 } else { 4 }
    }

    fn segments(&self) -> io::Result<Vec<Segment>> {
        let word = self.word();
        let (count_at, size) = if self.machine.is_64 { (56, 56) } else { (44, 32) };
        let start = self.number(&self.header[24 + word..][..word]);
        let count = self.number(&self.header[count_at..][..2]);
        let table = self.contents.range(start, count * size as u64)?;
        let segment = |entry: &[u8]| {
            let [offset, address, len] = [1, 2, 4].map(|n| self.number(&entry[n * word..][..word]));
            Segment { kind: self.number(&entry[..4]), offset, address, len }
        };
        Ok(table.chunks_exact(size).map(segment).collect())
    }

    fn string(&self, table: u64, index: u64) -> io::Result<OsString> {
        let at = table.saturating_add(index);
        for len in [256, LONGEST_STRING] {
            let mut bytes =
                self.contents.range(at, len.min(self.contents.len().saturating_sub(at)))?;
            if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes));
            }
        }
        Err(malformed())
    }

    /// The dynamic section's tags and values, with each address that we use as an offset in the file.
    fn dynamic_entries(&self) -> io::Result<Vec<(u64, u64)>> {
        let segments = self.segments()?;
        let Some(dynamic) = segments.iter().find(|segment| segment.kind == PT_DYNAMIC) else {
            return Ok(Vec::new());
        };
        let in_file = |address: u64| {
            let holds = |s: &&Segment| s.kind == PT_LOAD && address.wrapping_sub(s.address) < s.len;
            let segment = segments.iter().find(holds).ok_or_else(malformed)?;
            io::Result::Ok(segment.offset.saturating_add(address.wrapping_sub(segment.address)))
        };
        let table = self.contents.range(dynamic.offset, dynamic.len.min(LONGEST_TABLE))?;
        let entries = table.chunks_exact(2 * self.word()).map(|entry| {
            let (tag, value) = entry.split_at(self.word());
            (self.number(tag), self.number(value))
        });
        let locate = |(tag, value)| match tag {
            DT_STRTAB | DT_VERNEED => Ok((tag, in_file(value)?)),
            _ => Ok((tag, value)),
        };
        entries.take_while(|&(tag, _)| tag != DT_NULL).map(locate).collect()
    }

    /// The names of the dynamic symbols and of the libraries, each followed by a NUL.
    pub(super) fn dynamic_strings(&self) -> io::Result<Vec<u8>> {
        let entries = self.dynamic_entries()?;
        let value =
            |wanted| entries.iter().find(|&&(tag, _)| tag == wanted).map_or(0, |entry| entry.1);
        self.contents.range(value(DT_STRTAB), value(DT_STRSZ))
    }

    pub(super) fn needs(&self) -> io::Result<Needs> {
        let (entries, mut needs) = (self.dynamic_entries()?, Needs::default());
        let Some(&(_, strings)) = entries.iter().find(|&&(tag, _)| tag == DT_STRTAB) else {
            return Ok(needs);
        };
        for (tag, value) in entries {
            match tag {
                DT_NEEDED => needs.libraries.push(self.string(strings, value)?),
                DT_RUNPATH => needs.run_path = self.string(strings, value)?,
                DT_RPATH if needs.run_path.is_empty() => {
                    needs.run_path = self.string(strings, value)?;
                }
                DT_VERNEED => needs.versions = self.versions(value, strings)?,
                _ => {}
            }
        }
        Ok(needs)
    }

    /// Walks the list of libraries, each with its list of versions. Both have 16-byte records that
    /// end with the distance to the next.
    fn versions(&self, first: u64, strings: u64) -> io::Result<Vec<OsString>> {
        let mut budget = 0..MOST_VERSIONS;
        let mut list = |mut at: u64| {
            let mut records = Vec::new();
            loop {
                budget.next().ok_or_else(malformed)?;
                let record = self.contents.range(at, 16)?;
                let next = self.number(&record[12..]);
                records.push((at, record));
                if next == 0 {
                    return io::Result::Ok(records);
                }
                at += next;
            }
        };
        let mut versions = Vec::new();
        for (at, library) in list(first)? {
            for (_, version) in list(at + self.number(&library[8..12]))? {
                if self.number(&version[4..6]) & VER_FLG_WEAK == 0 {
                    versions.push(self.string(strings, self.number(&version[8..12]))?);
                }
            }
        }
        Ok(versions)
    }
}
