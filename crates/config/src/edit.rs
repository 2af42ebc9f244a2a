//! Replaces or adds one whole number, flag or string.

use std::ops::Range;

use crate::node::{Entry, Node, Value};
use crate::syntax::{Syntax, line_of};
use crate::{ConfigError, Document, Key};

impl Document {
    /// This config with `number` at `key`, and every other byte as it was. A key that is missing is added in the style
    /// of a neighbour, which is `beside` if that is in the same table.
    pub fn with_number(&self, key: &Key, number: u64, beside: &Key) -> Result<Self, ConfigError> {
        let digits = number.to_string();
        self.with_scalar(key, &digits, &digits, beside)
    }

    /// This config with the string `text` at `key`, in double quotes, and every other byte as it was. A key that is
    /// missing is added in the style of a neighbour. A YAML value that has a tag, or is a block of text, is refused.
    pub fn with_text(&self, key: &Key, text: &str) -> Result<Self, ConfigError> {
        self.with_scalar(key, text, &quoted(text), &Key::default())
    }

    /// The same for a `word` that YAML reads as text without quotes, and so gets none there.
    pub(crate) fn with_word(&self, key: &Key, word: &str, beside: &Key) -> Result<Self, ConfigError> {
        let literal = if self.syntax == Syntax::Yaml { word.to_owned() } else { quoted(word) };
        self.with_scalar(key, word, &literal, beside)
    }

    /// Sets `key` to `value`, which this syntax spells as `literal`.
    pub(crate) fn with_scalar(&self, key: &Key, value: &str, literal: &str, beside: &Key) -> Result<Self, ConfigError> {
        let (span, written) = match self.tree.root.path_to(key) {
            Some(path) => self.replacement(key, &path, literal)?,
            None => self.addition(key, literal, beside)?,
        };
        let mut text = self.text.clone();
        text.replace_range(span, &written);
        // Reading it back catches a way of writing that nothing here foresaw.
        let mut changed = self.clone();
        changed.tree = self.syntax.parse(&text).map_err(|_| self.unusual(key))?;
        changed.text = text;
        let reads_back =
            changed.get(key).is_some_and(|node| matches!(&node.value, Value::Scalar(read) if &**read == value));
        let others = |document: &Self| document.scalars_except(document.get(key));
        if !reads_back || others(&changed) != others(self) {
            return Err(self.unusual(key));
        }
        Ok(changed)
    }

    fn replacement(&self, key: &Key, path: &[&Node], literal: &str) -> Result<(Range<usize>, String), ConfigError> {
        self.check_not_shared(key, path)?;
        let [.., table, node] = path else { return Err(self.unusual(key)) };
        let mut same_name = table.entries().iter().filter(|entry| &*entry.name == key.name());
        let entry = same_name.next();
        if let (Some(first), Some(_)) = (entry, same_name.next()) {
            let line = line_of(&self.text, first.name_span.start);
            return Err(self.error_at(node, format!("`{key}` stands on line {line} too; keep one of the two")));
        }
        let is_spelled_out = !node.span.is_empty() && !self.text[node.span.clone()].starts_with([':', ',', '}']);
        match (&node.value, entry) {
            (Value::Null | Value::Scalar(_), _) if is_spelled_out => Ok((node.span.clone(), literal.to_owned())),
            // YAML's `key:` has no value to write over.
            (Value::Null, Some(entry)) => {
                let colon = self.text[entry.name_span.end..].find(':').ok_or_else(|| self.unusual(key))?;
                let after = entry.name_span.end + colon + 1;
                Ok((after..after, format!(" {literal}")))
            }
            // Nor has a dash that stands alone in a list.
            (Value::Null, None) if node.span.is_empty() => {
                let after = self.text[..node.span.start].rfind('-').ok_or_else(|| self.unusual(key))? + 1;
                Ok((after..after, format!(" {literal}")))
            }
            _ => Err(self.unusual(key)),
        }
    }

    fn addition(&self, key: &Key, literal: &str, beside: &Key) -> Result<(Range<usize>, String), ConfigError> {
        let (mut missing, mut value) = (key.clone(), literal.to_owned());
        let path = loop {
            match self.tree.root.path_to(&missing.parent()) {
                Some(path) => break path,
                None => (value, missing) = (self.in_new_table(missing.name(), &value), missing.parent()),
            }
        };
        self.check_not_shared(key, &path)?;
        let table = path.last().ok_or_else(|| self.unusual(key))?;
        let (entries, in_braces) = match &table.value {
            Value::Table { entries, in_braces } => (entries, *in_braces),
            Value::Null => {
                return self.replacement(&missing.parent(), &path, &self.in_new_table(missing.name(), &value));
            }
            _ => return Err(self.unusual(key)),
        };
        let mut neighbours = entries.iter().filter(|entry| self.is_one_line(entry));
        let preferred = neighbours.clone().find(|entry| missing.parent().child(&entry.name) == *beside);
        match preferred.or_else(|| neighbours.next()) {
            Some(neighbour) => Ok(self.after(neighbour, missing.name(), &value, in_braces)),
            None => self.at_start(table, missing.name(), &value, in_braces).ok_or_else(|| self.unusual(key)),
        }
    }

