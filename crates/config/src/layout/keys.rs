//! Typed values of a config, each with the key that it was read from.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::PathBuf;

use crate::document::{count, excerpt};
use crate::node::{Node, Value};
use crate::{AccountedKey, ConfigError, ConfigFile, Document, Key, Trainer};

const ON: [&str; 4] = ["true", "yes", "on", "1"];
const OFF: [&str; 6] = ["false", "no", "off", "0", "none", ""];
const LARGEST_FACTOR: u64 = 1 << 20;
pub(super) const WRITTEN_OUT: &str = "written out, since interpolations are not expanded";

/// A setting's value, and its key unless it is a default.
#[derive(Clone, Debug)]
pub(super) struct Stated<T> {
    pub value: T,
    pub key: Option<Key>,
}

/// A setting, unless the config leaves it open.
pub(super) type Found<T> = Result<Option<Stated<T>>, ConfigError>;

impl<T> Stated<T> {
    pub(super) fn assumed(value: T) -> Self {
        Self { value, key: None }
    }

    pub(super) fn at(key: Key, value: T) -> Self {
        Self { value, key: Some(key) }
    }

    /// The key's path, or else `default`.
    pub(super) fn key_or(&self, default: &str) -> String {
        self.key.as_ref().map_or(default.to_owned(), Key::to_string)
    }

    /// Another value, on the word of the same key.
    pub(super) fn means<U>(self, value: U) -> Stated<U> {
        Stated { value, key: self.key }
    }
}

/// What holds for a config and for the files that it names.
#[derive(Default)]
pub(super) struct Context {
    pub trainer: Option<Trainer>,
    pub harmless: Vec<String>,
    /// The next step where no flag can describe the run.
    pub how_to_probe: String,
    pub accounted: RefCell<Vec<AccountedKey>>,
}

/// Looks names up in some tables of a config. The first name that any of them has is read.
pub(super) struct Keys<'a> {
    pub document: &'a Document,
    pub tables: Vec<Key>,
    pub context: &'a Context,
    /// The key that names this file, unless it is the config itself.
    pub named_by: Key,
}

impl<'a> Keys<'a> {
    pub(super) fn new(document: &'a Document, tables: Vec<Key>, context: &'a Context) -> Self {
        Self { document, tables, context, named_by: Key::default() }
    }

    /// Calls `read` on the table at `key`, or on the file that its text names.
    pub(super) fn within<T>(
        &self,
        key: &Key,
        read: impl FnOnce(&Keys<'_>) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        let Some(name) = self.document.get(key).and_then(Node::scalar) else {
            return read(&Keys { tables: vec![key.clone()], named_by: self.named_by.clone(), ..*self });
        };
        if is_unexpanded(name) {
            return Err(self.error(key, format!("must be {WRITTEN_OUT}")));
        }
        let missing = || self.error(key, format!("names {}, which is not there; correct the path", excerpt(name)));
        let file = ConfigFile::read(&self.file_named(name).ok_or_else(missing)?)?;
        let named_by = self.whole_path(key);
        read(&Keys { named_by, ..Keys::new(file.document(), vec![Key::default()], self.context) })
    }

    /// The tools read a path from the working folder, which is often a folder above the config's.
    pub(super) fn file_named(&self, name: &str) -> Option<PathBuf> {
        let config = std::path::absolute(&self.document.name).unwrap_or_default();
        let above = config.ancestors().skip(1).map(|folder| folder.join(name));
        [batchfit_files::expand_home(name)].into_iter().chain(above).find(|path| path.is_file())
    }

    /// From the top of the config, through the files that lead to this one.
    pub(super) fn whole_path(&self, key: &Key) -> Key {
        Key([self.named_by.0.as_slice(), &key.0].concat())
    }

    pub(super) fn is_declared_harmless(&self, key: &Key) -> bool {
        let path = self.whole_path(key).to_string();
        self.context.harmless.iter().any(|name| *name == path || name == key.name())
    }

