//! Data that comes bit by bit: small items, and the bytes of a reader.

use std::io::{self, Read};

use anyhow::{Result, ensure};

use super::{mean_time, time};
use crate::trial::{Figures, Trial};

/// How many bytes each read asks for.
pub const CHUNK: usize = 1 << 20;

pub type Item = [u64; 4];

#[inline]
pub fn item(index: u64) -> Item {
    [index, 1, 2, !index]
}

/// How many are the [`item`] of their position.
pub fn count_right(items: impl Iterator<Item = Item>) -> u64 {
    (0..).zip(items).map(|(index, it)| u64::from(it == item(index))).sum()
}

/// Items a second, of an iterator that gives each [`item`] in turn.
pub fn items(trial: &Trial, mut items: impl Iterator<Item = Item>) -> Result<Figures> {
    const STEP: u64 = 1024;
    let mut next = 0;
    let seconds = mean_time(trial.round(), || {
        for index in next..next + STEP {
            ensure!(items.next() == Some(item(index)), "item {index} is wrong");
        }
        next += STEP;
        Ok(())
    })?;
    Ok(vec![STEP as f64 / seconds])
}

/// Gives one chunk again and again, with its number in its first byte. It costs one copy, as a file does.
pub struct Chunks {
    chunk: Vec<u8>,
    left: u64,
}

impl Read for Chunks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let at = self.left.wrapping_neg() as usize % CHUNK;
        self.chunk[0] = (self.left / CHUNK as u64) as u8;
        let count = (&self.chunk[at..]).take(self.left).read(into)?;
        self.left -= count as u64;
        Ok(count)
    }
}

/// Reads whole chunks to the end, and adds up the first and the last byte of each.
pub fn drain(mut from: impl Read) -> io::Result<u64> {
    let (mut chunk, mut sum) = (vec![0; CHUNK], 0);
    loop {
        match from.read_exact(&mut chunk) {
            Ok(()) => sum += u64::from(chunk[0]) + u64::from(chunk[CHUNK - 1]),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(sum),
            Err(error) => return Err(error),
        }
    }
}

/// Bytes a second. `transfer` has its reader [drained](drain) elsewhere.
pub fn reader(trial: &Trial, mut transfer: impl FnMut(Chunks) -> Result<u64>) -> Result<Figures> {
    let mut pass = |chunks: u64| {
        let reader = Chunks { chunk: vec![7; CHUNK], left: chunks * CHUNK as u64 };
        let expected: u64 = (1..=chunks).map(|number| number % 256 + 7).sum();
        time(|| {
            ensure!(transfer(reader)? == expected, "wrong bytes arrived");
            Ok(())
        })
    };
    pass(4)?;
    let chunks = trial.scaled(1024, 4);
    Ok(vec![(chunks * CHUNK as u64) as f64 / pass(chunks)?])
}
