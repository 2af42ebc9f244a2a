//! A limit, made definite for one data set and one planner's settings.

use std::fmt;
use std::sync::Arc;

use batchfit_run::last_that;

use crate::lengths::Shape;

/// How many examples of a source and a target length fit, with any fraction.
pub(crate) type Examples = Arc<dyn Fn(u32, u32) -> f64 + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Capacity {
    pub examples: Examples,
    pub max_batch: usize,
    pub multiple_of: usize,
    pub pad_to: u32,
}

impl Capacity {
    /// The shape of the tensors that hold `shape`.
    pub(crate) fn padded(&self, shape: Shape) -> Shape {
        pad(shape, self.pad_to)
    }

    /// What memory alone allows.
    pub(crate) fn in_memory(&self, shape: Shape) -> f64 {
        let Shape { source, target } = self.padded(shape);
        (self.examples)(source, target).max(0.0)
    }

    pub(crate) fn most(&self, shape: Shape) -> usize {
        (self.in_memory(shape) as usize).min(self.max_batch)
    }

    /// The share of the limit that a batch takes.
    pub(crate) fn load(&self, count: usize, shape: Shape) -> f64 {
        count as f64 / self.in_memory(shape)
    }

    /// Rounds down to the multiple, unless nothing would be left.
    pub(crate) fn rounded(&self, count: usize) -> usize {
        if count < self.multiple_of { count } else { count - count % self.multiple_of }
    }

    /// The most of `shape` that fits alone. The longer side is cut first.
    pub(crate) fn truncated(&self, shape: Shape) -> Option<Shape> {
        let cut_at = |longest: u32| shape.map(|length| length.min(longest));
        let fails = shape.source.max(shape.target);
        let fits = last_that(0, fails.into(), |longest| self.most(cut_at(longest as u32)) > 0) as u32;
        (fits > 0).then(|| cut_at(fits))
    }
}

/// An empty example still takes a row of the tensors, so no source is shorter than 1.
pub(crate) fn pad(shape: Shape, multiple: u32) -> Shape {
    let shape = Shape { source: shape.source.max(1), ..shape };
    if multiple == 1 {
        shape
    } else {
        shape.map(|length| length.checked_next_multiple_of(multiple).unwrap_or(u32::MAX))
    }
}

impl fmt::Debug for Capacity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Capacity").field("max_batch", &self.max_batch).finish_non_exhaustive()
    }
}
