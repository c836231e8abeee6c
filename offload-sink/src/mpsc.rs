//! An unbounded channel like that of `std::sync::mpsc`, which is slow to compile: for each type of
//! message, it instantiates three lock-free queues.
//!
//! This one takes a lock to send and to receive. Of the drops, only the last sender's takes it.

use std::collections::VecDeque;
use std::iter;
use std::sync::mpsc::{RecvError, SendError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Duration;

use crate::sync::{Lock, wait_while};

/// Makes a channel.
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = State { messages: VecDeque::new(), sleepers: 0, is_disconnected: false };
    let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
    (Sender(Arc::new(Senders(Arc::downgrade(&shared)))), Receiver(shared))
}

/// The sending end. Dropping its last clone disconnects the channel.
pub struct Sender<T>(Arc<Senders<T>>);

/// The receiving end. Unread messages are dropped with it.
pub struct Receiver<T>(Arc<Shared<T>>);

struct Senders<T>(Weak<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    messages: VecDeque<T>,
    /// Counted, because a notification is a system call even if nobody waits.
    sleepers: usize,
    is_disconnected: bool,
}

impl<T> Shared<T> {
    fn unlock_and_wake(&self, state: MutexGuard<'_, State<T>>) {
        let has_sleepers = state.sleepers > 0;
        drop(state);
        if has_sleepers {
            self.changed.notify_all();
        }
    }
}

impl<T> Sender<T> {
    /// Queues `message`, unless the receiver is gone.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let Some(shared) = self.0.0.upgrade() else { return Err(SendError(message)) };
        let mut state = shared.state.locked();
        state.messages.push_back(message);
        shared.unlock_and_wake(state);
        Ok(())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Senders<T> {
    fn drop(&mut self) {
        let Some(shared) = self.0.upgrade() else { return };
        let mut state = shared.state.locked();
        state.is_disconnected = true;
        shared.unlock_and_wake(state);
    }
}

impl<T> Receiver<T> {
    /// Waits for a message. It fails once the channel is empty and disconnected.
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`Self::recv`], but it also fails when `limit` has passed.
    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvError> {
        let is_pending = |state: &mut State<T>| state.messages.is_empty() && !state.is_disconnected;
        let mut state = self.0.state.locked();
        state.sleepers += 1;
        state = wait_while(&self.0.changed, state, limit, is_pending);
        state.sleepers -= 1;
        state.messages.pop_front().ok_or(RecvError)
    }

    /// Waits for each message, until the channel is disconnected.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.recv().ok())
    }

    /// Takes the messages that are here already.
    pub(crate) fn try_iter(&self) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.0.state.locked().messages.pop_front())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn messages_arrive_in_order_until_the_last_sender_is_gone() {
        let (first, receiver) = channel();
        let second = first.clone();
        drop(first);
        assert!(receiver.recv_timeout(Duration::from_millis(1)).is_err());
        thread::spawn(move || (0..1000).for_each(|number| second.send(number).unwrap()));
        assert!(receiver.iter().eq(0..1000));
    }

    #[test]
    fn unread_messages_go_with_the_receiver() {
        let ((sender, receiver), message) = (channel(), Arc::new(()));
        sender.send(message.clone()).unwrap();
        drop(receiver);
        assert_eq!(Arc::strong_count(&message), 1);
        assert!(sender.send(message).is_err());
    }
}
