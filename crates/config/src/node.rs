//! One tree for all three syntaxes, in which each value knows where it stands in the text.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use crate::Key;

/// YAML's key for taking over another table's entries.
const MERGE: &str = "<<";

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    /// In bytes, with any quotes.
    pub span: Range<usize>,
    /// YAML's anchors are numbered from 1; 0 is none.
    pub anchor: usize,
    pub is_alias: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    /// A string, a number or a flag. Tools read `"8"` as they read `8`, so the kinds are not told apart.
    Scalar(Arc<str>),
    List(Vec<Node>),
    Table {
        entries: Vec<Entry>,
        in_braces: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: Arc<str>,
    pub name_span: Range<usize>,
    pub node: Node,
}

impl Node {
    pub(crate) fn new(value: Value, span: Range<usize>) -> Self {
        Self { value, span, anchor: 0, is_alias: false }
    }

    pub(crate) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text) => Some(text.trim()),
            _ => None,
        }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Table { entries, .. } => entries,
            _ => &[],
        }
    }

    /// The items of a list, or else this one value.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The names in a table, with those that it merges in.
    pub(crate) fn names(&self) -> Vec<&str> {
        let own = self.entries().iter().map(|entry| &*entry.name).filter(|name| *name != MERGE);
        own.chain(self.merged().flat_map(Self::names)).collect()
    }

    /// The entries of a table that count: of two with one name the later, and its own before those that it merges in.
    pub(crate) fn effective_entries(&self) -> Vec<(&str, &Self)> {
        let own = self.entries().iter().rev().filter(|entry| &*entry.name != MERGE);
        let merged = self.merged().flat_map(Self::effective_entries);
        let mut seen = HashSet::new();
        let mut entries: Vec<_> = own.map(|entry| (&*entry.name, &entry.node)).chain(merged).collect();
        entries.retain(|(name, _)| seen.insert(*name));
        entries.sort_by_key(|(_, node)| node.span.start);
        entries
    }

    /// The nodes from this one down to the one at `key`, with any merged tables on the way.
    pub(crate) fn path_to(&self, key: &Key) -> Option<Vec<&Self>> {
        let (mut path, mut rest) = (vec![self], key.0.as_slice());
        while !rest.is_empty() {
            // A name may hold dots itself.
            let node = *path.last()?;
            let step = |count: usize| Some((count, node.path_to_child(&rest[..count].join("."))?));
            let (count, nodes) = (1..=rest.len()).find_map(step)?;
            path.extend(nodes);
            rest = &rest[count..];
        }
        Some(path)
    }

    /// Of two entries with one name the last counts, as in PyYAML and Python's `json`.
    fn path_to_child(&self, name: &str) -> Option<Vec<&Self>> {
        if let Value::List(items) = &self.value {
            return Some(vec![items.get(name.parse::<usize>().ok()?)?]);
        }
        let own = self.entries().iter().rfind(|entry| &*entry.name == name);
        own.map(|entry| vec![&entry.node])
            .or_else(|| self.merged().find_map(|table| Some([vec![table], table.path_to_child(name)?].concat())))
    }

    fn merged(&self) -> impl Iterator<Item = &Self> {
        let merges = self.entries().iter().filter(|entry| &*entry.name == MERGE);
        merges.flat_map(|entry| entry.node.items())
    }

    /// Calls `visit` with the path to each value below this one.
    pub(crate) fn walk(&self, path: &mut Vec<Arc<str>>, visit: &mut dyn FnMut(&[Arc<str>], &Self)) {
        let mut descend = |name: Arc<str>, node: &Self| {
            path.push(name);
            visit(path, node);
            node.walk(path, visit);
            path.pop();
        };
        if let Value::List(items) = &self.value {
            items.iter().enumerate().for_each(|(index, item)| descend(index.to_string().into(), item));
        }
        let own = self.entries().iter().filter(|entry| &*entry.name != MERGE);
        own.for_each(|entry| descend(Arc::clone(&entry.name), &entry.node));
        self.merged().for_each(|table| table.walk(path, visit));
    }
}
