//! An HTTP service that decodes uploaded pictures with libwebp, in a pool.
//!
//! `offload-service [PORT] [SECONDS]` listens on loopback (default 8080), and gives each picture so long
//! (default 2).
//!
//! ```sh
//! curl --data-binary @picture.webp localhost:8080/colour
//! curl localhost:8080/stats
//! ```

mod webp;

use std::env;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use offload::{Engine, ErrorKind, Pool, Process};
use tokio::net::TcpListener;

use crate::webp::{Refusal, Summary, summarize_call};

const PROCESSES: usize = 2;
const MOST_WAITING: usize = 16;
const LARGEST_UPLOAD: usize = 4 << 20;
const MEMORY_LIMIT: u64 = 128 << 20;

/// When its client hangs up, axum drops this future, and the pool then stops the call.
async fn colour(State(decoders): State<Pool>, upload: Bytes) -> (StatusCode, String) {
    match summarize_call(&upload).on(&decoders).await {
        Ok(Ok(Summary { width, height, mean: [red, green, blue] })) => {
            (StatusCode::OK, format!("{width}x{height} #{red:02x}{green:02x}{blue:02x}\n"))
        }
        Ok(Err(Refusal::Malformed)) => (StatusCode::BAD_REQUEST, "not a WebP picture\n".into()),
        Ok(Err(Refusal::TooLarge)) => (StatusCode::PAYLOAD_TOO_LARGE, "too many pixels\n".into()),
        Err(error) => {
            let status = match error.kind() {
                ErrorKind::Limit => StatusCode::SERVICE_UNAVAILABLE,
                ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, format!("{error}\n"))
        }
    }
}

async fn stats(State(decoders): State<Pool>) -> String {
    format!("{:?}\n", decoders.stats())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = |_| "usage: offload-service [PORT] [SECONDS], where both are whole numbers";
    let port = env::args().nth(1).map_or(Ok(8080), |port| port.parse()).map_err(usage)?;
    let seconds = env::args().nth(2).map_or(Ok(2), |seconds| seconds.parse()).map_err(usage)?;

    let decoders = Pool::builder()
        .add(Process::builder(&Engine::local()).memory_limit(MEMORY_LIMIT), PROCESSES)
        .spares(1)
        .max_queued(MOST_WAITING)
        .kill_after(Duration::from_secs(seconds))
        .kill_on_drop()
        .build()?;
    let routes = Router::new()
        .route("/colour", post(colour))
        .route("/stats", get(stats))
        .layer(DefaultBodyLimit::max(LARGEST_UPLOAD))
        .with_state(decoders);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
