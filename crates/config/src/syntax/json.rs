//! JSON, with comments, trailing commas and Python's `NaN`.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::{Problem, check_depth};
use crate::node::{Entry, Node, Value};

pub(super) fn parse(text: &str) -> Result<Node, Problem> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| format!("is not valid JSON: line {}: {}", error.line_display(), error.kind()))?;
    parsed.value.map_or(Ok(Node::new(Value::Null, 0..0)), |root| convert(text, &root, 0))
}

fn convert(text: &str, json: &ast::Value<'_>, depth: usize) -> Result<Node, Problem> {
    check_depth(depth)?;
    let entry = |property: &ast::ObjectProp<'_>| {
        let (name, node) = (&property.name, convert(text, &property.value, depth + 1)?);
        Ok(Entry { name: name.as_str().into(), name_span: name.start()..name.end(), node })
    };
    let span = json.start()..json.end();
    let value = match json {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(string) => Value::Scalar(string.value.as_ref().into()),
        ast::Value::NumberLit(_) | ast::Value::BooleanLit(_) => Value::Scalar(text[span.clone()].into()),
        ast::Value::Array(array) => {
            Value::List(array.elements.iter().map(|item| convert(text, item, depth + 1)).collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let entries = object.properties.iter().map(entry).collect::<Result<_, Problem>>()?;
            Value::Table { entries, in_braces: true }
        }
    };
    Ok(Node::new(value, span))
}
