//! Sizes as lines in the batch, so that one pass over a model answers for every batch.

use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

/// `fixed + per_sample × batch` elements or bytes. Floats are exact below 2⁵³, and cannot overflow above it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Size {
    pub fixed: f64,
    pub per_sample: f64,
}

impl Size {
    pub(crate) fn fixed(count: u64) -> Self {
        Self { fixed: count as f64, per_sample: 0.0 }
    }

    /// The same for a figure that need not be whole.
    pub(crate) fn bytes(fixed: f64) -> Self {
        Self { fixed, per_sample: 0.0 }
    }

    pub(crate) fn per_sample(count: u64) -> Self {
        Self { fixed: 0.0, per_sample: count as f64 }
    }

    pub(crate) fn at(self, batch: u64) -> f64 {
        self.fixed + self.per_sample * batch as f64
    }

    /// Whether it is at least as large as `other` at every batch from 1.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.per_sample >= other.per_sample && self.at(1) >= other.at(1)
    }

    /// The shape that two tensors broadcast to.
    pub(crate) fn broadcast(self, other: Self) -> Self {
        if (self.per_sample, self.fixed) >= (other.per_sample, other.fixed) { self } else { other }
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self { fixed: self.fixed * factor, per_sample: self.per_sample * factor }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { fixed: self.fixed + other.fixed, per_sample: self.per_sample + other.per_sample }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { fixed: self.fixed - other.fixed, per_sample: self.per_sample - other.per_sample }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<u64> for Size {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        self.scaled(factor as f64)
    }
}

impl Div<u64> for Size {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self { fixed: self.fixed / divisor as f64, per_sample: self.per_sample / divisor as f64 }
    }
}
