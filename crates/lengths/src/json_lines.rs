//! One JSON value a line: an object, a length, or a list of one or two lengths.

use std::io::BufRead;

use serde_json::Value;

use crate::choice::{self, Choice};
use crate::collect::{Cell, Collector};
use crate::column::{Column, Holds};
use crate::error::{Place, quoted};
use crate::names::{self, Role};
use crate::value::{self, IGNORED_LABEL, Object};
use crate::{LengthsError, text};

/// Each key is compared with every other, and keys that differ from line to line would pile up.
const MOST_KEYS: usize = 1000;

pub(crate) fn read(input: &mut dyn BufRead, wanted: &[String], collector: &mut Collector) -> Result<(), LengthsError> {
    let takes_text = collector.takes_text();
    let mut keys = Keys { wanted, takes_text, columns: Vec::new(), choice: Choice::default() };
    let mut labels_repeat_inputs = wanted.is_empty();
    let mut examples = 0_u64;
    let mut line_with_list = None;
    text::for_each_line(input, |line, text| {
        if text.trim().is_empty() {
            return Ok(());
        }
        examples += 1;
        let refuse = |problem: String| LengthsError::at(line, problem);
        match serde_json::from_str(text).map_err(|error| refuse(malformed(&error)))? {
            Value::Object(object) => {
                keys.note(&object).map_err(refuse)?;
                labels_repeat_inputs = labels_repeat_inputs && repeats_inputs_as_labels(&object);
                if examples == 1 && keys.has_unexplained_list() {
                    line_with_list = Some(line);
                }
                collector.push_example(Place::Line(line), &keys.choice, |place| keys.cell(&object, place))
            }
            Value::Array(values) if (1..=2).contains(&values.len()) => {
                line_with_list = Some(line);
                collector.push_example(Place::Line(line), &Choice::in_order(0..values.len()), |at| {
                    value::cell(&values[at], takes_text)
                })
            }
            Value::Array(values) => {
                Err(refuse(format!("it lists {} values; write one example a line, as [source, target]", values.len())))
            }
            value => {
                collector.push_example(Place::Line(line), &Choice::in_order([0]), |_| value::cell(&value, takes_text))
            }
        }
    })?;
    if let Some(line) = line_with_list.filter(|_| examples == 1) {
        let problem = "the file's only line holds a list, which may be one example or many; write one example a line, \
            and token ids under `input_ids`";
        return Err(LengthsError::at(line, problem));
    }
    if keys.counted().eq(["input_ids", "labels"]) && wanted.is_empty() {
        collector.settle_labels(labels_repeat_inputs);
    }
    collector.warnings.extend(keys.choice.warning);
    Ok(())
}

/// The keys of all objects so far, since a later line may have one that the first lacks.
struct Keys<'a> {
    wanted: &'a [String],
    takes_text: bool,
    columns: Vec<Column>,
    choice: Choice,
}

impl Keys<'_> {
    fn note(&mut self, object: &Object) -> Result<(), String> {
        let is_first = self.choice.sides.is_empty();
        if !is_first && !self.wanted.is_empty() {
            return Ok(());
        }
        let known = self.columns.len();
        let mut has_news = is_first;
        for (key, value) in object {
            let is_same = |column: &Column| column.name.eq_ignore_ascii_case(key);
            let at = self.columns.iter().position(is_same).unwrap_or(self.columns.len());
            if at == MOST_KEYS {
                return Err(format!(
                    "there are more than {MOST_KEYS} keys; write one example a line, with the same keys"
                ));
            }
            if at == self.columns.len() {
                self.columns.push(Column::new(key));
                has_news = true;
            }
            // A bad value under a key that counts is reported when it is read.
            if self.choice.places().any(|counted| counted == at) {
                continue;
            }
            has_news |= self.columns[at].note(holds(value, self.takes_text));
        }
        if !has_news {
            return Ok(());
        }
        let choice = Choice::new(&self.columns, self.wanted, self.takes_text)?;
        // The lines above were counted without a key that they may have had, or with one that no longer counts.
        let counts = |choice: &Choice, at: usize| choice.places().any(|counted| counted == at);
        let changed: Vec<_> = (0..known).filter(|&at| counts(&choice, at) != counts(&self.choice, at)).collect();
        if !changed.is_empty() {
            return Err(choice::uncounted(&self.columns, changed));
        }
        self.choice = choice;
        Ok(())
    }

    fn counted(&self) -> impl Iterator<Item = &str> {
        self.choice.places().map(|at| self.columns[at].name.as_str())
    }

    /// Whether a list is taken for token ids although its key does not say so.
    fn has_unexplained_list(&self) -> bool {
        let mut counted = self.choice.places().map(|at| &self.columns[at]);
        counted.any(|column| column.holds.token_ids && !names::names_token_ids(&column.name))
    }

    /// `None` if the object lacks the key.
    fn cell(&self, object: &Object, place: usize) -> Result<Option<Cell>, String> {
        let column @ Column { name, meaning, .. } = &self.columns[place];
        match object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value) {
            None if self.takes_text || meaning.role == Role::Preamble => Ok(None),
            None => Err(format!("{} is missing; add it, or remove the line", quoted(name))),
            Some(Value::Array(_)) if names::names_a_count(name) => Err(format!(
                "{} holds a list where one length belongs; write one example a line, as `jq '.{name}[]'` does",
                quoted(name)
            )),
            Some(value) => value::cell_in(object, column, value, self.takes_text),
        }
    }
}

fn holds(value: &Value, takes_text: bool) -> Holds {
    let nothing = Holds::default();
    match value {
        Value::Null | Value::Bool(_) => nothing,
        Value::Number(_) => Holds { numbers: true, ..nothing },
        Value::String(text) if takes_text => Holds::of_text(text),
        Value::String(text) => Holds::of_cell(text),
        Value::Array(values) if values.is_empty() => nothing,
        Value::Array(values) if values.iter().all(Value::is_number) => Holds { token_ids: true, ..nothing },
        Value::Array(_) | Value::Object(_) => Holds { nested: true, ..nothing },
    }
}

fn repeats_inputs_as_labels(object: &Object) -> bool {
    match (object.get("input_ids"), object.get("labels")) {
        (Some(Value::Array(inputs)), Some(Value::Array(labels))) => {
            value::repeats(inputs, labels, &IGNORED_LABEL.into())
        }
        _ => false,
    }
}

fn malformed(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    format!("it is not JSON ({cause} at column {}); write one whole value a line", error.column())
}
