//! What the earlier trials of a command have shown, by which a later one is judged.

use batchfit_backend::{Failure, Measurement, Outcome};

#[derive(Debug, Default)]
pub(super) struct Passes(Vec<Pass>);

#[derive(Debug)]
struct Pass {
    size: u64,
    held_bytes: u64,
    batch_seen: Option<u64>,
}

impl Passes {
    pub(super) fn any_below(&self, size: u64) -> bool {
        self.0.iter().any(|pass| pass.size < size)
    }

    /// What a trial of `size` should hold at the least, once it has reached its step.
    pub(super) fn expected_bytes(&self, size: u64) -> u64 {
        let held_bytes = self.0.iter().filter(|pass| pass.size <= size).map(|pass| pass.held_bytes).max();
        // Two runs of one size differ too.
        held_bytes.unwrap_or(0) / 10 * 9
    }

    /// Takes note of a pass, unless the model never met a batch of that size.
    pub(super) fn admit(&mut self, size: u64, pass: Measurement, held_bytes: u64) -> Outcome {
        // A first dimension need not be the batch, so it counts only where it has been seen to follow the size.
        let follows_size = |seen| {
            self.0.iter().any(|earlier| earlier.batch_seen == Some(earlier.size))
                && self.0.iter().any(|earlier| earlier.batch_seen.is_some_and(|other| other != seen))
        };
        if let Some(seen) = pass.batch_seen.filter(|&seen| seen < size && follows_size(seen)) {
            let message = format!("the model saw no batch above {seen}, so the data set may have no more rows");
            return Outcome::SizeLimit(Failure::new(message));
        }
        self.0.push(Pass { size, held_bytes, batch_seen: pass.batch_seen });
        Outcome::Fits(pass)
    }
}
