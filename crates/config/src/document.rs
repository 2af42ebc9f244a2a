//! A config's text, and the values in it.

use std::fmt::Display;

use crate::encoding::Encoding;
use crate::node::{Node, Value};
use crate::syntax::{Syntax, Tree, line_of};
use crate::{BatchSize, ConfigError, Key};

pub(crate) const MAX_BYTES: usize = 1 << 20;
const EXCERPT_CHARACTERS: usize = 40;

/// A config in YAML, TOML or JSON.
#[derive(Clone, Debug)]
pub struct Document {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) syntax: Syntax,
    pub(crate) tree: Tree,
    pub(crate) encoding: Encoding,
}

impl Document {
    /// Reads a file's bytes. `name` stands for it in errors, and its ending tells the syntax.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        let refuse = |problem: &str| ConfigError::new(format!("{name} {problem}"));
        if bytes.len() > MAX_BYTES {
            return Err(refuse(&format!("is larger than {} MiB; give the training config", MAX_BYTES >> 20)));
        }
        let text =
            batchfit_files::decode(bytes).ok_or_else(|| refuse("is not UTF-8 text; save it in that encoding"))?;
        let (syntax, tree) = Syntax::detect(name, &text).map_err(|problem| refuse(&problem))?;
        Ok(Self { name: name.to_owned(), text: text.into_owned(), syntax, tree, encoding: Encoding::of(bytes) })
    }

    /// The text, without a byte-order mark.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text in the encoding that it came in.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encoding.encode(&self.text)
    }

    /// The batch size at `key`, if there is a value there.
    pub fn batch_size(&self, key: &Key) -> Result<Option<BatchSize>, ConfigError> {
        self.scalar(key, "auto or a whole number from 1", |text| {
            text.parse().ok().or_else(|| count(text).filter(|&size| size > 0).map(BatchSize::Fixed))
        })
    }

    /// Every value that is neither a table, a list, a number nor a truth value.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        self.tree.root.walk(&mut Vec::new(), &mut |_, node| texts.extend(node.scalar().map(str::to_owned)));
        texts.retain(|text| text.parse::<f64>().is_err() && text.to_lowercase().parse::<bool>().is_err());
        texts
    }

    /// Refuses a key that is not there, and names those that may have been meant.
    pub fn require(&self, key: &Key) -> Result<(), ConfigError> {
        if !key.0.is_empty() && self.tree.root.path_to(key).is_some() {
            return Ok(());
        }
        let is_alike = |name: &str| {
            name.eq_ignore_ascii_case(key.name()) || (name.contains("batch") && key.name().contains("batch"))
        };
        let alike: Vec<_> = self.search(|name, _| is_alike(name)).iter().map(|key| format!("`{key}`")).collect();
        let choice = if alike.is_empty() { String::new() } else { format!("use {}, or ", alike.join(" or ")) };
        Err(self.error(format!("there is no `{key}`; {choice}add it to the file that the program reads it from")))
    }

    /// The value at `key`. Null counts as none.
    pub(crate) fn get(&self, key: &Key) -> Option<&Node> {
        self.tree.root.path_to(key)?.pop().filter(|node| !matches!(node.value, Value::Null))
    }

    /// The value at `key` as `parse` reads it, or an error that says it must be `expected`.
    pub(crate) fn scalar<T>(
        &self,
        key: &Key,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(node) = self.get(key) else { return Ok(None) };
        node.scalar().and_then(parse).map(Some).ok_or_else(|| {
            let found = match node.scalar() {
                Some(text) => format!("`{}`", excerpt(text)),
                None => "a list or a table".to_owned(),
            };
            self.error_at(node, format!("`{key}` is {found}; it must be {expected}"))
        })
    }

    /// The keys at which `matches` holds for the name and the value: the shallowest first, and only a few.
    pub(crate) fn search(&self, matches: impl Fn(&str, &Node) -> bool) -> Vec<Key> {
        const ENOUGH: usize = 16;
        let mut keys: Vec<Key> = Vec::new();
        self.tree.root.walk(&mut Vec::new(), &mut |path, node| {
            if keys.len() < ENOUGH && path.last().is_some_and(|name| matches(name, node)) {
                let key = Key(path.iter().map(ToString::to_string).collect());
                keys.extend((!keys.contains(&key)).then_some(key));
            }
        });
        keys.sort_by_key(|key| key.0.len());
        keys
    }

    pub(crate) fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError::new(format!("{}: {problem}", self.name))
    }

    pub(crate) fn error_at(&self, node: &Node, problem: impl Display) -> ConfigError {
        ConfigError::new(format!("{}, line {}: {problem}", self.name, line_of(&self.text, node.span.start)))
    }
}

/// A whole number as the tools and their validators take it: `2048`, `2_048`, `2048.0`, `5e8` or `0x800`.
pub(crate) fn count(text: &str) -> Option<u64> {
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let digits = text.replace('_', "");
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..EXACT).contains(number);
    match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => digits.parse().ok().or_else(|| digits.parse().ok().filter(is_whole).map(|number| number as u64)),
    }
}

/// Shortens text from a file, so that a message stays one readable line.
pub(crate) fn excerpt(text: &str) -> String {
    let mut printable = text.chars().filter(|character| !character.is_control());
    let short: String = printable.by_ref().take(EXCERPT_CHARACTERS).collect();
    if printable.next().is_some() { short + "…" } else { short }
}