    pub(super) fn any(&self, names: &[&str]) -> bool {
        self.find(names).is_some()
    }

    /// The first of these that has a value, whatever it is.
    pub(super) fn present(&self, names: &[&str]) -> Option<Key> {
        self.find(names).map(|(key, _)| key)
    }

    /// The first of these that is neither off, zero nor empty. A value that cannot be read may be anything, and so counts.
    pub(super) fn in_use(&self, names: &[&str]) -> Option<Key> {
        self.all(names).find(|(_, node)| is_in_use(node)).map(|(key, _)| key)
    }

    /// The first of these that is written as null, which to a tool need not mean its default.
    pub(super) fn null(&self, names: &[&str]) -> Option<Key> {
        let is_written = |key: &Key| self.document.tree.root.path_to(key).is_some();
        self.keys(names).find(|key| is_written(key) && self.document.get(key).is_none())
    }

    pub(super) fn count(&self, names: &[&str]) -> Found<u64> {
        self.parsed(names, "a whole number", count)
    }

    /// A count that something is divided by, or made of.
    pub(super) fn positive(&self, names: &[&str]) -> Found<u64> {
        let expected = format!("a whole number from 1 to {LARGEST_FACTOR}");
        self.parsed(names, &expected, |text| count(text).filter(|count| (1..=LARGEST_FACTOR).contains(count)))
    }

    /// The largest of all these lengths, since it is not known which of them a script reads.
    pub(super) fn longest(&self, names: &[&str]) -> Found<u64> {
        let lengths = self.each(names, "a whole number from 1", |text| count(text).filter(|&length| length > 0))?;
        Ok(lengths.into_iter().rev().max_by_key(|length| length.value))
    }

    pub(super) fn fraction(&self, names: &[&str]) -> Found<f64> {
        self.parsed(names, "a number from 0 to 1", |text| text.parse().ok().filter(|part| (0.0..=1.0).contains(part)))
    }

    pub(super) fn text(&self, names: &[&str]) -> Found<String> {
        self.parsed(names, "text", |text| Some(text.to_owned()))
    }

    /// A word among others, in lower case.
    pub(super) fn word(&self, names: &[&str]) -> Found<String> {
        self.parsed(names, "a word", |text| Some(text.to_ascii_lowercase()))
    }

    pub(super) fn one_of(&self, names: &[&str], words: &[&'static str]) -> Found<&'static str> {
        let known = |text: &str| words.iter().copied().find(|word| word.eq_ignore_ascii_case(text));
        self.parsed(names, &format!("one of {}", words.join(", ")), known)
    }

    pub(super) fn flag(&self, names: &[&str]) -> Found<bool> {
        self.flag_or(names, &[])
    }

    /// A flag for which the tool also takes `words`, all of which turn it on.
    pub(super) fn flag_or(&self, names: &[&str], words: &[&str]) -> Found<bool> {
        let expected = format!("{} or false", [words, &["true"]].concat().join(", "));
        self.parsed(names, &expected, |text| {
            let word = text.to_ascii_lowercase();
            let is_on = ON.contains(&word.as_str()) || words.contains(&word.as_str());
            (is_on || is_off(text)).then_some(is_on)
        })
    }

    /// `value`, on the word of the first of these flags that is on.
    pub(super) fn if_on<T>(&self, names: &[&str], value: T) -> Found<T> {
        for name in names {
            if let Some(flag) = self.flag(&[name])?.filter(|flag| flag.value) {
                return Ok(Some(flag.means(value)));
            }
        }
        Ok(None)
    }

    /// A list of texts, or one text.
    pub(super) fn list(&self, names: &[&str]) -> Found<Vec<&'a str>> {
        let Some((key, node)) = self.find(names) else { return Ok(None) };
        let text = |item: &'a Node| match item.scalar() {
            Some(text) if is_unexpanded(text) => Err(self.error(&key, format!("must be {WRITTEN_OUT}"))),
            Some(text) => Ok(text),
            None => Err(self.error(&key, "must be a name or a list of names")),
        };
        let value = node.items().iter().map(text).collect::<Result<_, _>>()?;
        Ok(Some(Stated::at(key, value)))
    }

