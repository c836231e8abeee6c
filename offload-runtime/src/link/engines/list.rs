//! The grammar of `OFFLOAD_ENGINES`.

use super::Kind;
use super::remote::{Destination, RemoteCommand, slurm};
use crate::link::coi;
use crate::{Error, ErrorKind, Result};

const FORMS: &str = "local, emulate:TRIPLE, ssh://[user@]host[:port], exec:COMMAND, slurm or coi";

/// The engines that the variable names. There is at least one.
pub(crate) fn from_env() -> Result<Vec<Kind>> {
    let value = std::env::var_os("OFFLOAD_ENGINES").unwrap_or_default();
    let engines = match value.to_str() {
        Some(list) if list.trim().is_empty() => Ok(vec![Kind::Local]),
        Some(list) => parse_list(list),
        None => Err(Error::new(ErrorKind::Launch, format!("{value:?} is not UTF-8"))),
    };
    engines.map_err(|error| error.context("OFFLOAD_ENGINES"))
}

/// The engines in `list`, of which there must be at least one.
pub(crate) fn parse_list(list: &str) -> Result<Vec<Kind>> {
    let mut engines = Vec::new();
    for item in items(list).iter().map(|item| item.trim()).filter(|item| !item.is_empty()) {
        let bad = |why| Error::new(ErrorKind::Launch, format!("bad engine `{item}`: {why}"));
        engines.extend(parse_item(item).map_err(bad)?);
    }
    if engines.is_empty() {
        let text = format!("the list names no engine; write {FORMS}");
        return Err(Error::new(ErrorKind::Launch, text));
    }
    Ok(engines)
}

/// Splits at the commas and line breaks that a shell would not see as quoted, and joins the lines
/// that a backslash continues.
fn items(list: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    let mut chars = list.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', None | Some('"')) => match chars.next() {
                Some('\n') => {}
                escaped => item.extend([c].into_iter().chain(escaped)),
            },
            (',' | '\n', None) => items.push(std::mem::take(&mut item)),
            ('\'' | '"', _) if quote.is_none_or(|open| open == c) => {
                quote = quote.xor(Some(c));
                item.push(c);
            }
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}

fn parse_item(item: &str) -> Result<Vec<Kind>, String> {
    if item.contains('\0') {
        return Err("remove its NUL character".into());
    }
    let (keyword, rest) = item.split_once(':').unwrap_or((item, ""));
    let on_node = |node| Kind::Remote(RemoteCommand::Slurm(node));
    let kind = match (keyword.trim().to_ascii_lowercase().as_str(), rest.trim()) {
        ("local", "") => Kind::Local,
        ("emulate", triple) => Kind::Emulate(parse_triple(triple)?),
        ("ssh", address) => Kind::Remote(RemoteCommand::Ssh(Destination::parse(address)?)),
        ("exec", command) => Kind::Remote(RemoteCommand::Exec(parse_command(command)?)),
        ("slurm", "") => {
            let nodes = slurm::nodes().map_err(|error| error.to_string())?;
            return Ok(nodes.into_iter().map(on_node).collect());
        }
        ("slurm", node) if is_name(node) => on_node(node.to_owned()),
        ("slurm", _) => return Err("write `slurm` for every node, or `slurm:NODE` for one".into()),
        ("coi", "") => match coi::card_count() {
            Ok(cards @ 2..) => return Ok((0..cards).map(Some).map(Kind::Coi).collect()),
            // If there is no library or no card, starting a sink says so.
            _ => Kind::Coi(None),
        },
        ("coi", card) => {
            Kind::Coi(Some(card.parse().map_err(|_| "give the card's number, as in `coi:0`")?))
        }
        _ => return Err(format!("write {FORMS}, with commas between engines")),
    };
    Ok(vec![kind])
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn parse_triple(text: &str) -> Result<String, &'static str> {
    let triple = text.to_ascii_lowercase();
    let is_linux = triple.split_once("-linux-").is_some_and(|(machine, library)| {
        machine.split('-').count() <= 2
            && ["gnu", "musl", "uclibc"].iter().any(|name| library.starts_with(name))
    });
    if is_name(&triple) && is_linux {
        return Ok(triple);
    }
    Err("give a Linux target triple, as in `emulate:aarch64-unknown-linux-gnu`")
}

fn parse_command(text: &str) -> Result<Vec<String>, &'static str> {
    let words = shlex::split(text).ok_or("close its quote, or remove its last backslash")?;
    if words.first().is_none_or(String::is_empty) {
        return Err("give a command, as in `exec:docker exec -i NAME`");
    }
    Ok(words)
}
