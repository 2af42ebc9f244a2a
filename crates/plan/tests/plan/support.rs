//! Lengths to plan.

use batchfit_plan::{Epoch, Lengths};

/// Skewed like real text, and unrelated on the two sides.
pub(crate) fn dialogue(count: usize) -> Lengths {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut side = |typical: f64| {
        let mut length = || (typical * ((0..4).map(|_| rng.f64() - 0.5).sum::<f64>() * 1.3).exp()).ceil() as u32;
        (0..count).map(|_| length()).collect()
    };
    Lengths::pairs(side(100.0), side(30.0)).unwrap()
}

pub(crate) fn rows(epoch: &Epoch) -> Vec<Vec<usize>> {
    epoch.batches().map(|batch| batch.rows.to_vec()).collect()
}
