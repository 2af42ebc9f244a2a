//! A value of JSON Lines or of Parquet, as a part of an example.

use serde_json::{Map, Value};

use crate::chat::Chat;
use crate::collect::Cell;
use crate::column::Column;
use crate::error::quoted;
use crate::names::Role;
use crate::number;

/// The label of a position that the loss leaves out.
pub(crate) const IGNORED_LABEL: i32 = -100;
pub(crate) const EMPTY_LIST: &str = "is an empty list; fill it in, or remove the example";

pub(crate) type Object = Map<String, Value>;

/// The `value` that an `example` has in a `column`. `None` for a text that is `null`.
pub(crate) fn cell_in(
    example: &Object,
    column: &Column,
    value: &Value,
    takes_text: bool,
) -> Result<Option<Cell>, String> {
    match value {
        Value::Number(_) | Value::Bool(_) if takes_text => Ok(Some(Cell::text(&value.to_string()))),
        Value::Array(items) if items.is_empty() => Err(format!("{} {EMPTY_LIST}", quoted(&column.name))),
        Value::Array(turns) if Chat::starts_with(&turns[0]) => {
            Ok(Some(Cell::Chat(Box::new(Chat::new(turns, column.role() == Role::Source, example)?))))
        }
        value => cell(value, takes_text),
    }
}

/// The same for a value that has no name.
pub(crate) fn cell(value: &Value, takes_text: bool) -> Result<Option<Cell>, String> {
    let length = match value {
        Value::Null if takes_text => return Ok(None),
        Value::String(text) if takes_text => return Ok(Some(Cell::text(text))),
        Value::String(text) => number::length(text.as_bytes(), false),
        Value::Number(written) => number::whole(written.as_f64().unwrap_or(f64::NAN), written),
        Value::Array(ids) if ids.is_empty() => Err(format!("a value {EMPTY_LIST}")),
        Value::Array(ids) if ids.iter().all(Value::is_number) => number::whole(ids.len() as f64, ids.len()),
        other => Err(format!(
            "{} is not a length; write a whole number, token ids, text or messages",
            quoted(&other.to_string())
        )),
    };
    Ok(Some(Cell::Length(length?)))
}

/// A decoder-only model's labels are its input again, perhaps shifted by one, and take no positions of their own.
pub(crate) fn repeats<T: PartialEq>(inputs: &[T], labels: &[T], ignored: &T) -> bool {
    let repeats =
        |shift: usize| inputs.iter().skip(shift).zip(labels).all(|(input, label)| label == input || label == ignored);
    inputs.len() == labels.len() && (repeats(0) || repeats(1))
}