    pub(super) fn parsed<T>(&self, names: &[&str], expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Found<T> {
        self.present(names).map_or(Ok(None), |key| self.at(key, expected, parse))
    }

    /// Every value at these names, and not only the first.
    pub(super) fn each<T>(
        &self,
        names: &[&str],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<Stated<T>>, ConfigError> {
        self.all(names).filter_map(|(key, _)| self.at(key, expected, &parse).transpose()).collect()
    }

    fn at<T>(&self, key: Key, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Found<T> {
        let value = if self.document.get(&key).and_then(Node::scalar).is_some_and(is_unexpanded) {
            self.document.scalar(&key, WRITTEN_OUT, |_| None)?
        } else {
            self.document.scalar(&key, expected, parse)?
        };
        Ok(value.map(|value| Stated::at(key, value)))
    }

    /// Each of these that has a value. A `*` at the start or the end of a name stands for any characters.
    ///
    /// A table that cannot be read, such as `lora: ${lora}`, stands in for the names that may be in it.
    pub(super) fn all(&self, names: &[&str]) -> impl Iterator<Item = (Key, &'a Node)> {
        self.keys(names).filter_map(|key| match self.document.get(&key) {
            Some(node) => Some((key, node)),
            None => self.unexpanded_above(&key),
        })
    }

    /// `problem` follows the key's name.
    pub(super) fn error(&self, key: &Key, problem: impl Display) -> ConfigError {
        let name: Vec<_> = key.0.iter().map(|name| excerpt(name)).collect();
        let problem = format!("`{}` {problem}", name.join("."));
        match self.document.get(key) {
            Some(node) => self.document.error_at(node, problem),
            None => self.document.error(problem),
        }
    }

    pub(super) fn how_to_probe(&self) -> &str {
        &self.context.how_to_probe
    }

    fn find(&self, names: &[&str]) -> Option<(Key, &'a Node)> {
        self.all(names).next()
    }

    fn keys(&self, names: &[&str]) -> impl Iterator<Item = Key> {
        let written = names.iter().flat_map(|name| self.tables.iter().map(|table| table.join(name)));
        written.flat_map(|key| self.matching(key))
    }

    fn matching(&self, pattern: Key) -> Vec<Key> {
        let Some((start, end)) = pattern.name().split_once('*') else { return vec![pattern] };
        let table = pattern.parent();
        let names = self.document.get(&table).map(Node::names).unwrap_or_default();
        names
            .into_iter()
            .filter(|name| name.starts_with(start) && name.ends_with(end))
            .map(|name| table.child(name))
            .collect()
    }

    fn unexpanded_above(&self, key: &Key) -> Option<(Key, &'a Node)> {
        let mut above = (1..key.0.len()).map(|depth| Key(key.0[..depth].to_vec()));
        above.find_map(|key| {
            let node = self.document.get(&key)?;
            node.scalar().is_some_and(is_unexpanded).then_some((key, node))
        })
    }
}

pub(super) fn is_off(text: &str) -> bool {
    OFF.contains(&text.to_ascii_lowercase().as_str())
}

pub(super) fn is_in_use(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Scalar(text) => !is_off(text.trim()) && text.trim().parse() != Ok(0.0),
        Value::List(items) => !items.is_empty(),
        Value::Table { entries, .. } => !entries.is_empty(),
    }
}

/// Whether a shell, a template engine, OmegaConf or a JSON parser is still to make a value of this text.
pub(super) fn is_unexpanded(text: &str) -> bool {
    // A `$` that no name follows ends a regex.
    let names_a_variable = |rest: &str| rest.starts_with(|next: char| next.is_alphanumeric() || "{(_".contains(next));
    text.starts_with(['{', '%', '<'])
        || ["{{", "{%", "%(", "???"].iter().any(|mark| text.contains(mark))
        || text.split('$').skip(1).any(names_a_variable)
}
