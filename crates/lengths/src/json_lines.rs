//! One JSON value a line: an object, a length, or a list of one or two lengths.

use std::fmt;
use std::io::BufRead;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::collect::{Cell, Collector};
use crate::error::quoted;
use crate::{LengthsError, columns, number, text};

pub(crate) fn read(input: &mut dyn BufRead, wanted: &[String], collector: &mut Collector) -> Result<(), LengthsError> {
    let (mut keys, mut sides, takes_text) = (None::<Keys>, None, collector.takes_text());
    text::for_each_line(input, |line, text| {
        let refuse = |problem: String| LengthsError::at(line, problem);
        let cells: Result<Vec<_>, _> = if text.trim_start().starts_with('{') {
            let keys = match &mut keys {
                Some(keys) => keys,
                None => keys.insert(choose_keys(text, wanted, collector).map_err(refuse)?),
            };
            let mut cells = fields(text, &keys.names).map_err(refuse)?.into_iter().map(|value| cell(value, takes_text));
            keys.in_each_side.iter().map(|&count| Cell::joined(cells.by_ref().take(count))).collect()
        } else {
            bare_values(text).map_err(refuse)?.into_iter().map(|value| cell(value, takes_text)).collect()
        };
        let cells = cells.map_err(refuse)?;
        if *sides.get_or_insert(cells.len()) != cells.len() {
            return Err(refuse("it has another number of lengths than the first line; give each the same".to_owned()));
        }
        cells.into_iter().enumerate().try_for_each(|(side, cell)| collector.push(side, cell))
    })?;
    if wanted.is_empty() && keys.is_some_and(|keys| keys.names == ["input_ids", "labels"]) {
        collector.drop_targets_that_mirror_sources();
    }
    Ok(())
}

/// The source's keys, and then the target's.
struct Keys {
    names: Vec<String>,
    in_each_side: Vec<usize>,
}

fn malformed(error: serde_json::Error) -> String {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    format!("it is not JSON ({cause} at column {}); write one whole value a line", error.column())
}

/// The first object's keys stand for all.
fn choose_keys(text: &str, wanted: &[String], collector: &mut Collector) -> Result<Keys, String> {
    let object: serde_json::Map<String, Value> = serde_json::from_str(text).map_err(malformed)?;
    let is_mask = |name: &str| name.ends_with("_mask") || name == "token_type_ids";
    // Beside ids or text, a number under `labels` is a class.
    let is_number = |name: &str| object.get(name).map(Value::is_number);
    let has_content = is_number("input_ids") == Some(false) || collector.takes_text();
    let is_class = |name: &str| name == "labels" && is_number(name) == Some(true) && has_content;
    let is_in_question = |name: &&String| !wanted.is_empty() || !(is_mask(name) || is_class(name));
    let names: Vec<_> = object.keys().filter(is_in_question).cloned().collect();
    let (places, warning) = columns::choose(&names, wanted, collector.takes_text())?;
    collector.warnings.extend(warning);
    let in_each_side = places.iter().map(Vec::len).collect();
    Ok(Keys { names: places.concat().into_iter().map(|at| names[at].clone()).collect(), in_each_side })
}

fn fields(text: &str, keys: &[String]) -> Result<Vec<Value>, String> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let found =
        reader.deserialize_map(Fields(keys)).and_then(|found| reader.end().map(|()| found)).map_err(malformed)?;
    let value = |(key, value): (&String, Option<Value>)| {
        value.ok_or_else(|| format!("{} is missing; add it, or remove the line", quoted(key)))
    };
    keys.iter().zip(found).map(value).collect()
}

fn bare_values(text: &str) -> Result<Vec<Value>, String> {
    match serde_json::from_str(text).map_err(malformed)? {
        Value::Array(values) if (1..=2).contains(&values.len()) => Ok(values),
        Value::Array(values) => {
            Err(format!("it lists {} values; write one example a line, as [source, target]", values.len()))
        }
        value => Ok(vec![value]),
    }
}

fn cell(value: Value, takes_text: bool) -> Result<Cell, String> {
    let length = match value {
        Value::String(text) if takes_text => return Ok(Cell::Text(text)),
        Value::String(text) => number::length(text.as_bytes(), false),
        Value::Number(written) => number::whole(written.as_f64().unwrap_or(f64::NAN), &written),
        Value::Array(ids) if ids.iter().all(Value::is_number) => number::whole(ids.len() as f64, ids.len()),
        Value::Array(turns) if turns.first().is_some_and(Value::is_object) => {
            Err("it holds a conversation; apply the model's chat template first, and give the text".to_owned())
        }
        other => {
            Err(format!("{} is not a length; write a whole number, token ids or text", quoted(&other.to_string())))
        }
    };
    length.map(Cell::Length)
}

/// Takes the values of these keys from an object, and builds nothing for the others.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [String]);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = Vec<Option<Value>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = vec![None; self.0.len()];
        while let Some(place) = object.next_key_seed(Place(self.0))? {
            match place {
                Some(at) => found[at] = Some(object.next_value()?),
                None => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(found)
    }
}

/// Finds a key among these.
struct Place<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Place<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Self::Value, D::Error> {
        key.deserialize_str(self)
    }
}

impl Visitor<'_> for Place<'_> {
    type Value = Option<usize>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|wanted| wanted.eq_ignore_ascii_case(key)))
    }
}
