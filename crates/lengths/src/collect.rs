//! Gathers the sources' and the targets' lengths, counting the tokens of text on the way.

use std::sync::Arc;

use batchfit_plan::Lengths;

use crate::LengthsError;
use crate::chat::Chat;
use crate::choice::{Choice, Side};
use crate::error::Place;

/// Texts are counted so many at a time, which keeps every core busy and little text in memory.
const TEXTS_AT_ONCE: usize = 1024;
/// Planning so many takes about 4 GiB.
pub(crate) const MAX_EXAMPLES: usize = 100_000_000;

/// What a file held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LengthsFile {
    /// The examples' lengths, in the file's order.
    pub lengths: Lengths,
    /// How many sequences an example is, as two are in preference data. Its lengths are then those of all together.
    pub sequences: u32,
    /// What to know about how the file was read.
    pub warnings: Vec<String>,
}

pub(crate) trait Tokenizer: Send + Sync {
    /// Counts each text, which is given as its parts. The tokenizer adds its special tokens if it is asked to.
    fn count(&self, texts: Vec<Vec<String>>, adds_special_tokens: bool) -> Result<Vec<u32>, LengthsError>;

    /// The text that the chat template makes, which has all its special tokens.
    fn render(&self, chat: &Chat) -> Result<String, String>;
}

pub(crate) enum Cell {
    Length(u32),
    /// The parts that are not empty.
    Text(Vec<String>),
    Chat(Box<Chat>),
}

/// A text that is still to count.
struct Waiting {
    side: usize,
    row: usize,
    parts: Vec<String>,
    kind: TextKind,
}

#[derive(Clone, Copy, PartialEq)]
enum TextKind {
    Plain,
    Chat,
    /// A template takes only whole conversations, so the source's tokens are counted again, and then taken off.
    ChatWithItsSource,
}

impl Cell {
    pub(crate) fn text(text: &str) -> Self {
        Self::Text(if text.is_empty() { Vec::new() } else { vec![text.to_owned()] })
    }

    /// The cells that make up one sequence, as one. Some may be absent, as a system prompt often is, but not all.
    fn joined(parts: impl Iterator<Item = Result<Option<Self>, String>>) -> Result<Option<Self>, String> {
        parts.filter_map(Result::transpose).try_fold(None, |start, part| match (start, part?) {
            (None, part) => Ok(Some(part)),
            (Some(Self::Length(start)), Self::Length(part)) => Ok(Some(Self::Length(start.saturating_add(part)))),
            (Some(Self::Text(start)), Self::Text(part)) => Ok(Some(Self::Text([start, part].concat()))),
            (Some(Self::Text(system)), Self::Chat(chat)) => Ok(Some(Self::Chat(Box::new(chat.after_system(&system))))),
            (Some(Self::Chat(start)), Self::Chat(chat)) => Ok(Some(Self::Chat(Box::new(chat.after(&start))))),
            _ => Err("these kinds of value cannot be joined; name columns of one kind".to_owned()),
        })
    }
}

pub(crate) struct Collector {
    pub warnings: Vec<String>,
    /// The sources', then the targets'.
    sides: [Vec<u32>; 2],
    waiting: Vec<Waiting>,
    /// How many sides and how many sequences each example has, once there is one.
    form: Option<(usize, u32)>,
    tokenizer: Option<Arc<dyn Tokenizer>>,
    max_examples: usize,
}

impl Collector {
    pub(crate) fn new(tokenizer: Option<Arc<dyn Tokenizer>>) -> Self {
        Self {
            warnings: Vec::new(),
            sides: Default::default(),
            waiting: Vec::new(),
            form: None,
            tokenizer,
            max_examples: MAX_EXAMPLES,
        }
    }

    pub(crate) fn takes_text(&self) -> bool {
        self.tokenizer.is_some()
    }

    /// Adds the example that stands `at` a line or a row. `cell` reads the column at a place, and gives `None` if the example lacks it.
    pub(crate) fn push_example(
        &mut self,
        at: Place,
        choice: &Choice,
        cell: impl Fn(usize) -> Result<Option<Cell>, String>,
    ) -> Result<(), LengthsError> {
        let row = self.sides[0].len();
        if row == self.max_examples {
            return Err(too_many(row));
        }
        let form = (choice.sides.len(), choice.sequences());
        if *self.form.get_or_insert(form) != form {
            let problem = "it has another number of lengths than the first line; give each the same";
            return Err(at.refuse(problem));
        }
        let mut prompt = None;
        for (side, columns) in choice.sides.iter().enumerate() {
            self.sides[side].push(0);
            let columns_in_a_sequence = match columns {
                Side::Joined(places) => places.len().max(1),
                Side::Alternatives(_) => 1,
            };
            for places in columns.places().chunks(columns_in_a_sequence) {
                match Cell::joined(places.iter().map(|&place| cell(place))).map_err(|problem| at.refuse(problem))? {
                    Some(Cell::Length(length)) => self.raise(side, row, length),
                    Some(Cell::Text(parts)) => self.waiting.push(Waiting { side, row, parts, kind: TextKind::Plain }),
                    Some(Cell::Chat(chat)) => {
                        let source = prompt.as_ref().filter(|_| side > 0);
                        self.push_chat((side, row), &chat, source).map_err(|problem| at.refuse(problem))?;
                        if side == 0 {
                            prompt = Some(*chat);
                        }
                    }
                    None => {
                        let side = ["source", "target"][side];
                        return Err(at.refuse(format!("the {side} is missing; add it, or remove the line")));
                    }
                }
            }
        }
        if self.waiting.len() < TEXTS_AT_ONCE { Ok(()) } else { self.count_waiting() }
    }

