//! A COI pipeline, and running the sink's one function in it.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use offload_sink::mpsc::{self, Receiver, Sender};
use offload_sink::wire::coi::RUN_FUNCTION;
use offload_sink::wire::coi::abi::{self, COI_TIME_OUT_REACHED, Code, Event};

use super::buffer::Buffer;
use super::process::{Litter, Process};
use super::raw::{Completion, Handle, flush_output, pointer_to};
use super::results;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The stack of COI's thread in the sink: a main thread's usual one.
const STACK: u32 = 8 << 20;

/// How often COI is asked whether a run function that has not completed still can.
const CHECK: Duration = Duration::from_millis(100);

/// The sink's run function.
pub(super) type Function = Handle<abi::Function>;

pub(super) fn find_function(process: &Process) -> Result<Function> {
    let (host, mut function) = (process.enter()?, ptr::null_mut());
    // SAFETY: both arrays have one element.
    process.check("COIProcessGetFunctionHandles", unsafe {
        let mut name = RUN_FUNCTION.as_ptr();
        (host.COIProcessGetFunctionHandles)(process.handle.get(), 1, &mut name, &mut function)
    })?;
    if function.is_null() {
        process.check("COIProcessGetFunctionHandles", abi::COI_PROCESS_DIED)?;
    }
    Ok(Handle::new(function))
}

pub(super) struct Pipeline {
    process: Arc<Process>,
    handle: Handle<abi::Pipeline>,
    report: Sender<Completion>,
    completions: Receiver<Completion>,
}

/// What COI may use until a run function has completed. Its callback frees it, so it leaks if that
/// never comes.
struct Run {
    misc: Vec<u8>,
    return_area: Vec<u8>,
    report: Sender<Completion>,
}

impl Pipeline {
    pub(super) fn new(process: &Arc<Process>) -> Result<Self> {
        let host = process.enter()?;
        let create = || {
            let mut pipeline = ptr::null_mut();
            // SAFETY: the pointer is to a local, and no mask means every CPU.
            process.check("COIPipelineCreate", unsafe {
                (host.COIPipelineCreate)(
                    process.handle.get(),
                    ptr::null_mut(),
                    STACK,
                    &mut pipeline,
                )
            })?;
            Ok(Handle::new(pipeline))
        };
        let handle = match &process.emulated {
            Some(emulated) => emulated.opening_pipeline(create)?,
            None => create()?,
        };
        let (report, completions) = mpsc::channel();
        process.state.locked().pipelines.insert(handle.0, report.clone());
        Ok(Self { process: process.clone(), handle, report, completions })
    }

    /// Runs the function, and waits for its return area. Each buffer is named once, with its access.
    pub(super) fn run(
        &mut self,
        function: Function,
        buffers: &[(&Buffer, u32)],
        misc: Vec<u8>,
        return_len: u16,
    ) -> Result<Vec<u8>> {
        let (handles, access): (Vec<_>, Vec<_>) =
            buffers.iter().map(|(buffer, access)| (buffer.handle.get(), access)).unzip();
        let misc_len = u16::try_from(misc.len()).expect("misc data is within COI's limit");
        let (process, mut event) = (&self.process, Event::default());
        let host = process.enter()?;
        let return_area = vec![0; return_len.into()];
        let mut run = Box::new(Run { misc, return_area, report: self.report.clone() });
        // SAFETY: each array is as long as its count, and `run` owns those that COI goes on using.
        process.check("COIPipelineRunFunction", unsafe {
            (host.COIPipelineRunFunction)(
                self.handle.get(),
                function.get(),
                handles.len() as u32,
                pointer_to(&handles),
                pointer_to(&access),
                0,
                ptr::null(),
                pointer_to(&run.misc).cast(),
                misc_len,
                run.return_area.as_mut_ptr().cast(),
                return_len,
                &mut event,
            )
        })?;
        // A thread in `COIEventWait` could not be woken, and would keep the gate from emptying.
        // SAFETY: `completed` takes this box, and COI calls it once.
        let code = unsafe {
            (host.COIEventRegisterCallback)(event, completed, Box::into_raw(run).cast(), 0)
        };
        drop(host);
        if let Err(error) = process.check("COIEventRegisterCallback", code) {
            // The function is queued, and nothing will tell when it has ended.
            process.give_up(Some(error.to_string()));
            return Err(Error::new(ErrorKind::ProcessDied, error.to_string()));
        }
        let (code, return_area) = self.wait(event);
        flush_output();
        process.check("a run function", code)?;
        Ok(return_area)
    }

    /// Waits for the callback of a run function, or for the end of the process.
    fn wait(&self, event: Event) -> Completion {
        loop {
            match self.completions.recv_timeout(CHECK) {
                Ok(completion) => return completion,
                Err(_) => self.end_if_dropped(event),
            }
        }
    }

    /// If a buffer fails to move, COI drops the run function with no callback, and leaves it at the
    /// head of the pipeline's queue. So even after a mere shortage, the sink cannot go on.
    fn end_if_dropped(&self, event: Event) {
        let (Some(events), Ok(_gate)) = (self.process.events, self.process.enter()) else { return };
        // SAFETY: there is one event, for which the outputs may be null. With no time, it only polls.
        let code = unsafe {
            (events.COIEventWait)(1, &event, 0, true.into(), ptr::null_mut(), ptr::null_mut())
        };
        if code != COI_TIME_OUT_REACHED
            && let Err(error) = results::check("a run function", code)
        {
            self.process.give_up((code != abi::COI_PROCESS_DIED).then(|| error.to_string()));
        }
    }
}

/// # Safety
/// `run` is a boxed [`Run`], whose function has completed.
unsafe extern "C" fn completed(_: Event, code: Code, run: *const c_void) {
    // SAFETY: the caller's promise.
    let run = unsafe { Box::from_raw(run.cast::<Run>().cast_mut()) };
    let _ = run.report.send((code, run.return_area));
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.process.discard(Litter::Pipeline(self.handle));
    }
}
