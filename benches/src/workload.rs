//! What is measured, and the target for each figure.

use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::contender::Contender;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    Call,
    Queue,
    Way(Way),
    Poll,
    Slices,
    Resident,
    Rich,
    Value(Value),
    Items,
    Reader,
    Start,
    OneCore,
    Hogs,
    Threads,
    Silence,
    RemoteCall,
    RemoteBulk,
    SlurmCall,
    SlurmBulk,
    FarItems,
    FarMap,
    Recovery,
    SandboxStart,
    Idle,
    Memory,
    Build,
    Sweep,
}

/// A way to make a small call, which is timed in turns with the plain call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Limited,
    WithResident,
    WithBuffer,
    Pooled,
    PoolQueue,
    Map,
    Chained,
    Awaited,
    Service,
    Reverse,
    Callback,
    Sandboxed,
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::Limited => "limited",
            Self::WithResident => "with-a-resident",
            Self::WithBuffer => "with-a-buffer",
            Self::Pooled => "pooled",
            Self::PoolQueue => "pool-queue",
            Self::Map => "map",
            Self::Chained => "chained",
            Self::Awaited => "awaited",
            Self::Service => "service",
            Self::Reverse => "reverse",
            Self::Callback => "callback",
            Self::Sandboxed => "sandboxed",
        }
    }

    /// The most plain calls that it should cost.
    pub fn target(self) -> f64 {
        match self {
            Self::Map => 1.0,
            Self::Sandboxed => 1.15,
            Self::Limited | Self::WithResident => 1.5,
            Self::WithBuffer | Self::Pooled | Self::PoolQueue | Self::Chained => 2.0,
            Self::Awaited | Self::Reverse | Self::Callback => 3.0,
            Self::Service => 4.0,
        }
    }
}

/// A large value that is not a flat array. Its floor is offload with the same data in flat arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Frame,
    FrameMemory,
    Sparse,
    ByElement,
    View,
}

/// One figure of a workload.
pub struct Row {
    pub label: &'static str,
    pub unit: Unit,
    pub target: Option<Target>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    CallsPerSecond,
    BytesPerSecond,
    Bytes,
    ShareOfCore,
    ShareOfSlice,
    Times,
}

impl Unit {
    pub fn more_is_better(self) -> bool {
        matches!(self, Self::CallsPerSecond | Self::BytesPerSecond)
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMostTimes(f64, Contender),
    AtLeastTimes(f64, Contender),
    Below(f64),
    Above(f64),
}

impl Workload {
    pub const ALL: [Self; 42] = [
        Self::Call,
        Self::Queue,
        Self::Way(Way::Limited),
        Self::Way(Way::WithResident),
        Self::Way(Way::WithBuffer),
        Self::Way(Way::Pooled),
        Self::Way(Way::PoolQueue),
        Self::Way(Way::Map),
        Self::Way(Way::Chained),
        Self::Way(Way::Awaited),
        Self::Way(Way::Service),
        Self::Way(Way::Reverse),
        Self::Way(Way::Callback),
        Self::Way(Way::Sandboxed),
        Self::Poll,
        Self::Slices,
        Self::Resident,
        Self::Rich,
        Self::Value(Value::Frame),
        Self::Value(Value::FrameMemory),
        Self::Value(Value::Sparse),
        Self::Value(Value::ByElement),
        Self::Value(Value::View),
        Self::Items,
        Self::Reader,
        Self::Start,
        Self::SandboxStart,
        Self::OneCore,
        Self::Hogs,
        Self::Threads,
        Self::Silence,
        Self::RemoteCall,
        Self::RemoteBulk,
        Self::SlurmCall,
        Self::SlurmBulk,
        Self::FarItems,
        Self::FarMap,
        Self::Recovery,
        Self::Idle,
        Self::Memory,
        Self::Build,
        Self::Sweep,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Queue => "queue",
            Self::Way(way) => way.name(),
            Self::Poll => "poll",
            Self::Slices => "slices",
            Self::Resident => "resident",
            Self::Rich => "rich",
            Self::Value(Value::Frame) => "frame",
            Self::Value(Value::FrameMemory) => "frame-memory",
            Self::Value(Value::Sparse) => "sparse",
            Self::Value(Value::ByElement) => "by-element",
            Self::Value(Value::View) => "view",
            Self::Items => "items",
            Self::Reader => "reader",
            Self::Start => "start",
            Self::OneCore => "one-core",
            Self::Hogs => "hogs",
            Self::Threads => "threads",
            Self::Silence => "silence",
            Self::RemoteCall => "remote-call",
            Self::RemoteBulk => "remote-bulk",
            Self::SlurmCall => "slurm-call",
            Self::SlurmBulk => "slurm-bulk",
            Self::FarItems => "far-items",
            Self::FarMap => "far-map",
            Self::Recovery => "recovery",
            Self::SandboxStart => "sandbox-start",
            Self::Idle => "idle",
            Self::Memory => "memory",
            Self::Build => "build",
            Self::Sweep => "sweep",
        }
    }

    pub fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    pub fn is_entered_by(self, contender: Contender) -> bool {
        use Workload::*;
        match contender {
            Contender::Offload | Contender::OtherBuild => true,
            Contender::OpenMpi => self == Sweep,
            _ if matches!(self, Way(_) | Poll | FarItems) => false,
            Contender::Floor => !matches!(self, Idle | Memory | Sweep),
            _ if self.is_its_own_floor() || self.is_remote() || self.needs_allocation() => false,
            _ => !matches!(self, Resident | Items | Reader | Memory | Build),
        }
    }

