//! `OFFLOAD_TRACE=FILE`: a timeline in the Trace Event JSON format, which Perfetto opens.
//!
//! Each pipeline is a thread that shows its functions' runs. Calls overlap while they are queued, so
//! each is also an asynchronous slice, with its phases nested in it.

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::fmt::{self, Arguments};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use offload_sink::process::{Role, descriptors, role};

use super::Track;
use crate::error::report;
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

static TIMELINE: OnceLock<Result<Option<Mutex<Timeline>>>> = OnceLock::new();

struct Timeline {
    /// None once it is complete.
    file: Option<BufWriter<File>>,
    slices: u64,
    named: HashSet<(u32, u32)>,
}

/// The file that the variable asks for. Nobody who writes `0` or `1` means a file of that name.
fn wanted_file() -> Option<OsString> {
    let value = env::var_os("OFFLOAD_TRACE")?;
    match &*value.to_string_lossy().trim().to_ascii_lowercase() {
        "" | "0" | "false" | "no" | "off" => None,
        "1" | "true" | "yes" | "on" => Some("offload-trace.json".into()),
        _ => Some(value),
    }
}

/// Creates the file, once, if the variable names one. Returns whether it does.
pub(super) fn open() -> Result<bool> {
    let create = || {
        let Some(path) = wanted_file() else { return Ok(None) };
        let mut file = BufWriter::new(descriptors::make(|| File::create(&path)).map_err(|error| {
            let text = format!("cannot write the trace to {}: {error}; set OFFLOAD_TRACE to a file in a writable folder", path.display());
            Error::new(ErrorKind::Launch, text)
        })?);
        let _ = write!(
            file,
            r#"[{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"source"}}}}"#,
            std::process::id()
        );
        sync::at_exit(complete);
        Ok(Some(Mutex::new(Timeline { file: Some(file), slices: 0, named: HashSet::new() })))
    };
    TIMELINE.get_or_init(create).as_ref().map(Option::is_some).map_err(Error::clone)
}

fn with_timeline(write: impl FnOnce(&mut Timeline)) {
    if let (Some(Ok(Some(timeline))), Role::Source) = (TIMELINE.get(), role()) {
        write(&mut timeline.locked());
    }
}

extern "C" fn complete() {
    with_timeline(|timeline| {
        if let Some(mut file) = timeline.file.take()
            && let Err(error) = writeln!(file, "]").and_then(|()| file.flush())
        {
            report(format_args!("the trace is incomplete: {error}"));
        }
    });
}

pub(super) fn call(track: Track, function: &str, phases: &[(&str, Range<u64>)], run: &Range<u64>) {
    let Track { process, pipeline } = track;
    with_timeline(|timeline| {
        // Thread zero would be taken for the idle task.
        let place = format_args!(r#""pid":{process},"tid":{}"#, pipeline + 1);
        if timeline.named.insert((process, pipeline)) {
            timeline.event(format_args!(
                r#""ph":"M","name":"process_name",{place},"args":{{"name":"sink"}}"#
            ));
            timeline.event(format_args!(
                r#""ph":"M","name":"thread_name",{place},"args":{{"name":"pipeline {pipeline}"}}"#
            ));
        }
        let (name, start, length) =
            (Text(function), Micros(run.start), Micros(run.end - run.start));
        timeline.event(format_args!(
            r#""ph":"X","cat":"run","name":{name},{place},"ts":{start},"dur":{length}"#
        ));
        let whole = phases[0].1.start..phases[phases.len() - 1].1.end;
        timeline.slice(process, format_args!("{function} on pipeline {pipeline}"), whole, phases);
    });
}

pub(super) fn transfer(direction: &str, process: u32, bytes: usize, time: Range<u64>) {
    with_timeline(|timeline| {
        let size = format!("{bytes} bytes");
        timeline.slice(process, format_args!("buffer {direction}"), time.clone(), &[(&size, time)]);
    });
}

pub(super) fn reverse_call(function: &str, process: u32, time: Range<u64>) {
    with_timeline(|timeline| {
        timeline.slice(process, format_args!("{function} in the source"), time, &[])
    });
}

impl Timeline {
    fn slice(
        &mut self,
        process: u32,
        name: Arguments<'_>,
        time: Range<u64>,
        inner: &[(&str, Range<u64>)],
    ) {
        self.slices += 1;
        let (id, name) = (self.slices, name.to_string());
        let mut edge = |edge: char, name: &str, at: u64| {
            let (name, at) = (Text(name), Micros(at));
            self.event(format_args!(
                r#""ph":"{edge}","cat":"call","id":{id},"name":{name},"pid":{process},"ts":{at}"#
            ));
        };
        edge('b', &name, time.start);
        for (name, time) in inner.iter().filter(|(_, time)| !time.is_empty()) {
            edge('b', name, time.start);
            edge('e', name, time.end);
        }
        edge('e', &name, time.end);
    }

    /// A failed write is reported once, when the file is completed.
    fn event(&mut self, fields: Arguments<'_>) {
        if let Some(file) = &mut self.file {
            let _ = write!(file, ",\n{{{fields}}}");
        }
    }
}

struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A JSON string.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' | ..' ' => write!(f, "\\u{:04x}", u32::from(letter)),
            _ => write!(f, "{letter}"),
        })?;
        f.write_str("\"")
    }
}
