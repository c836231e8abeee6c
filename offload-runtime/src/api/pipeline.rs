//! Pipelines: queues into one thread of a sink.

use std::fmt;
use std::sync::Arc;

use offload_sink::pipeline::ThreadSpec;

use super::place::{Destination, Place, Sealed};
use super::process::Process;
use crate::schedule::hold::HeldQueue;
use crate::schedule::place::Target;
use crate::schedule::{builtins, check_may_call};
use crate::{Error, Result};

/// A queue whose calls run one at a time, in order, on one thread of a sink. Clones refer to the same
/// one. It keeps its process alive.
///
/// ```
/// use offload::{Engine, Pipeline, Process, offload};
///
/// #[offload]
/// fn log(line: &str) {
///     println!("{line}");
/// }
///
/// let pipeline = Pipeline::new(&Process::new(&Engine::local())?)?;
/// log_call("first").on(&pipeline).spawn();
/// log_call("second").on(&pipeline).run()?;
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
pub struct Pipeline(Arc<HeldQueue>);

impl Pipeline {
    /// A pipeline whose thread has 8 MiB of stack and all the process's CPUs.
    ///
    /// # Errors
    /// [`ProcessDied`](crate::ErrorKind::ProcessDied), or [`Limit`](crate::ErrorKind::Limit) if the
    /// sink cannot start the thread.
    pub fn new(process: &Process) -> Result<Pipeline> {
        Self::builder(process).build()
    }

    /// For a pipeline with settings.
    pub fn builder(process: &Process) -> PipelineBuilder {
        PipelineBuilder { process: process.clone(), cpus: None, stack_size: None }
    }
}

impl Sealed for Pipeline {
    fn target(&self) -> Destination {
        Destination(Target::Pipeline(self.0.clone()))
    }
}

impl Place for Pipeline {}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("process", &self.0.queue.sink.pid).finish_non_exhaustive()
    }
}

/// The settings of a [`Pipeline`].
///
/// ```
/// use offload::{Engine, Pipeline, Process};
///
/// let process = Process::new(&Engine::local())?;
/// let deep = Pipeline::builder(&process).stack_size(64 << 20).build()?;
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct PipelineBuilder {
    process: Process,
    cpus: Option<Vec<usize>>,
    stack_size: Option<usize>,
}

impl PipelineBuilder {
    /// Confines the pipeline's thread to these CPUs, as the sink's machine numbers them.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.cpus = Some(cpus.into_iter().collect());
        self
    }

    /// Gives the pipeline's thread so many bytes of stack.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Starts the pipeline's thread.
    ///
    /// # Errors
    /// As for [`Pipeline::new`], and [`Misuse`](crate::ErrorKind::Misuse) if the sink may use none of
    /// the CPUs.
    pub fn build(self) -> Result<Pipeline> {
        /// What the runtime itself needs, with room for a panic's backtrace.
        const SMALLEST_STACK: usize = 128 << 10;
        check_may_call("making a pipeline")?;
        if self.cpus.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::misuse("a pipeline cannot run on no CPU; give `cpus` at least one"));
        }
        let stack_size = self.stack_size.map(|bytes| bytes.max(SMALLEST_STACK) as u64);
        let thread = ThreadSpec { lane: 0, cpus: self.cpus.unwrap_or_default(), stack_size };
        let process = &self.process.0.0;
        let queue = process.open_queue(thread)?;
        builtins::ping(&queue)?;
        Ok(Pipeline(HeldQueue::new(process, queue)))
    }
}
