//! One contender doing one workload once, in a process of its own.
//!
//! `--against` sends these arguments to another build and reads its figures, so keep both stable.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::contender::Contender;
use crate::workload::Workload;

pub const FLAG: &str = "--trial";

/// One number for each of the workload's rows.
pub type Figures = Vec<f64>;

pub struct Trial {
    pub workload: Workload,
    pub contender: Contender,
    pub quick: bool,
    /// In bytes, for the sweep.
    pub payload: usize,
    /// `[user@]host[:port]`, for the remote workloads.
    pub host: String,
    /// Whether it runs long, and with nothing to compare with, for a profiler.
    pub profiled: bool,
}

impl Trial {
    pub fn arguments(&self) -> [String; 6] {
        let Self { workload, contender, quick, payload, host, .. } = self;
        let (quick, payload) = (quick.to_string(), payload.to_string());
        [FLAG, workload.name(), contender.name(), &quick, &payload, host].map(str::to_owned)
    }

    /// Reads those that follow the flag.
    pub fn from_arguments(arguments: &[String]) -> Result<Self> {
        let [workload, contender, quick, payload, host] = arguments else {
            bail!("usage: {FLAG} WORKLOAD CONTENDER QUICK PAYLOAD HOST");
        };
        Ok(Self {
            workload: workload.parse()?,
            contender: contender.parse()?,
            quick: quick.parse()?,
            payload: payload.parse()?,
            host: host.clone(),
            profiled: false,
        })
    }

    pub fn not_entered(&self) -> Result<Figures> {
        bail!("{} has no `{}`", self.contender.name(), self.workload.name())
    }

    /// How long the timed round lasts.
    pub fn round(&self) -> Duration {
        Duration::from_millis(match self.workload {
            _ if self.quick => 10,
            _ if self.profiled => 5000,
            Workload::Sweep => 60,
            // These must span many of the scheduler's time slices.
            Workload::Hogs | Workload::Threads => 200,
            Workload::Way(_) => 200,
            _ => 120,
        })
    }

    /// `full`, or `quick` in a quick run.
    pub fn scaled<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}
