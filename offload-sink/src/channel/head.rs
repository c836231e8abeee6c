//! What a message on the channel is.

use crate::wire::message::Status;

/// The kind of a message, with its argument.
pub trait Head: Copy {
    /// Its kind and its argument.
    fn to_words(self) -> (u16, u64);

    /// The inverse of [`to_words`](Self::to_words).
    fn from_words(kind: u16, argument: u64) -> Option<Self>;
}

/// What a sink sends its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Run the function that has this index in the sink.
    Call(u32),
    /// The sink now has a handle on this object, which one of its running calls brought.
    Keep(u64),
    /// It has dropped such a handle.
    Release(u64),
    /// Fire this user event.
    Signal(u64),
    /// Give the `tracing` event in the misc data to the subscriber.
    Event,
    /// For the caller whose mailbox has this id.
    Mail(u64, Letter),
}

/// What a running function tells its own caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Letter {
    /// A stand-in wants one answer. Its misc data ends in a [`ReturnAddress`].
    Ask,
    /// An iterator's stand-in has had as many items as its misc data says, and reads the channel until it
    /// has one more. Any number of answers may follow. It also ends in a [`ReturnAddress`].
    Want,
    /// A stand-in's function has ended, and waits until what it stood for has been dropped. It has one answer.
    Close,
    /// An item of the iterator that the function returned.
    Item,
    /// That iterator has ended, and its arguments have been dropped. The misc data is a status, and its text.
    End,
    /// A reply is about to come on the lane. It is only a hint.
    Pause,
    /// An iterator that has a time limit starts to run inside another call, if the misc data is 1, or stops.
    Nested,
}

const LETTERS: [Letter; 7] = [
    Letter::Ask,
    Letter::Want,
    Letter::Close,
    Letter::Item,
    Letter::End,
    Letter::Pause,
    Letter::Nested,
];
const FIRST_LETTER: u16 = 16;

impl Request {
    /// Whether the sink waits for an answer to it.
    pub fn wants_answer(self) -> bool {
        !matches!(self, Self::Mail(_, Letter::Item | Letter::End | Letter::Pause | Letter::Nested))
    }
}

impl Head for Request {
    #[inline]
    fn to_words(self) -> (u16, u64) {
        match self {
            Self::Call(function) => (1, function.into()),
            Self::Keep(id) => (2, id),
            Self::Release(id) => (3, id),
            Self::Signal(id) => (4, id),
            Self::Event => (7, 0),
            Self::Mail(id, letter) => (FIRST_LETTER + letter as u16, id),
        }
    }

    #[inline]
    fn from_words(kind: u16, argument: u64) -> Option<Self> {
        Some(match kind {
            1 => Self::Call(argument.try_into().ok()?),
            2 => Self::Keep(argument),
            3 => Self::Release(argument),
            4 => Self::Signal(argument),
            7 => Self::Event,
            _ => Self::Mail(argument, *LETTERS.get(usize::from(kind.checked_sub(FIRST_LETTER)?))?),
        })
    }
}

/// Which stand-in has sent a letter.
#[derive(Clone, Copy)]
pub struct ReturnAddress {
    /// The lane of the call that it was given to.
    pub lane: u32,
    /// Its position among that call's stand-ins.
    pub index: u32,
}

impl ReturnAddress {
    /// The bytes to send.
    #[inline]
    pub fn encode(self) -> [u8; 8] {
        (u64::from(self.lane) << 32 | u64::from(self.index)).to_le_bytes()
    }

    /// Takes one off the end of `misc`.
    #[inline]
    pub fn take(misc: &mut Vec<u8>) -> Option<Self> {
        let (rest, &bytes) = misc.split_last_chunk()?;
        let word = u64::from_le_bytes(bytes);
        misc.truncate(rest.len());
        Some(Self { lane: (word >> 32) as u32, index: word as u32 })
    }
}

/// What a source sends its sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// How a request ended.
    Ended(Status),
    /// The answer that a stand-in waits for needs an item of this iterator, whose thread is the waiting one.
    /// The misc data says how far it is to run.
    Advance(u64),
}

impl Head for Answer {
    #[inline]
    fn to_words(self) -> (u16, u64) {
        match self {
            Self::Ended(status) => (5, status as u64),
            Self::Advance(iterator) => (6, iterator),
        }
    }

    #[inline]
    fn from_words(kind: u16, argument: u64) -> Option<Self> {
        match kind {
            5 => Status::from_code(argument.try_into().ok()?).map(Self::Ended),
            6 => Some(Self::Advance(argument)),
            _ => None,
        }
    }
}
