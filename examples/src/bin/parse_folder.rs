//! Runs a faulty C parser over a folder, with a time and a memory limit for each file.
//!
//! `parse_folder [FOLDER]` reads `examples/sheets` by default, where one file crashes the parser, one
//! hangs it and one makes it eat memory. Each costs only its own result.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use offload::{Engine, Pool, Process};
use offload_examples::total_call;

const TIME_LIMIT: Duration = Duration::from_secs(2);
const MEMORY_LIMIT: u64 = 64 << 20;
const PROCESSES_EACH: usize = 2;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/sheets");
    let folder = PathBuf::from(env::args_os().nth(1).unwrap_or(samples.into()));
    let entries = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut files =
        entries.map_err(|error| format!("cannot list {}: {error}", folder.display()))?;
    files.retain(|file| file.path().is_file());
    files.sort_by_key(|file| file.file_name());

    let mut pool = Pool::builder();
    for engine in Engine::all()? {
        pool = pool.add(Process::builder(&engine).memory_limit(MEMORY_LIMIT), PROCESSES_EACH);
    }
    let pool = pool.build()?;

    // The contents travel, since a sink on another machine may not see the folder.
    let queue = |sheet: Vec<u8>| total_call(&sheet).on(&pool).kill_after(TIME_LIMIT).spawn();
    let calls: Vec<_> = files.iter().map(|file| fs::read(file.path()).map(queue)).collect();

    for (file, call) in files.iter().zip(calls) {
        match call.and_then(|call| call.wait()?) {
            Ok(total) => println!("{}: {total}", file.file_name().display()),
            Err(error) => println!("{}: error: {error}", file.file_name().display()),
        }
    }
    Ok(())
}
