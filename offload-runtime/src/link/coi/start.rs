//! The `coi` engine: starting a sink on a card, and watching that it lives.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use offload_sink::mpsc::{self, Sender};
use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::coi::abi::{COI_DEVICE_KNC, COI_DEVICE_KNL};
use offload_sink::wire::coi::startup::Startup;
use offload_sink::wire::coi::{Order, RUN_FUNCTION};
use offload_sink::wire::handshake::Welcome;
use offload_sink::wire::message::Status;

use super::client::{Client, Prober};
use super::library::Coi;
use super::pipeline::{self, Function};
use super::process::Process;
use super::raw::Recipe;
use super::{CoiLink, creation, ending, results};
use crate::link::image::{self, Image, Platform};
use crate::link::launch::FORWARDED;
use crate::link::{Connection, Launch, Reply};
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

/// How often an idle sink is asked whether it lives. COI tells of a death only when it is used.
const PING: Duration = Duration::from_millis(100);

/// Starts a sink on a card.
pub(crate) fn launch(card: u32, launch: &Launch) -> Result<Connection> {
    try_launch(card, launch).map_err(|error| {
        let kind =
            if error.kind() == ErrorKind::StaleImage { error.kind() } else { ErrorKind::Launch };
        let text = format!("cannot start a sink on coi:{card}: {error}");
        Error::with_status(kind, text, error.exit_status())
    })
}

fn try_launch(card: u32, launch: &Launch) -> Result<Connection> {
    if launch.sandbox.is_some() {
        let text = "COI's own threads run before the sink's code, so it cannot be put in a sandbox; \
                    reach the card through `ssh://`";
        return Err(Error::new(ErrorKind::Launch, text));
    }
    let limit = Launch::time_limit()?;
    let coi = Coi::load()?;
    let image = select(coi.device_type(card)?, launch)?;
    let recipe = Recipe {
        card,
        image: read(&image)?,
        startup: startup(launch),
        library_path: library_path(launch)?,
    };
    let hello = launch.hello(!image.is_this_executable()).encode();

    // COI has no time limits, so a thread does all that may block. It then stays, to watch the sink.
    let ((created, process), (greeted, greeting)) = (sync_channel(0), mpsc::channel());
    let permit = ending::permit_to_create()?;
    let (start, same_permit) = (Instant::now(), permit.clone());
    sync::spawn("coi-watcher", move || {
        let outcome = creation::create(coi, recipe);
        drop(same_permit);
        match outcome {
            Ok(process) if created.send(Ok(process.clone())).is_ok() => {
                watch(&process, &hello, &greeted)
            }
            Ok(too_late) => too_late.kill(None),
            Err(error) => drop(created.send(Err(error))),
        }
    })?;
    let time_left = || limit.saturating_sub(start.elapsed());
    let late = || refusal(format!("it did not answer within {limit:?} (OFFLOAD_START_TIMEOUT)"));
    let process: Arc<Process> = process.recv_timeout(time_left()).map_err(|_| late())??;
    drop(permit);
    let connect = || {
        let (function, prober, reply) =
            greeting.recv_timeout(time_left()).map_err(|_| late())??;
        let welcome = welcome(&reply, &image)?;
        let link = Box::new(CoiLink::new(process.clone(), function, prober));
        Ok(Connection { link, welcome, rebuild: image.rebuild_command() })
    };
    connect().inspect_err(|_| {
        process.kill(None);
        process.life.wait(limit);
    })
}

