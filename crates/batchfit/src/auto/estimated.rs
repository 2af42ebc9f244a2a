//! The static strategy.

use batchfit_backend::{Accumulation, Mode};
use batchfit_config::Strategy;
use batchfit_estimate::{Beside, Estimator};

use super::figures::Named;
use super::sizing::{Sizing, WantedBatch};
use super::{Resolution, ResolveError, model};
use crate::given::Given;

impl Sizing<'_> {
    pub(super) fn estimate(&self, wanted: &WantedBatch) -> Result<Resolution, ResolveError> {
        let Some(named) = &self.model else {
            return Err(ResolveError::Settings("only a model with a config can be estimated".into()));
        };
        let allowed = &wanted.allowed;
        let batch_size = match allowed.effective_batch.map(|batch| batch / allowed.gpus) {
            // A whole batch holds no gradients during its forward pass, so it may fit where half of it does not.
            Some(whole) if allowed.accepts(whole) && whole <= self.limit(named, wanted, 1)? => Some(whole),
            Some(whole) => allowed.largest_up_to(self.limit(named, wanted, 2)?.min(whole.saturating_sub(1))),
            None => allowed.largest_up_to(self.limit(named, wanted, allowed.accumulation)?),
        };
        let shown = batch_size.or(allowed.smallest()).unwrap_or(allowed.min);
        let estimator = self.placed(wanted, allowed.accumulation_at(shown).unwrap_or(1))?;
        let sequences = shown.saturating_mul(self.sequences(wanted)).min(Accumulation::LARGEST);
        let mut estimate = self.figures(named, &estimator.with_batch(sequences))?;
        // No smaller batch is allowed, and on a larger card vLLM would take more too.
        let is_in_vain = |flag: &String| flag == "--batch" || (flag == "--gpu" && self.vllm_share() > 0.0);
        estimate.changes.retain(|change| !change.flags.iter().any(is_in_vain));
        Ok(Resolution {
            batch_size,
            run: Some(estimate.run.clone()),
            strategy: Some(Strategy::Static),
            warnings: estimate.warnings.clone(),
            estimate: Some(estimate),
            ..Resolution::default()
        })
    }

    /// The most samples that fit, whether or not that size is allowed.
    pub(super) fn limit(&self, named: &Named, wanted: &WantedBatch, accumulation: u64) -> Result<u64, ResolveError> {
        let estimator = self.placed(wanted, accumulation)?;
        let in_rows = self.figures(named, &estimator)?.max_batch.unwrap_or(0) / self.sequences(wanted);
        let method = &self.reading.method;
        let joins_rows = method.joins_rows || (method.joins_rows_if_recurrent && model::is_recurrent(&named.model));
        let Some(length) = wanted.run.seq_len.filter(|_| joins_rows && wanted.run.mode() != Mode::Generate) else {
            return Ok(in_rows);
        };

        // The mask of one row grows with the square of the batch, so each size is estimated as a length.
        let fits_in_one_row = |size: u64| {
            let sequences = size * self.sequences(wanted);
            let beside = wanted.held.at(accumulation);
            let mut fixed = beside.fixed;
            fixed.activations += beside.bytes_at(sequences) - beside.bytes_at(0);
            let row = estimator.clone().with_beside(Beside { fixed, ..Beside::default() });
            match self.figures(named, &row.with_seq_len(length.saturating_mul(sequences)).with_batch(1)) {
                Err(ResolveError::Estimate(error)) if error.setting() == "seq-len" => Ok(false),
                estimate => Ok::<_, ResolveError>(estimate?.fits == Some(true)),
            }
        };
        let (mut fits, mut fails) = (in_rows.min(1), in_rows.min(wanted.allowed.max.unwrap_or(in_rows)) + 1);
        while fails > fits + 1 {
            let middle = fits.midpoint(fails);
            *(if fits_in_one_row(middle)? { &mut fits } else { &mut fails }) = middle;
        }
        Ok(fits)
    }

    fn placed(&self, wanted: &WantedBatch, accumulation: u64) -> Result<Estimator, ResolveError> {
        let is_shown =
            wanted.run.mode() == Mode::Train && (accumulation > 1 || wanted.allowed.effective_batch.is_some());
        let estimator = self.estimator(&wanted.run).with_beside(wanted.held.at(accumulation));
        self.on_target(
            estimator.given(is_shown.then_some(accumulation), Estimator::with_accumulation),
            wanted.unheld_bytes,
        )
    }
}
