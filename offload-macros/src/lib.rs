//! The `#[offload]` attribute. Use it through `offload-runtime`.