/// Greets the sink, and then pings it and destroys what is discarded, until it ends.
fn watch(
    process: &Arc<Process>,
    hello: &[u8],
    greeted: &Sender<Result<(Function, Prober, Reply)>>,
) {
    let greet = || {
        let function = pipeline::find_function(process)?;
        let mut client = Client::new(process.clone(), function, ThreadSpec::default());
        let reply = client.order(Order::Greet, hello)?;
        let client = Prober::new(client.into());
        let _ = greeted.send(Ok((function, client.clone(), reply)));
        Ok(client)
    };
    let client = match greet() {
        Ok(client) => client,
        Err(error) => return drop(greeted.send(Err(process.explain(error)))),
    };
    let mut pinged = Instant::now();
    loop {
        let mut outcome = process.tidy(PING.saturating_sub(pinged.elapsed()));
        if pinged.elapsed() >= PING {
            outcome = client.locked().order(Order::Ping, &[]).map(drop);
            pinged = Instant::now();
        }
        if outcome.is_err_and(|error| error.kind() == ErrorKind::ProcessDied) {
            return;
        }
    }
}

fn refusal(text: String) -> Error {
    Error::new(ErrorKind::Launch, text)
}

fn select(device_type: u32, launch: &Launch) -> Result<Image> {
    match device_type {
        COI_DEVICE_KNL => image::select(&Platform::knights_landing(), launch),
        COI_DEVICE_KNC => {
            let named = launch.image.is_some() || env::var_os("OFFLOAD_IMAGE").is_some();
            if named {
                return image::select(&Platform::from_probe("k1om", ""), launch);
            }
            Err(refusal(
                "it is a Knights Corner card, for which rustc cannot build; build the program with \
                 a patched toolchain, and name that executable in OFFLOAD_IMAGE"
                    .to_owned(),
            ))
        }
        other => Err(refusal(format!("its device type, {other}, is not that of a Xeon Phi"))),
    }
}

fn read(image: &Image) -> Result<Vec<u8>> {
    if !image.has_dynamic_symbol(RUN_FUNCTION)? {
        let (name, remedy) = (RUN_FUNCTION.to_string_lossy(), results::export_remedy());
        return Err(refusal(format!("{} does not export `{name}`; {remedy}", image.name())));
    }
    let mut contents = image.open()?;
    // glibc gives a block of this size straight back to the system, and would keep a smaller one.
    let mut bytes = Vec::with_capacity(contents.len() as usize + (32 << 20));
    let unreadable = |error| refusal(format!("cannot read {}: {error}", image.name()));
    contents.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn startup(launch: &Launch) -> Startup {
    let forwarded = FORWARDED.iter().filter_map(|&name| Some((name.into(), env::var_os(name)?)));
    // Of two values for one name, the later counts.
    let variables: BTreeMap<OsString, OsString> =
        forwarded.chain(launch.env.iter().cloned()).collect();
    let assignment =
        |(name, value): (OsString, OsString)| [name, value].join(OsStr::new("=")).into_vec();
    let args = launch.args.iter().map(|arg| arg.as_bytes().to_vec()).collect();
    Startup { args, env: variables.into_iter().map(assignment).collect() }
}

/// Where COI looks for the libraries to send with the image: the user's folders, and then its own.
fn library_path(launch: &Launch) -> Result<CString> {
    let usual = env::var_os("SINK_LD_LIBRARY_PATH").unwrap_or_default();
    let usual = env::split_paths(&usual).filter(|folder| !folder.as_os_str().is_empty());
    let path = env::join_paths(launch.library_path.iter().cloned().chain(usual));
    path.ok().and_then(|path| CString::new(path.into_vec()).ok()).ok_or_else(|| {
        refusal(format!("a folder in {:?} has a colon or a NUL; rename it", launch.library_path))
    })
}

fn welcome(reply: &Reply, image: &Image) -> Result<Welcome> {
    if reply.status != Status::Done {
        return Err(refusal(String::from_utf8_lossy(&reply.misc).into_owned()));
    }
    Welcome::read(&mut &*reply.misc, &mut Vec::new()).map_err(|error| {
        let is_stale = error.kind() == io::ErrorKind::Unsupported;
        let kind = if is_stale { ErrorKind::StaleImage } else { ErrorKind::Launch };
        let remedy = image.rebuild_command().map(|command| format!("; run `{command}`"));
        Error::new(kind, format!("{}: {error}{}", image.name(), remedy.unwrap_or_default()))
    })
}