    pub fn is_remote(self) -> bool {
        matches!(self, Self::RemoteCall | Self::RemoteBulk)
    }

    pub fn needs_allocation(self) -> bool {
        matches!(self, Self::SlurmCall | Self::SlurmBulk)
    }

    /// Whether its floor is offload itself, used in another way.
    pub fn is_its_own_floor(self) -> bool {
        matches!(self, Self::Value(_) | Self::FarMap | Self::Recovery | Self::SandboxStart)
    }

    pub fn is_way(self) -> bool {
        matches!(self, Self::Way(_))
    }

    /// Whether it mostly moves cache lines between two cores. On a virtual machine, that has a fast
    /// and a slow speed, by where the host has put the virtual CPUs.
    pub fn has_two_speeds(self) -> bool {
        matches!(self, Self::Call | Self::Queue | Self::Way(_) | Self::Items)
    }

    /// How many CPUs all of a trial's processes are confined to.
    pub fn cpus(self) -> Option<usize> {
        match self {
            Self::OneCore => Some(1),
            Self::Threads => Some(2),
            _ => None,
        }
    }

    /// The payloads to try, in bytes. Only the sweep has a choice.
    pub fn payloads(self, quick: bool) -> &'static [usize] {
        const KIB: usize = 1 << 10;
        const MIB: usize = 1 << 20;
        match self {
            Self::Sweep if quick => &[8, 4 * KIB, 2 * MIB],
            Self::Sweep => {
                &[8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB, 64 * MIB, 256 * MIB]
            }
            _ => &[0],
        }
    }

    /// A trial gives one figure for each row, in this order.
    pub fn rows(self) -> Vec<Row> {
        use Unit::*;
        let row = |label, unit, target| Row { label, unit, target };
        let time =
            |label, most| row(label, Seconds, Some(Target::AtMostTimes(most, Contender::Floor)));
        let least = |times, of| Some(Target::AtLeastTimes(times, of));
        let below = |limit| Some(Target::Below(limit));
        match self {
            Self::Call => vec![time("call", 2.5), row("call, 99th percentile", Seconds, None)],
            Self::Queue => vec![row("queue", CallsPerSecond, least(10.0, Contender::Iceoryx2))],
            Self::Way(way) => vec![
                row(way.name(), Seconds, None),
                row("plain call", Seconds, None),
                row("÷ plain call", Times, None),
            ],
            Self::Poll => vec![row("poll of a running call", Seconds, below(5e-6))],
            Self::Slices => vec![time("slices", 1.0)],
            Self::Resident => vec![time("resident", 1.15)],
            Self::Rich => vec![time("rich", 1.0)],
            Self::Value(Value::Frame) => vec![time("frame", 1.3), time("frame, first call", 1.3)],
            Self::Value(Value::FrameMemory) => {
                let peak =
                    |label| row(label, Bytes, Some(Target::AtMostTimes(1.3, Contender::Floor)));
                vec![peak("frame, peak memory"), peak("frame, first call's peak")]
            }
            Self::Value(Value::Sparse) => vec![time("sparse", 3.5)],
            Self::Value(Value::ByElement) => vec![time("by element", 6.0)],
            Self::Value(Value::View) => vec![time("view", 1.15)],
            Self::Items => vec![row("items", CallsPerSecond, least(0.5, Contender::Floor))],
            Self::Reader => vec![row("reader", BytesPerSecond, least(1.0, Contender::Floor))],
            Self::Start => vec![time("start", 1.2)],
            Self::OneCore => vec![time("one core", 2.0)],
            Self::Hogs => vec![time("beside CPU hogs", 2.0)],
            Self::Threads => vec![time("8 threads on 2 cores", 2.0)],
            Self::Silence => vec![time("after 1 ms of silence", 2.0)],
            Self::RemoteCall => vec![time("remote call", 1.3)],
            Self::RemoteBulk => {
                vec![row("remote bulk", BytesPerSecond, least(0.9, Contender::Floor))]
            }
            Self::SlurmCall => vec![time("slurm call", 1.5)],
            Self::SlurmBulk => {
                vec![row("slurm bulk", BytesPerSecond, least(0.8, Contender::Floor))]
            }
            Self::FarItems => ["far items, returned", "far items, passed"]
                .map(|label| row(label, CallsPerSecond, Some(Target::Above(1e5))))
                .into(),
            Self::FarMap => vec![row("far map", CallsPerSecond, least(0.5, Contender::Floor))],
            Self::Recovery => vec![time("recovery", 0.5)],
            Self::SandboxStart => vec![time("start of a sandbox", 1.5)],
            Self::Idle => vec![
                row("idle, CPU time", ShareOfCore, below(0.001)),
                row("idle, private memory", Bytes, below(f64::from(2 << 20))),
            ],
            Self::Memory => vec![
                row("memory, at the peak", ShareOfSlice, below(1.2)),
                row("memory, kept when idle", ShareOfSlice, below(0.02)),
            ],
            Self::Build => vec![time("build", 2.5), row("build, each function", Seconds, None)],
            Self::Sweep => vec![row("sweep", Seconds, None)],
        }
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase().replace([' ', '_'], "-");
        Self::ALL.into_iter().find(|workload| workload.name() == name).with_context(|| {
            format!("there is no workload `{text}`; choose from: {}", Self::names())
        })
    }
}
