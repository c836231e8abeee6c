//! Work with callbacks, iterators, readers and files.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::{panic, thread};

use offload::ErrorKind::Panicked;
use offload::{Result, offload};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::stage::Spot;
use crate::worker::{Worker, scramble_call, scrambled};

#[offload]
fn sequence(x: u64, len: u64) -> impl Iterator<Item = Result<u64>> {
    (0..len).map(move |index| Ok(scrambled(x ^ index)))
}

#[offload]
fn breaks_off(x: u64, len: u64) -> impl Iterator<Item = u64> {
    // Unlike `panic!`, this prints nothing.
    let give_up = || panic::resume_unwind(Box::new("as planned"));
    (0..).map(move |index| if index < len { scrambled(x ^ index) } else { give_up() })
}

#[offload]
fn scramble_each(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = Result<u64>> {
    numbers.map(|number| Ok(scrambled(number)))
}

#[offload]
fn first(numbers: impl Iterator<Item = u64>, count: usize) -> Result<Vec<u64>> {
    Ok(numbers.take(count).collect())
}

/// From a thread that the function starts.
#[offload]
fn tabulate(len: u64, f: impl FnMut(u64) -> u64 + Send) -> Result<Vec<u64>> {
    let table = thread::scope(|scope| scope.spawn(|| (0..len).map(f).collect()).join());
    Ok(table.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

#[offload]
fn copy(mut from: impl Read, mut to: impl Write) -> Result<Option<u64>> {
    Ok(io::copy(&mut from, &mut to).ok())
}

#[offload]
fn append(mut file: &File, x: u64) -> Result<File> {
    file.write_all(&x.to_le_bytes()).unwrap();
    Ok(file.try_clone().unwrap())
}

pub fn any(worker: &mut Worker, spot: &Spot, x: u64) {
    let len = 1 << worker.random.usize(..12);
    let len = worker.random.u64(..len);
    match worker.random.usize(..8) {
        0 => returned(worker, spot, x, len),
        1 => broken_off(worker, spot, x, len),
        2 => zipped(worker, spot, x, len),
        3 => through(worker, spot, x, len),
        4 => endless_input(worker, spot, x, len as usize),
        5 => callback(worker, spot, x, len % 64),
        6 => reader_and_writer(worker, spot, x, len),
        _ => file(worker, x),
    }
}

/// Counts a stream as one call. Its items must be right, and if any is missing, an error must say so.
#[track_caller]
fn check_items(
    worker: &mut Worker,
    mut items: impl Iterator<Item = Result<u64>>,
    right: impl Iterator<Item = u64>,
) {
    let outcome = right.into_iter().try_for_each(|right| {
        items.next().expect("a stream ended early").map(|item| assert_eq!(item, right))
    });
    if worker.note(outcome, &[]).is_none() {
        assert!(items.next().is_none(), "a stream went on after an error");
    }
}

/// Dropped halfway as often as not, with calls on the same place in its loop.
fn returned(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let wanted = worker.random.u64(..=2 * len).min(len);
    let mut inner = Vec::new();
    let items = spot.install(|| sequence(x, len)).enumerate().map(|(index, item)| {
        if index % 100 == 0 {
            inner.push(spot.take(scramble_call(x)).run());
        }
        item
    });
    check_items(worker, items, (0..wanted).map(|index| scrambled(x ^ index)));
    inner.into_iter().for_each(|outcome| worker.check(outcome, scrambled(x), &[]));
}

fn broken_off(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let Some(items) = worker.note(spot.take(breaks_off_call(x, len)).run(), &[]) else { return };
    let mut items: Vec<_> = items.collect();
    let last = items.pop().expect("a failure looked like the end");
    let is_planned = last.as_ref().is_err_and(|error| error.kind() == Panicked);
    assert_eq!(worker.note(last, &[Panicked]), None);
    assert!(!is_planned || items.len() as u64 == len, "items were lost before a panic");
    assert!((0..).zip(items).all(|(index, item)| item.unwrap() == scrambled(x ^ index)));
}

fn zipped(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let (left, right) = spot.install(|| (sequence(x, len), sequence(!x, u64::MAX)));
    let mixed = left.zip(right).map(|(left, right)| Ok(left? ^ right?));
    let mut has_failed = false;
    let mixed =
        mixed.take_while(|item: &Result<_>| !std::mem::replace(&mut has_failed, item.is_err()));
    check_items(worker, mixed, (0..len).map(|index| scrambled(x ^ index) ^ scrambled(!x ^ index)));
}

/// An endless iterator goes in, and one comes out.
fn through(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let (inputs, right) = ((0..).map(move |n| x ^ n), (0..len % 200).map(|n| scrambled(x ^ n)));
    if worker.random.bool() {
        return check_items(worker, spot.install(|| scramble_each(inputs)), right);
    }
    if let Some(items) = worker.note(spot.take(scramble_each_call(inputs)).run(), &[]) {
        check_items(worker, items.map(Result::flatten), right);
    }
}

fn endless_input(worker: &mut Worker, spot: &Spot, x: u64, len: usize) {
    let inputs = (0..).map(move |index| x ^ index);
    let outcome = match worker.random.bool() {
        true => spot.install(|| first(inputs.clone(), len)),
        false => spot.take(first_call(inputs.clone(), len)).run().flatten(),
    };
    worker.check(outcome, inputs.take(len).collect(), &[]);
}

/// Each argument comes once and in order, whatever becomes of the call.
fn callback(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let mut seen = Vec::new();
    let outcome = spot.install(|| {
        tabulate(len, |index| {
            seen.push(index);
            x ^ index
        })
    });
    assert!(seen.iter().copied().eq(0..seen.len() as u64), "{seen:?}");
    worker.check(outcome, (0..len).map(|index| x ^ index).collect(), &[]);
}

fn reader_and_writer(worker: &mut Worker, spot: &Spot, x: u64, len: u64) {
    let bytes: Vec<u8> = (0..len * 64).map(|index| (x ^ index) as u8).collect();
    let mut written = Vec::new();
    let outcome = spot.install(|| copy(&bytes[..], &mut written));
    assert!(bytes.starts_with(&written) && (outcome.is_err() || written == bytes));
    worker.check(outcome, Some(len * 64), &[]);
}

/// The default process is local.
fn file(worker: &mut Worker, x: u64) {
    let lent = File::from(memfd_create("soak", MemfdFlags::CLOEXEC).unwrap());
    let Some(mut file) = worker.note(append(&lent, x), &[]) else { return };
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    assert_eq!(bytes, x.to_le_bytes());
}
