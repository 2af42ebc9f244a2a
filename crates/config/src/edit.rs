//! Replaces or adds one whole number.

use std::ops::Range;

use crate::node::{Entry, Node, Value};
use crate::syntax::{Syntax, line_of};
use crate::{ConfigError, Document, Key};

impl Document {
    /// This config with `number` at `key`, and every other byte as it was. A key that is missing is added in the style
    /// of a neighbour, which is `beside` if that is in the same table.
    pub fn with_number(&self, key: &Key, number: u64, beside: &Key) -> Result<Self, ConfigError> {
        let (span, written) = match self.tree.root.path_to(key) {
            Some(path) => self.replacement(key, &path, number)?,
            None => self.addition(key, number, beside)?,
        };
        let mut text = self.text.clone();
        text.replace_range(span, &written);
        // Reading it back catches a way of writing that nothing here foresaw.
        let mut changed = self.clone();
        changed.tree = self.syntax.parse(&text).map_err(|_| self.unusual(key))?;
        changed.text = text;
        let read_back = changed.get(key).and_then(Node::scalar);
        let others = |document: &Self| document.scalars_except(document.get(key));
        if read_back != Some(&number.to_string()) || others(&changed) != others(self) {
            return Err(self.unusual(key));
        }
        Ok(changed)
    }

    fn replacement(&self, key: &Key, path: &[&Node], number: u64) -> Result<(Range<usize>, String), ConfigError> {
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
            (Value::Null | Value::Scalar(_), _) if is_spelled_out => Ok((node.span.clone(), number.to_string())),
            // YAML's `key:` has no value to write over.
            (Value::Null, Some(entry)) => {
                let colon = self.text[entry.name_span.end..].find(':').ok_or_else(|| self.unusual(key))?;
                let after = entry.name_span.end + colon + 1;
                Ok((after..after, format!(" {number}")))
            }
            _ => Err(self.unusual(key)),
        }
    }

    fn addition(&self, key: &Key, number: u64, beside: &Key) -> Result<(Range<usize>, String), ConfigError> {
        let (mut missing, mut value) = (key.clone(), number.to_string());
        let path = loop {
            match self.tree.root.path_to(&missing.parent()) {
                Some(path) => break path,
                None => (value, missing) = (self.in_new_table(missing.name(), &value), missing.parent()),
            }
        };
        self.check_not_shared(key, &path)?;
        let Some(Value::Table { entries, in_braces }) = path.last().map(|table| &table.value) else {
            return Err(self.unusual(key));
        };
        let mut neighbours = entries.iter().filter(|entry| self.is_one_line(entry));
        let preferred = neighbours.clone().find(|entry| missing.parent().child(&entry.name) == *beside);
        let neighbour = preferred.or_else(|| neighbours.next()).ok_or_else(|| self.unusual(key))?;
        Ok(self.after(neighbour, missing.name(), &value, *in_braces))
    }

    /// An entry to go after `neighbour`, with the same indentation, quotes, spacing and line end.
    fn after(&self, neighbour: &Entry, name: &str, value: &str, in_braces: bool) -> (Range<usize>, String) {
        let (text, Range { start, end }) = (self.text.as_str(), neighbour.name_span.clone());
        let before = &text[text[..start].rfind(['\n', '\r']).map_or(0, |at| at + 1)..start];
        // In TOML, a dotted key's earlier names come before it too.
        let own_start = before.rfind(['{', ',']).filter(|_| in_braces).map(|at| before[at + 1..].trim_start());
        let quote = &text[start..start + usize::from(text[start..].starts_with(['"', '\'']))];
        let separator = &text[end..neighbour.node.span.start];
        let is_bare = separator.trim().len() == 1 && (self.syntax != Syntax::Yaml || separator.ends_with(' '));
        let separator = if is_bare { separator } else { ": " };
        let entry = format!("{quote}{name}{quote}{separator}{value}");
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|ending| text.contains(ending)).unwrap_or("\n");
        let value_end = neighbour.node.span.end;
        let (at, written) = match (in_braces, own_start) {
            (true, Some(dotted)) => (value_end, format!(", {dotted}{entry}")),
            (true, None) => (value_end, format!(",{line_end}{before}{entry}")),
            (false, _) => {
                // The dash of a list's first entry belongs to that entry alone.
                let before = if self.syntax == Syntax::Yaml { before.replace('-', " ") } else { before.to_owned() };
                let at = text[value_end..].find(['\n', '\r']).map_or(text.len(), |length| value_end + length);
                (at, format!("{line_end}{before}{entry}"))
            }
        };
        (at..at, written)
    }

    fn in_new_table(&self, name: &str, value: &str) -> String {
        match self.syntax {
            Syntax::Yaml => format!("{{{name}: {value}}}"),
            Syntax::Toml => format!("{{ {name} = {value} }}"),
            Syntax::Json => format!("{{\"{name}\": {value}}}"),
        }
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
