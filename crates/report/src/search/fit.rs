//! A line through measured peaks.

use crate::chart::Point;

/// Sizes that lie closer together than this share of the largest say more about noise than about the slope.
const NARROWEST: f64 = 0.25;
/// How far a peak may lie from the line, as a share of the highest.
const TOLERANCE: f64 = 0.02;

/// `intercept + slope × size`, for sizes from `from` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Line {
    pub from: f64,
    pub intercept: f64,
    pub slope: f64,
}

impl Line {
    /// Fits the largest sizes, and as many smaller ones as stay on the line: a peak is flat while the optimizer's step
    /// sets it, and bends where attention does. `points` rise by size. Peaks that do not grow have no line.
    pub(crate) fn through(points: &[Point]) -> Option<Self> {
        let &(largest, highest) = points.last()?;
        let shortest = points.iter().rposition(|point| point.0 <= largest * (1.0 - NARROWEST))?;
        let holds = |&start: &usize| {
            let line = Self::least_squares(&points[start..]);
            points[start..].iter().all(|&(size, peak)| (line.at(size) - peak).abs() <= TOLERANCE * highest)
        };
        let start = (0..shortest).rev().take_while(holds).last().unwrap_or(shortest);
        Some(Self::least_squares(&points[start..])).filter(|line| line.slope * largest > TOLERANCE * highest)
    }

    pub(crate) fn at(self, size: f64) -> f64 {
        self.intercept + self.slope * size
    }

    pub(crate) fn size_at(self, peak: f64) -> f64 {
        (peak - self.intercept) / self.slope
    }

    fn least_squares(points: &[Point]) -> Self {
        let mean = |of: &dyn Fn(&Point) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
        let (x, y) = (mean(&|point| point.0), mean(&|point| point.1));
        let slope = mean(&|point| (point.0 - x) * (point.1 - y)) / mean(&|point| (point.0 - x).powi(2));
        Self { from: points[0].0, intercept: y - slope * x, slope }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_leaves_out_the_flat_start() {
        // distilgpt2's peaks in MiB, with AdamW at length 128.
        let line =
            Line::through(&[(1.0, 1544.0), (2.0, 1544.0), (4.0, 1560.0), (8.0, 2184.0), (16.0, 3430.0)]).unwrap();
        assert_eq!((line.from, line.slope.round(), line.at(16.0).round()), (4.0, 156.0, 3430.0));
    }

    #[test]
    fn too_little_evidence_gives_no_line() {
        let cases: [&[Point]; 4] = [&[], &[(4.0, 9.0)], &[(99.0, 8.0), (100.0, 9.0)], &[(1.0, 9.0), (64.0, 9.0)]];
        assert!(cases.iter().all(|points| Line::through(points).is_none()));
    }
}
