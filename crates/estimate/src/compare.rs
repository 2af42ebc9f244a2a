//! One run on every known card.

use std::collections::HashMap;

use batchfit_model::Model;
use batchfit_run::Mode;
use serde::Serialize;

use crate::footprint::Footprint;
use crate::setup::Setup;
use crate::{Card, EstimateError, Estimator, lora_targets, serve};

/// How a run fares on one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CardFit {
    /// The card.
    #[serde(flatten)]
    pub card: Card,
    /// Whether the run's batch fits, with the headroom.
    pub fits: bool,
    /// The largest batch that does; 0 if none.
    pub max_batch: u64,
    /// In serving, the fewest of this card among which the model and the batch fit, as a power of two up to 64.
    pub gpus_needed: Option<u64>,
}

const COUNTS_OF_GPUS: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];

impl Estimator {
    /// What [`run`](Self::run) would answer for each of [`Card::all`], at a small part of the cost.
    pub fn compare_cards(&self, model: &Model) -> Result<Vec<CardFit>, EstimateError> {
        let mut cards = self.on_each_card(model)?;
        for gpus in COUNTS_OF_GPUS {
            if self.run.mode() != Mode::Serve || cards.iter().all(|card| card.gpus_needed.is_some()) {
                break;
            }
            // The heads may not divide among so many.
            let split = self.clone().with_gpus(gpus).on_each_card(model).unwrap_or_default();
            for (card, split) in cards.iter_mut().zip(split) {
                let can_join = gpus == 1 || !card.card.is_unified;
                card.gpus_needed = card.gpus_needed.or((split.fits && can_join).then_some(gpus));
            }
        }
        Ok(cards)
    }

    fn on_each_card(&self, model: &Model) -> Result<Vec<CardFit>, EstimateError> {
        let mut footprints = HashMap::new();
        let on = |&card: &Card| {
            let settings = self.clone().with_gpu(card);
            let mut setup = Setup::new(&settings, model)?;
            let (footprint, _, batch) = settings.settle(&mut setup, |setup| {
                let kind = (setup.accumulating, serve::takes_large_steps(setup), card.kernels);
                footprints.entry(kind).or_insert_with(|| Footprint::of(setup)).clone()
            });
            lora_targets::check(&setup, &footprint.inventory)?;
            let max_batch = settings.room().map_or(0, |room| room.max_batch_beside(batch, &footprint));
            Ok(CardFit { card, fits: batch <= max_batch, max_batch, gpus_needed: None })
        };
        Card::all().iter().map(on).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_has_the_answer_of_its_own_estimate() {
        let model = Model::load("gpt2").unwrap();
        let runs = [
            Estimator::new().with_batch(12),
            Estimator::new().with_effective_batch(16),
            Estimator::new().with_mode(Mode::Serve).with_batch(900),
        ];
        for run in runs {
            for CardFit { card, fits, max_batch, .. } in run.compare_cards(&model).unwrap().into_iter().step_by(6) {
                let estimate = run.clone().with_gpu(card).run(&model).unwrap();
                assert_eq!((Some(fits), Some(max_batch)), (estimate.fits, estimate.max_batch), "{}", card.name);
            }
        }
    }
}
