//! The thread that looks after a link: it sends queued frames and beats, listens to the transport,
//! and takes the link down.
//!
//! Every end goes the same way. Closing the stream tells the sink's supervisor to kill, signals
//! deal with a transport that does not pass that on, and the trailer tells how the sink ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use offload_sink::wire::stream::{Frame, beat_interval};
use rustix::event::{PollFd, PollFlags};

use super::transport::{Transport, quote};
use super::{Shared, Wires};
use crate::link::Death;
use crate::{Result, sync};

/// After the trailer, a stream that is this quiet has no more to give. It may never end, if some
/// other process of the far side has it open.
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Keeper {
    link: Arc<Shared>,
    wires: Arc<Wires>,
    transport: Transport,
    link_timeout: Duration,
}

impl Keeper {
    /// Starts the link's reader, and has the thread that started the transport be its keeper.
    pub(super) fn start(
        link: Arc<Shared>,
        wires: Arc<Wires>,
        transport: Transport,
        link_timeout: Duration,
    ) -> Result<()> {
        let (reading_link, reading_wires) = (link.clone(), wires.clone());
        let standby = sync::spawn("reader", move || {
            let error =
                reading_wires.inlet.stand_by(|from| reading_link.read_frame(from).map(drop));
            let _ = reading_link.read_error.set(error);
            reading_wires.nudge_keeper();
        })?;
        let parent = transport.child.parent();
        let keeper = Self { link, wires, transport, link_timeout };
        parent.run(move || keeper.run(standby));
        Ok(())
    }

    fn run(mut self, standby: JoinHandle<()>) {
        self.serve();
        self.linger();
        let was_killed = self.link.killed.load(SeqCst);
        self.wires.stop.pull();
        self.link.outbox.close();
        let transport_status = self.transport.reap();
        let _ = standby.join();

        let death = self.explain(was_killed, transport_status);
        let Self { link, wires, mut transport, .. } = self;
        transport.trailer.iter().for_each(|trailer| _ = link.ending.set(trailer.ending));
        let mut last_output = transport.trailer.take().map_or(Vec::new(), |trailer| trailer.output);
        drop((wires, transport));
        last_output.retain(|&(_, number, _)| !link.output.has_seen(number));
        for (to, number, bytes) in last_output {
            link.output.forward(to, number, &bytes, &link.killed);
        }
        link.inbox.close();
        link.life.end(death);
    }

    fn serve(&mut self) {
        let interval = beat_interval(self.link_timeout);
        let mut next_beat = Instant::now() + interval;
        while !self.is_over() && self.transport.trailer.is_none() {
            if Instant::now() >= next_beat {
                // Queued bytes are as good as a beat.
                if self.link.outbox.is_idle() {
                    self.link.tell(Frame::Beat);
                }
                next_beat = Instant::now() + interval;
            }
            let full_pipe = self.link.outbox.pump();
            self.wait(full_pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::OUT)), next_beat);
        }
    }

    /// Lets the replies and the output that were on their way arrive.
    fn linger(&mut self) {
        let mut is_flowing = true;
        while is_flowing && !self.is_over() {
            let before = (self.wires.inlet.progress(), self.link.output.is_writing());
            let deadline = Instant::now() + LINGER;
            while !self.is_over() && Instant::now() < deadline {
                self.wait(None, deadline);
            }
            is_flowing = before != (self.wires.inlet.progress(), false)
                || self.link.output.is_writing()
                || !self.wires.inlet.is_drained();
        }
    }

    fn is_over(&self) -> bool {
        self.link.killed.load(SeqCst) || self.link.read_error.get().is_some()
    }

    fn wait(&mut self, room: Option<PollFd<'_>>, deadline: Instant) {
        let nudge = PollFd::new(&self.wires.nudge, PollFlags::IN);
        self.transport.listen(&[nudge].into_iter().chain(room).collect::<Vec<_>>(), Some(deadline));
        let _ = rustix::io::read(&self.wires.nudge, &mut [0; 8]);
    }

    fn explain(&self, was_killed: bool, transport_status: Option<ExitStatus>) -> Death {
        let place = &self.link.place;
        let ending = self.transport.trailer.as_ref().map(|trailer| trailer.ending);
        let status = ending.map(|ending| ending.status);
        let printed = || quote(&[self.transport.said()]);
        let reason = match (self.link.read_error.get().map(|error| (error.kind(), error)), ending) {
            (Some((io::ErrorKind::InvalidData, error)), _) => {
                format!("the sink on {place} sent garbage, and was killed: {error}")
            }
            (Some((io::ErrorKind::TimedOut, _)), _) => format!(
                "the link to {place} was silent for {:?}, and was closed; \
                 if it is only slow, raise OFFLOAD_LINK_TIMEOUT{}",
                self.link_timeout,
                printed()
            ),
            (_, Some(ending)) if ending.over_memory_limit => return Death::out_of_memory(status),
            (_, Some(_)) => return Death { status, reason: None },
            _ if was_killed => {
                return Death { status: Some(ExitStatus::from_raw(libc::SIGKILL)), reason: None };
            }
            _ => {
                let how =
                    transport_status.map(|status| format!(": its command ended with {status}"));
                format!("{place} disconnected{}{}", how.unwrap_or_default(), printed())
            }
        };
        Death { status, reason: Some(reason) }
    }
}
