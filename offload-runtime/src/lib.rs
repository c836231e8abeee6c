//! Call a Rust function in another process, on a card or on another machine.

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod api;
mod builtin;
mod codec;
mod element;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod link;
mod schedule;
mod sink_side;
mod sync;
mod trace;

pub use bytemuck::Pod;

pub use api::attributes::{is_sink, offload, on_start, on_stop};
pub use api::buffer::{Buffer, BufferSlice, BufferSliceMut};
pub use api::call::Call;
pub use api::call_handle::{AsCompleted, CallHandle, as_completed};
pub use api::engine::Engine;
pub use api::engine_info::{CacheInfo, EngineInfo};
pub use api::event::Event;
pub use api::items::{Items, is_cancelled};
pub use api::map::{Map, Unordered};
pub use api::pipeline::{Pipeline, PipelineBuilder};
pub use api::place::{Place, set_default};
pub use api::pool::{Pool, PoolBuilder, PoolStats};
pub use api::process::{Process, ProcessBuilder};
pub use api::resident::Resident;
pub use api::run_function::{Access, RunFunction};
pub use api::sandbox::Sandbox;
pub use api::shared::Shared;
pub use api::user_event::UserEvent;
pub use error::{Error, ErrorKind, Result};