    /// A `chat` that answers a `source` goes on from it.
    fn push_chat(&mut self, (side, row): (usize, usize), chat: &Chat, source: Option<&Chat>) -> Result<(), String> {
        let tokenizer =
            self.tokenizer.as_ref().ok_or("it holds a conversation; give --tokenizer, for its chat template")?;
        let (text, kind) = match source {
            Some(source) => (tokenizer.render(&chat.clone().after(source))?, TextKind::ChatWithItsSource),
            None => (tokenizer.render(chat)?, TextKind::Chat),
        };
        self.waiting.push(Waiting { side, row, parts: vec![text], kind });
        Ok(())
    }

    /// Of a side's alternatives, the longest counts.
    fn raise(&mut self, side: usize, row: usize, length: u32) {
        self.sides[side][row] = self.sides[side][row].max(length);
    }

    /// Labels are no target if they repeat the inputs. Equal lengths alone do not show that: both may be padded.
    pub(crate) fn settle_labels(&mut self, repeat_inputs: bool) {
        if repeat_inputs {
            self.sides[1].clear();
        } else if self.sides[0] == self.sides[1] {
            let warning =
                "`labels` differ from `input_ids` and count as a target; if they are tags, give --columns input_ids";
            self.warnings.push(warning.to_owned());
        }
    }

    /// Drops the last example if its length is the sum of all others, and says whether it did.
    pub(crate) fn drop_total(&mut self) -> bool {
        let Some((&last, others)) = self.sides[0].split_last() else { return false };
        let is_total =
            others.len() > 1 && others.iter().map(|&length| u64::from(length)).sum::<u64>() == u64::from(last);
        if is_total {
            self.sides.iter_mut().for_each(|side| _ = side.pop());
        }
        is_total
    }

    fn count_waiting(&mut self) -> Result<(), LengthsError> {
        let Some(tokenizer) = self.tokenizer.clone() else { return Ok(()) };
        let (plain, chats): (Vec<_>, _) = self.waiting.drain(..).partition(|text| text.kind == TextKind::Plain);
        for (mut texts, adds_special_tokens) in [(plain, true), (chats, false)] {
            let parts = texts.iter_mut().map(|text| std::mem::take(&mut text.parts)).collect();
            let lengths = tokenizer.count(parts, adds_special_tokens)?;
            for (Waiting { side, row, kind, .. }, length) in texts.into_iter().zip(lengths) {
                let counted = if kind == TextKind::ChatWithItsSource { self.sides[0][row] } else { 0 };
                self.raise(side, row, length.saturating_sub(counted));
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<LengthsFile, LengthsError> {
        self.count_waiting()?;
        // Each alternative runs through the model with its own copy of the source.
        let sequences = self.form.map_or(1, |(_, sequences)| sequences);
        if sequences > 1 {
            self.sides.iter_mut().flatten().for_each(|length| *length = length.saturating_mul(sequences));
        }
        let lengths = match self.sides {
            [sources, _] if sources.is_empty() => {
                return Err(LengthsError::new("there are no examples; write one a line"));
            }
            [sources, targets] if targets.is_empty() => Lengths::new(sources),
            [sources, targets] => Lengths::pairs(sources, targets).map_err(LengthsError::new)?,
        };
        Ok(LengthsFile { lengths, sequences, warnings: self.warnings })
    }
}

pub(crate) fn too_many(most: usize) -> LengthsError {
    LengthsError::new(format!("there are more than {most} examples; plan them in shards"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_input_is_refused() {
        let mut collector = Collector { max_examples: 3, ..Collector::new(None) };
        let error = (0..4)
            .try_for_each(|_| {
                collector.push_example(Place::Line(1), &Choice::in_order([0]), |_| Ok(Some(Cell::Length(1))))
            })
            .unwrap_err();
        assert!(error.to_string().contains("more than 3 examples") && collector.sides[0].len() == 3);
    }
}
