//! The lengths of a data set's examples.

use std::ops::Range;

use crate::PlanError;

/// The length in tokens of each example, and of its target if it has one. An example is known by its row, from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    source: Vec<u32>,
    target: Option<Vec<u32>>,
    pub(crate) first_row: usize,
}

impl Lengths {
    /// Examples of one sequence each.
    pub fn new(source: Vec<u32>) -> Self {
        Self { source, target: None, first_row: 0 }
    }

    /// Examples of a source and a target. There must be as many of each.
    pub fn pairs(source: Vec<u32>, target: Vec<u32>) -> Result<Self, PlanError> {
        if source.len() != target.len() {
            let (sources, targets) = (source.len(), target.len());
            return Err(PlanError::Settings(format!(
                "there are {sources} source lengths but {targets} target lengths; give one of each for every example"
            )));
        }
        Ok(Self { source, target: Some(target), first_row: 0 })
    }

    /// Says that these are a part of a stream, after so many examples. Those that are too long are named by their row there.
    #[doc(hidden)]
    #[must_use]
    pub fn after(self, examples: usize) -> Self {
        Self { first_row: examples, ..self }
    }

    /// The sources' lengths.
    pub fn source(&self) -> &[u32] {
        &self.source
    }

    /// The targets' lengths, if there are targets.
    pub fn target(&self) -> Option<&[u32]> {
        self.target.as_deref()
    }
}

/// The lengths of an example, or those that a batch is padded to. Without a target, `target` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub source: u32,
    pub target: u32,
}

impl Shape {
    /// The smallest shape that holds both.
    pub(crate) fn union(self, other: Self) -> Self {
        Self { source: self.source.max(other.source), target: self.target.max(other.target) }
    }

    pub(crate) fn around(examples: &[Example]) -> Self {
        examples.iter().fold(Self::default(), |shape, example| shape.union(example.shape))
    }

    pub(crate) fn holds(self, other: Self) -> bool {
        self.union(other) == self
    }

    pub(crate) fn map(self, change: impl Fn(u32) -> u32) -> Self {
        Self { source: change(self.source), target: change(self.target) }
    }

    pub(crate) fn tokens(self) -> u64 {
        u64::from(self.source) + u64::from(self.target)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Example {
    pub row: u32,
    pub shape: Shape,
}

/// A batch's place in its epoch's lists.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub rows: Range<usize>,
    pub packs: Range<usize>,
    /// With padding.
    pub shape: Shape,
}

impl Slot {
    /// The first dimension of the tensors.
    pub(crate) fn size(&self) -> usize {
        if self.packs.is_empty() { self.rows.len() } else { self.packs.len() }
    }
}
