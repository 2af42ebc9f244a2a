//! Gathers the sources' and the targets' lengths, counting the tokens of text on the way.

use std::sync::Arc;

use batchfit_plan::Lengths;

use crate::LengthsError;

/// Texts are counted so many at a time, which keeps every core busy and little text in memory.
const TEXTS_AT_ONCE: usize = 1024;
/// Planning so many takes about 4 GiB.
const MAX_EXAMPLES: usize = 100_000_000;

/// What a file held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LengthsFile {
    /// The examples' lengths, in the file's order.
    pub lengths: Lengths,
    /// What was passed over that may have been meant.
    pub warnings: Vec<String>,
}

pub(crate) type CountTokens = Arc<dyn Fn(Vec<String>) -> Result<Vec<u32>, LengthsError> + Send + Sync>;

pub(crate) enum Cell {
    Length(u32),
    Text(String),
}

impl Cell {
    /// The cells that make up one side of an example, as one.
    pub(crate) fn joined(mut parts: impl Iterator<Item = Result<Self, String>>) -> Result<Self, String> {
        let first = parts.next().unwrap_or(Ok(Self::Length(0)))?;
        parts.try_fold(first, |start, part| match (start, part?) {
            (Self::Length(start), Self::Length(part)) => Ok(Self::Length(start.saturating_add(part))),
            (Self::Text(start), Self::Text(part)) => Ok(Self::Text(start + "\n" + &part)),
            _ => Err("text and a length cannot be joined; name columns of one kind".to_owned()),
        })
    }
}

pub(crate) struct Collector {
    pub warnings: Vec<String>,
    /// The sources', then the targets'.
    sides: [Vec<u32>; 2],
    /// Texts that are still to count, each with its side and its row.
    waiting: Vec<((usize, usize), String)>,
    count_tokens: Option<CountTokens>,
    max_examples: usize,
}

impl Collector {
    pub(crate) fn new(count_tokens: Option<CountTokens>) -> Self {
        Self {
            warnings: Vec::new(),
            sides: Default::default(),
            waiting: Vec::new(),
            count_tokens,
            max_examples: MAX_EXAMPLES,
        }
    }

    pub(crate) fn takes_text(&self) -> bool {
        self.count_tokens.is_some()
    }

    /// `side` is 0 for the source and 1 for the target.
    pub(crate) fn push(&mut self, side: usize, cell: Cell) -> Result<(), LengthsError> {
        if self.sides[side].len() == self.max_examples {
            let most = self.max_examples;
            return Err(LengthsError::new(format!("there are more than {most} examples; plan them in shards")));
        }
        match cell {
            Cell::Length(length) => self.sides[side].push(length),
            Cell::Text(text) => {
                self.waiting.push(((side, self.sides[side].len()), text));
                self.sides[side].push(0);
            }
        }
        if self.waiting.len() < TEXTS_AT_ONCE { Ok(()) } else { self.count_waiting() }
    }

    /// A decoder-only model's labels are its input again, and take no positions of their own.
    pub(crate) fn drop_targets_that_mirror_sources(&mut self) {
        if self.waiting.is_empty() && self.sides[0] == self.sides[1] {
            self.sides[1].clear();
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
        let Some(count_tokens) = &self.count_tokens else { return Ok(()) };
        let (places, texts): (Vec<_>, _) = self.waiting.drain(..).unzip();
        for ((side, row), length) in places.into_iter().zip(count_tokens(texts)?) {
            self.sides[side][row] = length;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<LengthsFile, LengthsError> {
        self.count_waiting()?;
        let lengths = match self.sides {
            [sources, _] if sources.is_empty() => {
                return Err(LengthsError::new("there are no examples; write one a line"));
            }
            [sources, targets] if targets.is_empty() => Lengths::new(sources),
            [sources, targets] => Lengths::pairs(sources, targets).map_err(LengthsError::new)?,
        };
        Ok(LengthsFile { lengths, warnings: self.warnings })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_input_is_refused() {
        let mut collector = Collector { max_examples: 3, ..Collector::new(None) };
        let error = (0..4).try_for_each(|_| collector.push(0, Cell::Length(1))).unwrap_err();
        assert!(error.to_string().contains("more than 3 examples") && collector.sides[0].len() == 3);
    }
}
