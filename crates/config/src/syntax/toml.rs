//! TOML.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Problem, check_depth, line_of};
use crate::node::{Entry, Node, Value};

pub(super) fn parse(text: &str) -> Result<Node, Problem> {
    let root = DeTable::parse(text).map_err(|error| {
        let line = error.span().map(|span| format!("line {}: ", line_of(text, span.start))).unwrap_or_default();
        format!("is not valid TOML: {line}{}", error.message())
    })?;
    Ok(Node::new(table(text, root.get_ref(), false, 0)?, root.span()))
}

fn table(text: &str, toml: &DeTable<'_>, in_braces: bool, depth: usize) -> Result<Value, Problem> {
    let entry = |(name, value): (&Spanned<DeString<'_>>, _)| {
        let node = convert(text, value, in_braces, depth + 1)?;
        Ok(Entry { name: name.get_ref().as_ref().into(), name_span: name.span(), node })
    };
    let mut entries = toml.iter().map(entry).collect::<Result<Vec<_>, Problem>>()?;
    entries.sort_by_key(|entry| entry.name_span.start);
    Ok(Value::Table { entries, in_braces })
}

fn convert(text: &str, toml: &Spanned<DeValue<'_>>, in_braces: bool, depth: usize) -> Result<Node, Problem> {
    check_depth(depth)?;
    let written = text.get(toml.span()).unwrap_or_default();
    let value = match toml.get_ref() {
        DeValue::String(string) => Value::Scalar(string.as_ref().into()),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| convert(text, item, in_braces, depth + 1)).collect::<Result<_, _>>()?)
        }
        DeValue::Table(inner) => table(text, inner, in_braces || written.starts_with('{'), depth)?,
        _ => Value::Scalar(written.into()),
    };
    Ok(Node::new(value, toml.span()))
}
