//! Memory as a function of a batch's size and lengths.

use serde::{Deserialize, Serialize};

const TERMS: usize = 6;
/// Each term's part in the first guess: most of the cost is linear in the lengths.
const PRIOR: [f64; TERMS] = [0.001, 1.0, 0.1, 1.0, 0.1, 0.1];
/// How hard the terms are drawn to that guess. It only decides what the points leave open.
const PRIOR_WEIGHT: f64 = 1e-4;
/// Too low a cost counts so much more than too high a one, because the fit is then raised to the worst point.
const UNDERESTIMATE_WEIGHT: f64 = 10.0;
const SWEEPS: usize = 4000;

/// The peak of a batch is `fixed` + its size × the other terms at its padded lengths.
///
/// The figures are bytes where the device gave readings, and otherwise shares of a `capacity` of 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fit {
    /// What a peak may reach.
    pub capacity: f64,
    /// What does not depend on the batch.
    pub fixed: f64,
    /// For each example.
    pub per_example: f64,
    /// For each token of a source.
    pub source: f64,
    /// For each pair of a source's tokens.
    pub source_squared: f64,
    /// For each token of a target.
    pub target: f64,
    /// For each pair of a target's tokens.
    pub target_squared: f64,
    /// For each pair of a source's token and its target's.
    pub source_target: f64,
}

impl Fit {
    /// The terms that come closest to `limits` without allowing more than any of them. Each is a source length, a
    /// target length, and how many such examples fit, which is above 0. No term is negative.
    #[doc(hidden)]
    pub fn through(limits: &[(u32, u32, f64)], capacity: f64, fixed: f64) -> Self {
        // A row times the terms should be 1, so errors are relative.
        let row = |&(source, target, examples): &(u32, u32, f64)| features(source, target).map(|it| it * examples);
        let rows: Vec<_> = limits.iter().map(row).collect();
        let Some(&(source, target, _)) = limits.first() else { return Self { capacity, fixed, ..Self::default() } };
        let longest = f64::from(source.max(target));
        let units = [longest, 1.0, 1.0 / longest, 1.0, 1.0 / longest, 1.0 / longest];
        let prior = std::array::from_fn(|at| if rows[0][at] > 0.0 { PRIOR[at] * units[at] } else { 0.0 });
        let terms = covering(&rows, least_squares(&rows, covering(&rows[..1], prior), units));
        let [per_example, source, source_squared, target, target_squared, source_target] =
            terms.map(|term| term * (capacity - fixed));
        Self { capacity, fixed, per_example, source, source_squared, target, target_squared, source_target }
    }

    /// The peak of `size` examples of these lengths.
    pub fn peak(&self, size: u64, seq_len: u32, target_len: u32) -> f64 {
        self.fixed + size as f64 * dot(&features(seq_len, target_len), &self.terms())
    }

    /// How many examples of these lengths reach the capacity, with any fraction.
    pub fn examples(&self, seq_len: u32, target_len: u32) -> f64 {
        (self.capacity - self.fixed) / dot(&features(seq_len, target_len), &self.terms())
    }

    pub(crate) fn is_sound(&self) -> bool {
        let figures = self.terms().into_iter().chain([self.fixed, self.capacity]);
        { figures }.all(|figure| figure.is_finite() && figure >= 0.0)
            && self.fixed < self.capacity
            && self.examples(1, 0).is_finite()
    }

    fn terms(&self) -> [f64; TERMS] {
        [self.per_example, self.source, self.source_squared, self.target, self.target_squared, self.source_target]
    }
}

fn features(source: u32, target: u32) -> [f64; TERMS] {
    let (source, target) = (f64::from(source), f64::from(target));
    [1.0, source, source * source, target, target * target, source * target]
}

fn dot(row: &[f64; TERMS], terms: &[f64; TERMS]) -> f64 {
    row.iter().zip(terms).map(|(feature, term)| feature * term).sum()
}

/// Scales `terms` until the lowest row is 1.
fn covering(rows: &[[f64; TERMS]], terms: [f64; TERMS]) -> [f64; TERMS] {
    let lowest = rows.iter().map(|row| dot(row, &terms)).fold(f64::INFINITY, f64::min);
    terms.map(|term| term / lowest)
}

/// Non-negative least squares, one term at a time. A term of `units` costs about what a linear term of 1 does.
fn least_squares(rows: &[[f64; TERMS]], prior: [f64; TERMS], units: [f64; TERMS]) -> [f64; TERMS] {
    let mut terms = prior;
    for at in (0..TERMS).cycle().take(SWEEPS * TERMS).filter(|&at| prior[at] > 0.0) {
        let pull = PRIOR_WEIGHT / (prior[1] * units[at]).powi(2);
        let (mut slope, mut curvature) = (pull * (terms[at] - prior[at]), pull);
        for row in rows {
            let error = dot(row, &terms) - 1.0;
            slope += if error < 0.0 { UNDERESTIMATE_WEIGHT } else { 1.0 } * error * row[at];
            // The steeper side's, so that a step never overshoots.
            curvature += UNDERESTIMATE_WEIGHT * row[at] * row[at];
        }
        terms[at] = (terms[at] - slope / curvature).max(0.0);
    }
    terms
}