    /// An entry to go first in a table that is empty, or holds only lists, tables and nulls.
    fn at_start(&self, table: &Node, name: &str, value: &str, in_braces: bool) -> Option<(Range<usize>, String)> {
        let (text, entry, line_end) = (self.text.as_str(), self.entry(name, value), self.line_end());
        let first = table.entries().first();
        let (at, written) = if in_braces {
            let inside = table.span.start + text[table.span.start..].find('{')? + 1;
            let spacing = &text[inside..text.len() - text[inside..].trim_start().len()];
            (inside, if first.is_some() { format!("{spacing}{entry},") } else { entry })
        } else if self.syntax == Syntax::Yaml {
            let start = first?.name_span.start;
            let indentation = self.line_before(start).replace('-', " ");
            (start, format!("{entry}{line_end}{indentation}"))
        } else if std::ptr::eq(table, &self.tree.root) {
            (0, format!("{entry}{line_end}"))
        } else {
            // The span of a TOML table is its header.
            (self.end_of_line(table.span.end), format!("{line_end}{entry}"))
        };
        Some((at..at, written))
    }

    /// An entry to go after `neighbour`, with the same indentation, quotes, spacing and line end.
    fn after(&self, neighbour: &Entry, name: &str, value: &str, in_braces: bool) -> (Range<usize>, String) {
        let (text, Range { start, end }) = (self.text.as_str(), neighbour.name_span.clone());
        let before = self.line_before(start);
        // In TOML, a dotted key's earlier names come before it too.
        let own_start = before.rfind(['{', ',']).filter(|_| in_braces).map(|at| before[at + 1..].trim_start());
        let quote = &text[start..start + usize::from(text[start..].starts_with(['"', '\'']))];
        let separator = &text[end..neighbour.node.span.start];
        let is_bare = separator.trim().len() == 1 && (self.syntax != Syntax::Yaml || separator.ends_with(' '));
        let separator = if is_bare { separator } else { ": " };
        let entry = format!("{quote}{name}{quote}{separator}{value}");
        let line_end = self.line_end();
        let value_end = neighbour.node.span.end;
        let (at, written) = match (in_braces, own_start) {
            (true, Some(dotted)) => (value_end, format!(", {dotted}{entry}")),
            (true, None) => (value_end, format!(",{line_end}{before}{entry}")),
            (false, _) => {
                // The dash of a list's first entry belongs to that entry alone.
                let before = if self.syntax == Syntax::Yaml { before.replace('-', " ") } else { before.to_owned() };
                (self.end_of_line(value_end), format!("{line_end}{before}{entry}"))
            }
        };
        (at..at, written)
    }

    fn entry(&self, name: &str, value: &str) -> String {
        match self.syntax {
            Syntax::Yaml => format!("{name}: {value}"),
            Syntax::Toml => format!("{name} = {value}"),
            Syntax::Json => format!("\"{name}\": {value}"),
        }
    }

    fn in_new_table(&self, name: &str, value: &str) -> String {
        let entry = self.entry(name, value);
        if self.syntax == Syntax::Toml { format!("{{ {entry} }}") } else { format!("{{{entry}}}") }
    }

    fn line_end(&self) -> &'static str {
        ["\r\n", "\n", "\r"].into_iter().find(|ending| self.text.contains(ending)).unwrap_or("\n")
    }

    /// The part of its line that comes before the byte at `offset`.
    fn line_before(&self, offset: usize) -> &str {
        &self.text[self.text[..offset].rfind(['\n', '\r']).map_or(0, |at| at + 1)..offset]
    }

    fn end_of_line(&self, offset: usize) -> usize {
        self.text[offset..].find(['\n', '\r']).map_or(self.text.len(), |length| offset + length)
    }

    fn is_one_line(&self, entry: &Entry) -> bool {
        let has_value = entry.node.scalar().is_some() && !entry.node.span.is_empty();
        let written = self.text.get(entry.name_span.end..entry.node.span.end).filter(|_| has_value);
        written.is_some_and(|written| !written.contains(['\n', '\r']))
    }

    fn check_not_shared(&self, key: &Key, path: &[&Node]) -> Result<(), ConfigError> {
        if let Some(alias) = path.iter().find(|node| node.is_alias) {
            let name = &self.text[alias.span.clone()];
            return Err(self.error_at(
                alias,
                format!(
                    "`{key}` is reached through the YAML alias `{name}`, so changing it would change every place that \
                     shares the anchor; write the value out under its own key"
                ),
            ));
        }
        match path.iter().find(|node| self.tree.aliased.contains(&node.anchor)) {
            Some(anchored) => Err(self.error_at(
                anchored,
                format!(
                    "`{key}` lies under a YAML anchor, so changing it would change every alias of that anchor too; \
                     write the value out in each place"
                ),
            )),
            None => Ok(()),
        }
    }

    fn scalars_except(&self, skipped: Option<&Node>) -> Vec<std::sync::Arc<str>> {
        let mut scalars = Vec::new();
        self.tree.root.walk(&mut Vec::new(), &mut |path, node| {
            if let (Value::Scalar(text), false) = (&node.value, skipped.is_some_and(|other| std::ptr::eq(other, node)))
            {
                scalars.extend(path.last().into_iter().chain([text]).cloned());
            }
        });
        scalars
    }

    fn unusual(&self, key: &Key) -> ConfigError {
        self.error(format!(
            "`{key}` cannot be set without changing more than its value; write it as a plain key and value on a line of \
             its own"
        ))
    }
}

/// `text` in double quotes, with escapes that all three syntaxes share.
fn quoted(text: &str) -> String {
    let escaped = |character: char| {
        // YAML 1.1 ends a line at the two separators, and forbids the other three.
        let is_special = character.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(character);
        match character {
            '"' | '\\' => format!("\\{character}"),
            _ if is_special => format!("\\u{:04X}", u32::from(character)),
            _ => character.to_string(),
        }
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
