//! The three syntaxes, each read by a parser that gives positions.

mod json;
mod toml;
mod yaml;

use std::collections::HashSet;
use std::path::Path;

use crate::node::{Node, Value};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Yaml,
    Toml,
    Json,
}

#[derive(Clone, Debug)]
pub(crate) struct Tree {
    pub root: Node,
    /// The anchors that some alias refers to.
    pub aliased: HashSet<usize>,
    /// Where the first YAML tag stands that brings in another file, such as `!include`.
    pub include: Option<usize>,
}

/// Why a text cannot be read, as the end of a sentence that starts with its name.
type Problem = String;

impl Syntax {
    /// Reads `text` as its name's ending says, or else as the first syntax that makes a table of it.
    pub(crate) fn detect(name: &str, text: &str) -> Result<(Self, Tree), Problem> {
        let ending = Path::new(name).extension().map(|ending| ending.to_string_lossy().to_ascii_lowercase());
        let candidates: &[Self] = match ending.as_deref() {
            Some("yaml" | "yml") => &[Self::Yaml],
            Some("toml") => &[Self::Toml],
            Some("json" | "jsonc" | "json5") => &[Self::Json],
            _ => &[Self::Json, Self::Toml, Self::Yaml],
        };
        let mut problem = Problem::new();
        for &syntax in candidates {
            match syntax.parse(text) {
                Ok(tree) => return Ok((syntax, tree)),
                Err(found) => problem = found,
            }
        }
        Err(if candidates.len() > 1 {
            format!("is neither JSON nor TOML, and read as YAML it {problem}")
        } else {
            problem
        })
    }

    pub(crate) fn parse(self, text: &str) -> Result<Tree, Problem> {
        let without_aliases = |root| Tree { root, aliased: HashSet::new(), include: None };
        let tree = match self {
            Self::Yaml => yaml::parse(text)?,
            Self::Toml => without_aliases(toml::parse(text)?),
            Self::Json => without_aliases(json::parse(text)?),
        };
        match &tree.root.value {
            Value::Table { entries, .. } if !entries.is_empty() => Ok(tree),
            Value::Table { .. } | Value::Null => Err("is empty; give the training config".into()),
            _ => Err("holds no table of keys and values; give the training config".into()),
        }
    }
}

fn check_depth(depth: usize) -> Result<(), Problem> {
    if depth > MAX_DEPTH { Err(format!("is nested more than {MAX_DEPTH} levels deep; flatten it")) } else { Ok(()) }
}

/// The line, counted from 1, of the byte at `offset`.
pub(crate) fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}
