//! What one COI pipeline does with each order.
//!
//! Calls run on COI's own thread, unless the user chose the CPUs or the stack. COI would abort the
//! sink for a thread that cannot be made, so such a pipeline hands its calls to a thread of ours.

use std::cell::Cell;

use super::invocation::{Invocation, Outcome};
use super::{channel, emulator, forward_output};
use crate::function::fail;
use crate::mpsc::{self, Receiver, Sender};
use crate::pipeline::{self, Runner, ThreadSpec};
use crate::process::{self, memory_limit, overflow};
use crate::wire::coi::Order;
use crate::wire::handshake::Hello;
use crate::wire::message::{Failure, Layout, Message, Status};

thread_local! {
    static LANE: Cell<Lane> = Cell::default();
}

#[derive(Default)]
struct Lane {
    worker: Option<Worker>,
    /// Kept while the thread cannot be started, since it knows which calls are withdrawn.
    unstarted: Option<Runner>,
    unfetched: Option<Outcome>,
}

enum Worker {
    Here(Calls, #[expect(dead_code, reason = "it works while it lives")] overflow::Report),
    Elsewhere(Sender<Invocation>, Receiver<Option<(Invocation, Outcome)>>),
}

/// Serves one invocation, and is done with it on return. `None` means that it was malformed.
pub(super) fn run(mut invocation: Invocation) -> Option<()> {
    let mut lane = LANE.take();
    let unfetched = lane.unfetched.take();
    let mut outcome = Outcome { status: Status::Done, message: Message::default() };
    match invocation.head.order {
        Order::Greet => {
            emulator::hide_from_children();
            let hello = Hello::read(&mut invocation.request()?.misc);
            // The source learns of another version from the welcome.
            let hello = hello.unwrap_or(Hello {
                layout: Layout::NATIVE,
                wants_functions: false,
                memory_limit: None,
                sandbox: None,
                invitation: None,
            });
            match memory_limit::check(hello.memory_limit) {
                Ok(()) => outcome.message.misc.extend(process::setup::prepare(&hello).encode()),
                Err(error) => {
                    let failure = Failure::new(Status::Launch, error.to_string());
                    outcome.status = fail(&mut outcome.message, &failure);
                }
            }
        }
        Order::Ping => {}
        Order::Probe => {
            if let Err(failure) = pipeline::probe() {
                outcome.status = fail(&mut outcome.message, &failure);
            }
        }
        Order::Open => {
            let thread = ThreadSpec::decode(invocation.request()?.misc).ok()?;
            let runner = lane.unstarted.take().unwrap_or_else(|| Runner::new(thread.lane));
            match Worker::spawn(&thread, runner) {
                Ok(worker) => lane.worker = Some(worker),
                Err((runner, failure)) => {
                    lane.unstarted = Some(runner);
                    outcome.status = fail(&mut outcome.message, &failure);
                }
            }
        }
        Order::Call => {
            let here = || {
                let calls = Calls::new(Runner::new(invocation.head.lane));
                Worker::Here(calls, overflow::Report::for_this_thread())
            };
            (invocation, outcome) = match lane.worker.get_or_insert_with(here) {
                Worker::Here(calls, _) => calls.run(invocation)?,
                Worker::Elsewhere(to, from) => {
                    to.send(invocation).ok().and_then(|()| from.recv().ok())??
                }
            };
            forward_output();
        }
        Order::Push => {
            let credit = channel::push(invocation.request()?.misc)?;
            outcome.message.misc.extend((credit as u32).to_le_bytes());
        }
        Order::Pull => {
            channel::pull(&mut outcome.message.misc)?;
            forward_output();
        }
        Order::Fetch => invocation.deliver(&unfetched?)?,
    }
    lane.unfetched = invocation.answer(outcome);
    LANE.set(lane);
    Some(())
}

impl Worker {
    fn spawn(thread: &ThreadSpec, runner: Runner) -> Result<Self, (Runner, Failure)> {
        let ((to, invocations), (outcomes, from)) = (mpsc::channel(), mpsc::channel());
        let serve = move |runner| {
            let mut calls = Calls::new(runner);
            invocations.iter().for_each(|invocation| drop(outcomes.send(calls.run(invocation))));
        };
        pipeline::spawn(thread, runner, serve)?;
        Ok(Self::Elsewhere(to, from))
    }
}

/// A runner, which must count the lane's calls as the source does.
struct Calls {
    runner: Runner,
    next: u64,
}

impl Calls {
    fn new(runner: Runner) -> Self {
        runner.settle_on_this_thread();
        Self { runner, next: 0 }
    }

    fn run(&mut self, mut invocation: Invocation) -> Option<(Invocation, Outcome)> {
        let (head, mut message) = (invocation.head, Message::default());
        for _refused in self.next..head.call {
            self.runner.run(0, false, Err(Failure::new(Status::Limit, "")), &mut message);
        }
        self.next = head.call + 1;
        let request = Ok(invocation.request()?);
        let status = self.runner.run(head.function, head.cancellable, request, &mut message);
        Some((invocation, Outcome { status, message }))
    }
}
