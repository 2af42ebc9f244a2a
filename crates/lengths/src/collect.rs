//! Gathers the sources' and the targets' lengths, counting the tokens of text on the way.

use std::sync::Arc;

use batchfit_plan::Lengths;

use crate::{LengthsError, LengthsFile};

/// Texts are counted so many at a time, which keeps every core busy and little text in memory.
const TEXTS_AT_ONCE: usize = 1024;

pub(crate) type CountTokens = Arc<dyn Fn(Vec<String>) -> Result<Vec<u32>, LengthsError> + Send + Sync>;

pub(crate) enum Cell {
    Length(u32),
    Text(String),
}

pub(crate) struct Collector {
    pub warnings: Vec<String>,
    /// The sources', then the targets'.
    sides: [Vec<u32>; 2],
    /// Texts that are still to count, each with its side and its row.
    waiting: Vec<((usize, usize), String)>,
    count_tokens: Option<CountTokens>,
}

impl Collector {
    pub(crate) fn new(count_tokens: Option<CountTokens>) -> Self {
        Self { warnings: Vec::new(), sides: Default::default(), waiting: Vec::new(), count_tokens }
    }

    pub(crate) fn takes_text(&self) -> bool {
        self.count_tokens.is_some()
    }

    /// `side` is 0 for the source and 1 for the target.
    pub(crate) fn push(&mut self, side: usize, cell: Cell) -> Result<(), LengthsError> {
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
