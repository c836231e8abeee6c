//! Cards, as users name them: `TRIPLE[.GLIBC][@CPU]`.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub triple: String,
    /// The oldest glibc that it must run on, which only cargo-zigbuild can link for.
    pub glibc: Option<String>,
    pub cpu: Option<String>,
}

impl Card {
    fn parse(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (target, cpu) = split(&lower, '@');
        let (triple, glibc) = split(target, '.');
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        ensure!(
            is_name(triple) && triple.contains("-linux-") && cpu.is_none_or(is_name),
            "{text:?} is not a card; write a Linux target and perhaps a CPU, as in \
             aarch64-unknown-linux-gnu or x86_64-unknown-linux-gnu@x86-64-v3"
        );
        let is_version = |text: &str| text.split('.').all(|part| part.parse::<u8>().is_ok());
        ensure!(
            glibc.is_none_or(|glibc| is_version(glibc) && triple.contains("-gnu")),
            "{text:?} is not a card; a glibc version follows a gnu target, as in \
             aarch64-unknown-linux-gnu.2.17"
        );
        let [glibc, cpu] = [glibc, cpu].map(|part| part.map(str::to_owned));
        Ok(Self { triple: triple.to_owned(), glibc, cpu })
    }

    /// The value of `--target`.
    pub fn target(&self) -> String {
        self.glibc.as_ref().map_or(self.triple.clone(), |glibc| format!("{}.{glibc}", self.triple))
    }
}

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(a, b)| (a.trim(), Some(b.trim())))
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target())?;
        self.cpu.iter().try_for_each(|cpu| write!(f, "@{cpu}"))
    }
}

/// Adds the new cards of a list with commas or spaces between them, and counts all that it names.
pub fn add_list(cards: &mut Vec<Card>, list: &str) -> Result<usize> {
    let joined = list.split('@').map(str::trim).collect::<Vec<_>>().join("@");
    let items = joined.split(|c: char| c == ',' || c.is_whitespace()).filter(|i| !i.is_empty());
    let named = items.map(Card::parse).collect::<Result<Vec<_>>>()?;
    for card in &named {
        if !cards.contains(card) {
            cards.push(card.clone());
        }
    }
    Ok(named.len())
}

/// `[package.metadata.offload]`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub cards: Vec<Card>,
    pub zigbuild: bool,
}

impl Settings {
    /// Reads the `offload` table of a package's or a workspace's metadata, if it has one.
    pub fn from_metadata(metadata: &Value) -> Result<Option<Self>> {
        let Some(table) = metadata.get("offload") else { return Ok(None) };
        let mut settings = Self::default();
        for (key, value) in table.as_object().context("it must be a table")? {
            match key.to_ascii_lowercase().as_str() {
                "cards" => {
                    for list in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
                    {
                        let list = list.as_str().context("`cards` must be a list of strings")?;
                        add_list(&mut settings.cards, list)?;
                    }
                }
                "zigbuild" => {
                    settings.zigbuild =
                        value.as_bool().context("`zigbuild` must be true or false")?
                }
                _ => bail!("`{key}` is not a setting; there are `cards` and `zigbuild`"),
            }
        }
        Ok(Some(settings))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cards(value: Value) -> Result<Vec<String>> {
        let settings = Settings::from_metadata(&json!({ "offload": { "cards": value } }))?;
        Ok(settings.unwrap().cards.iter().map(Card::to_string).collect())
    }

    #[test]
    fn untidy_lists_mean_the_same_as_clean_ones() {
        let clean = ["aarch64-unknown-linux-gnu.2.17", "x86_64-unknown-linux-gnu@x86-64-v3"];
        let untidy = " AArch64-unknown-linux-gnu.2.17 , x86_64-Unknown-Linux-GNU @ X86-64-v3,";
        for value in [json!(clean), json!(untidy), json!([untidy, "", clean[1]])] {
            assert_eq!(cards(value).unwrap(), clean);
        }
    }

    #[test]
    fn malformed_cards_are_refused_with_an_example() {
        let gnu = "x86_64-unknown-linux-gnu";
        let malformed = [
            "aarch64".to_owned(),
            "@knl".to_owned(),
            "x86_64-pc-windows-gnu".to_owned(),
            "x86_64-unknown-linux-musl.2.17".to_owned(),
            format!("{gnu}@"),
            format!("{gnu}@a@b"),
            format!("{gnu}@../up"),
            format!("{gnu}.json"),
        ];
        for text in malformed {
            let error = cards(json!(text)).unwrap_err().to_string();
            assert!(error.contains(&text) && error.contains("as in"), "{error}");
        }
    }

    #[test]
    fn a_misspelt_setting_is_refused() {
        let error = Settings::from_metadata(&json!({ "offload": { "card": [] } })).unwrap_err();
        assert!(error.to_string().contains("`cards`"), "{error}");
    }
}
