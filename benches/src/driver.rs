//! Runs the trials one at a time, interleaved, and clears up after each.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::contender::Contender;
use crate::cpus;
use crate::helper::{self, Helper};
use crate::options::Options;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

/// The figures of every pass, by workload, payload and contender.
pub type Results = BTreeMap<(Workload, usize, Contender), Vec<Figures>>;

pub struct Driver<'a> {
    options: &'a Options,
    /// The trials' `TMPDIR`. Its name also starts the names of their files in `/dev/shm`.
    scratch: TempDir,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Driver<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self { options, scratch: TempDir::with_prefix("offload-bench-")?, interrupted })
    }

    pub fn run(&self) -> Result<Results> {
        let mut results = Results::new();
        let mut workloads = self.options.workloads.clone();
        workloads.retain(|workload| !workload.is_remote() || self.options.ssh.is_some());
        for pass in 1.. {
            workloads.retain(|&workload| pass <= self.options.passes(workload));
            if workloads.is_empty() {
                break;
            }
            eprintln!("pass {pass}");
            // So that nobody always goes first, or always follows the same trial.
            fastrand::shuffle(&mut workloads);
            workloads.iter().try_for_each(|&workload| self.pass(workload, &mut results))?;
        }
        Ok(results)
    }

    fn pass(&self, workload: Workload, results: &mut Results) -> Result<()> {
        let mut contenders = self.options.contenders();
        contenders.retain(|&contender| workload.is_entered_by(contender));
        for &payload in workload.payloads(self.options.quick) {
            fastrand::shuffle(&mut contenders);
            for &contender in &contenders {
                let figures = self.trial(workload, payload, contender).with_context(|| {
                    format!("`{}` failed for {}", workload.name(), contender.name())
                })?;
                results.entry((workload, payload, contender)).or_default().push(figures);
            }
        }
        Ok(())
    }

    fn trial(&self, workload: Workload, payload: usize, contender: Contender) -> Result<Figures> {
        let (program, contender) = match (contender, &self.options.against) {
            (Contender::OtherBuild, Some(other)) => (other.clone(), Contender::Offload),
            _ => (env::current_exe()?, contender),
        };
        let host = self.options.ssh.clone().unwrap_or_default();
        let trial = Trial {
            workload,
            contender,
            quick: self.options.quick,
            payload,
            host,
            profiled: false,
        };

        let mut command = helper::command(&program);
        command.args(trial.arguments()).stdin(Stdio::null()).stdout(Stdio::piped());
        command.env("TMPDIR", self.scratch.path());
        command.env_remove("OFFLOAD_ENGINES").env_remove("OFFLOAD_IMAGE");
        let mut start = || Ok(Helper(command.spawn()?));
        let child = match workload.cpus() {
            Some(count) => cpus::confined(&cpus::first(count)?, start)?,
            None => start()?,
        };
        let minutes = if workload == Workload::Build || workload.is_remote() { 20 } else { 2 };
        let output = self.output(child, Duration::from_mins(minutes));
        self.clear_shared_memory();

        let figures = output?.lines().map(str::parse).collect::<Result<Figures, _>>().ok();
        figures
            .filter(|figures| figures.len() == workload.rows().len())
            .with_context(|| format!("{} did not print this workload's figures", program.display()))
    }

    /// A trial's descendants share its stdout, so that ends only once they have all gone.
    fn output(&self, mut child: Helper, limit: Duration) -> Result<String> {
        let stdout = child.0.stdout.take().context("the trial has no stdout")?;
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(io::read_to_string(stdout)));
        let started = Instant::now();
        while !self.interrupted.load(Relaxed) && started.elapsed() < limit {
            if let Ok(output) = receiver.recv_timeout(Duration::from_millis(500)) {
                let status = child.0.wait()?;
                ensure!(status.success(), "the trial ended with {status}");
                return Ok(output?);
            }
        }
        drop(child);
        // Its helpers die next, and must not make files after the clearing.
        let _ = receiver.recv_timeout(Duration::from_secs(2));
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        bail!("the trial, or a process that it started, still ran after {limit:?}")
    }

    /// iceoryx2 always leaves one file there, and more when it is killed.
    fn clear_shared_memory(&self) {
        let Some(prefix) = self.scratch.path().file_name() else { return };
        for entry in fs::read_dir("/dev/shm").into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
