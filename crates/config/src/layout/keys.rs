//! Typed values of a config, each with the key that it was read from.

use crate::document::count;
use crate::node::{Node, Value};
use crate::{ConfigError, Document, Key};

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

    /// Another value, on the word of the same key.
    pub(super) fn means<U>(self, value: U) -> Stated<U> {
        Stated { value, key: self.key }
    }
}

/// Looks names up in some tables of a config. The first name that any of them has is read.
pub(super) struct Keys<'a> {
    document: &'a Document,
    tables: Vec<Key>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(document: &'a Document, tables: Vec<Key>) -> Self {
        Self { document, tables }
    }

    pub(super) fn any(&self, names: &[&str]) -> bool {
        self.find(names).is_some()
    }

    pub(super) fn count(&self, names: &[&str]) -> Found<u64> {
        self.parsed(names, "a whole number", count)
    }

    pub(super) fn text(&self, names: &[&str]) -> Found<String> {
        self.parsed(names, "text", |text| Some(text.to_owned()))
    }

    /// A word among others, in lower case.
    pub(super) fn word(&self, names: &[&str]) -> Found<String> {
        self.parsed(names, "a word", |text| Some(text.to_ascii_lowercase()))
    }

    /// Tools take words such as `offload` where a flag once stood, and all of them turn it on.
    pub(super) fn flag(&self, names: &[&str]) -> Option<Stated<bool>> {
        let (key, node) = self.find(names)?;
        let is_off = |text: &str| ["false", "no", "off", "0", "none", ""].contains(&text.to_ascii_lowercase().as_str());
        Some(Stated { value: !node.scalar().is_some_and(is_off), key: Some(key) })
    }

    /// The first of these flags that is on.
    pub(super) fn on(&self, names: &[&str]) -> Option<Stated<bool>> {
        names.iter().find_map(|name| self.flag(&[name]).filter(|flag| flag.value))
    }

    /// A list, or one text with commas or spaces between its words.
    pub(super) fn list(&self, names: &[&str]) -> Option<Stated<Vec<String>>> {
        let (key, node) = self.find(names)?;
        let items = if let Value::List(items) = &node.value { items.as_slice() } else { std::slice::from_ref(node) };
        let words = items.iter().filter_map(Node::scalar).flat_map(|text| text.split([',', ' ']));
        Some(Stated { value: words.filter(|word| !word.is_empty()).map(str::to_owned).collect(), key: Some(key) })
    }

    pub(super) fn parsed<T>(&self, names: &[&str], expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Found<T> {
        let Some((key, _)) = self.find(names) else { return Ok(None) };
        Ok(self.document.scalar(&key, expected, parse)?.map(|value| Stated { value, key: Some(key) }))
    }

    fn find(&self, names: &[&str]) -> Option<(Key, &'a Node)> {
        let mut keys = names.iter().flat_map(|name| self.tables.iter().map(|table| table.join(name)));
        keys.find_map(|key| self.document.get(&key).map(|node| (key, node)))
    }
}
