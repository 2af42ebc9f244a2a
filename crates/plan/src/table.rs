//! A limit that is slow to compute, sampled once on a grid of lengths.

/// Between lengths this far apart, a line overstates a square by under 1%.
const GRID_RATIO: f64 = 1.2;
/// The place of each length up to here is looked up, not searched for.
const INDEXED: u32 = 1 << 14;

/// The share of memory that one example takes. That is convex in each length, so interpolating never understates it.
pub(crate) struct Table {
    sources: Grid,
    targets: Grid,
    costs: Vec<Vec<f64>>,
}

impl Table {
    /// Without targets, `examples` gets 0 for their length.
    pub(crate) fn new(longest_source: u32, longest_target: u32, examples: &dyn Fn(u32, u32) -> f64) -> Self {
        let (sources, targets) = (Grid::new(longest_source), Grid::new(longest_target));
        // Finite, so that a weight of 0 cancels it.
        let cost = |source, target| examples(source, target).recip().min(f64::MAX);
        let row = |&source: &u32| targets.points.iter().map(|&target| cost(source, target)).collect();
        Self { costs: sources.points.iter().map(row).collect(), sources, targets }
    }

    /// None fits beyond the grid.
    pub(crate) fn examples(&self, source: u32, target: u32) -> f64 {
        let Some((row, column)) = self.sources.place(source).zip(self.targets.place(target)) else { return 0.0 };
        row.blend(|row| column.blend(|column| self.costs[row][column])).recip()
    }
}

struct Grid {
    points: Vec<u32>,
    index: Vec<Place>,
}

/// Between the point `above` and the one before it.
#[derive(Clone, Copy)]
struct Place {
    above: usize,
    weight: f64,
}

impl Grid {
    fn new(longest: u32) -> Self {
        let points = std::iter::successors(Some(1), |&length| Some((f64::from(length) * GRID_RATIO).ceil() as u32));
        let points: Vec<_> = points.take_while(|&length| length < longest).chain([longest]).collect();
        Self { index: (0..INDEXED).map_while(|length| Place::among(&points, length)).collect(), points }
    }

    fn place(&self, length: u32) -> Option<Place> {
        self.index.get(length as usize).copied().or_else(|| Place::among(&self.points, length))
    }
}

impl Place {
    fn among(points: &[u32], length: u32) -> Option<Self> {
        let above = points.partition_point(|&point| point < length);
        let (low, high) = (points[above.saturating_sub(1)], *points.get(above)?);
        Some(Self { above, weight: if above == 0 { 1.0 } else { f64::from(length - low) / f64::from(high - low) } })
    }

    fn blend(self, value: impl Fn(usize) -> f64) -> f64 {
        value(self.above.saturating_sub(1)) * (1.0 - self.weight) + value(self.above) * self.weight
    }
}
