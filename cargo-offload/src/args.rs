//! The command line: our own flags, and Cargo's, which pass through.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, bail};
use lexopt::{Arg, Parser, ValueExt};

use crate::card::{self, Card};
/// What this program is given when Cargo runs it as the runner.
pub const RUNNER_VERB: &str = "runner";

/// Cargo's flags that take a value, each with its letter if it has one.
const WITH_VALUE: [(&str, Option<char>); 17] = [
    ("--package", Some('p')),
    ("--features", Some('F')),
    ("--jobs", Some('j')),
    ("-Z", Some('Z')),
    ("--exclude", None),
    ("--bin", None),
    ("--example", None),
    ("--test", None),
    ("--bench", None),
    ("--profile", None),
    ("--target", None),
    ("--target-dir", None),
    ("--artifact-dir", None),
    ("--manifest-path", None),
    ("--message-format", None),
    ("--color", None),
    ("--config", None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Build,
    Run,
    Test,
    Info,
}

#[derive(Debug)]
pub enum Request {
    Help,
    Version,
    Command(Args),
    /// Cargo asks us to run an executable, with its arguments.
    Runner(Vec<OsString>),
}

#[derive(Debug)]
pub struct Args {
    pub verb: Verb,
    pub cards: Vec<Card>,
    pub zigbuild: bool,
    /// Cargo's flags, by their long names.
    flags: Vec<(String, Option<OsString>)>,
    /// A test filter, or the executables to describe.
    pub words: Vec<OsString>,
    /// The program's own arguments.
    pub rest: Vec<OsString>,
}

impl Request {
    pub fn parse(words: impl Iterator<Item = OsString>) -> Result<Self> {
        // Cargo passes the subcommand's name first.
        let mut words = words.peekable();
        words.next_if(|word| word == "offload");
        let verb = match words.next().unwrap_or_default().to_string_lossy().as_ref() {
            "build" | "b" => Verb::Build,
            "run" | "r" => Verb::Run,
            "test" | "t" => Verb::Test,
            "info" => Verb::Info,
            "" | "help" | "-h" | "--help" => return Ok(Self::Help),
            "-V" | "--version" => return Ok(Self::Version),
            RUNNER_VERB => return Ok(Self::Runner(words.collect())),
            other => bail!("`{other}` is not a command; use build, run, test or info"),
        };
        let (cards, flags, rest) = Default::default();
        let mut args = Args { verb, cards, zigbuild: false, flags, words: Vec::new(), rest };
        args.read(&mut Parser::from_args(words))?;
        Ok(if args.has("--help") { Self::Help } else { Self::Command(args) })
    }
}

impl Args {
    fn read(&mut self, parser: &mut Parser) -> Result<()> {
        loop {
            if let Some(mut raw) = parser.try_raw_args()
                && raw.next_if(|word| word == "--").is_some()
            {
                self.rest.extend(raw);
            }
            match parser.next()? {
                None => return Ok(()),
                Some(Arg::Long("card")) => {
                    let list = parser.value()?.string()?;
                    if card::add_list(&mut self.cards, &list)? == 0 {
                        bail!("--card names no card; write it as TRIPLE or TRIPLE@CPU");
                    }
                }
                Some(Arg::Long("zigbuild")) => self.zigbuild = true,
                Some(Arg::Long(name)) => self.read_flag(format!("--{name}"), parser)?,
                Some(Arg::Short(letter)) => self.read_flag(long_name(letter), parser)?,
                Some(Arg::Value(word)) if self.verb == Verb::Run => {
                    self.rest.push(word);
                    self.rest.extend(parser.raw_args()?);
                }
                Some(Arg::Value(word)) if self.verb == Verb::Build => {
                    bail!("unexpected argument {word:?}; a card is named with --card")
                }
                Some(Arg::Value(word)) => self.words.push(word),
            }
        }
    }

    fn read_flag(&mut self, name: String, parser: &mut Parser) -> Result<()> {
        let value = match name.as_str() {
            name if WITH_VALUE.iter().any(|(known, _)| *known == name) => Some(parser.value()?),
            // These come from letters, and more letters may follow.
            "--release" | "--quiet" | "--verbose" | "--help" => None,
            _ => parser.optional_value(),
        };
        self.flags.push((name, value));
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.flags.iter().any(|(flag, _)| flag == name)
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a OsStr> {
        self.flags.iter().filter(move |(flag, _)| flag == name).filter_map(|(_, v)| v.as_deref())
    }

    /// Whether nothing is run after the build.
    pub fn only_builds(&self) -> bool {
        self.verb == Verb::Build || (self.verb == Verb::Test && self.has("--no-run"))
    }

    /// Cargo's flags, but for those named.
    pub fn without(&self, names: &[&str]) -> Vec<OsString> {
        self.select(|flag| !names.contains(&flag))
    }

    /// Those of Cargo's flags that are named.
    pub fn only(&self, names: &[&str]) -> Vec<OsString> {
        self.select(|flag| names.contains(&flag))
    }

    fn select(&self, wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
        let spell = |(flag, value): &(String, Option<OsString>)| {
            let mut word = OsString::from(flag);
            value.iter().for_each(|value| word.extend([OsStr::new("="), value]));
            word
        };
        self.flags.iter().filter(|(flag, _)| wanted(flag)).map(spell).collect()
    }
}

fn long_name(letter: char) -> String {
    let with_value = WITH_VALUE.iter().find(|(_, short)| *short == Some(letter));
    match (letter, with_value) {
        (_, Some((name, _))) => name,
        ('r', _) => "--release",
        ('q', _) => "--quiet",
        ('v', _) => "--verbose",
        ('h', _) => "--help",
        _ => return format!("-{letter}"),
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Args {
        match Request::parse(line.split(' ').map(OsString::from)).unwrap() {
            Request::Command(args) => args,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn cargos_flags_pass_through_in_every_spelling() {
        let args =
            parse("offload build -vrp app -Fa,b -j -1 --card=i686-unknown-linux-gnu --new=1");
        let expected = "--verbose --release --package=app --features=a,b --jobs=-1 --new=1";
        assert_eq!(args.without(&[]), expected.split(' ').collect::<Vec<_>>());
        assert_eq!(args.cards.len(), 1);
    }

    #[test]
    fn the_programs_arguments_are_not_ours() {
        for line in ["run --bin app -- input --card x -h", "run --bin app input --card x -h"] {
            let args = parse(line);
            assert_eq!(args.rest, ["input", "--card", "x", "-h"]);
            assert_eq!(args.without(&[]), ["--bin=app"]);
        }
    }

    #[test]
    fn a_test_filter_may_come_before_flags() {
        let args = parse("test saxpy --release -- --nocapture");
        assert_eq!(args.words, ["saxpy"]);
        assert_eq!(args.rest, ["--nocapture"]);
        assert!(args.has("--release"));
    }
}
