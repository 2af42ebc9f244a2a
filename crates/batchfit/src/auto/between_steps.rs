//! Evaluation and generation, which run between training steps and beside all that training keeps.

use batchfit_backend::{Mode, Precision, Run, Sharding};
use batchfit_config::{Generation, Samples};
use batchfit_estimate::{Beside, NCCL_BYTES};

use super::allowed::Allowed;
use super::beside::{FLOAT_BYTES, Held};
use super::figures::Named;
use super::sizing::{Sizing, WantedBatch};
use super::{ResolveError, model};

impl Sizing<'_> {
    /// A forward pass with its loss.
    pub(super) fn evaluation_batch(
        &self,
        named: &Named,
        training: Option<&Held>,
        allowed: Allowed,
    ) -> Result<WantedBatch, ResolveError> {
        let (own, run) = (&self.reading.evaluation, self.run_in(Mode::Infer));
        let seq_len = own.seq_len.map(|length| model::within_positions(&named.model, length));
        let target_len = own.target_len.filter(|_| !model::reads_one_sequence(&named.model));
        let run = Run { seq_len: seq_len.or(run.seq_len), target_len: target_len.or(run.target_len), ..run };
        let mut wanted = self.beside_training(named, run, training, allowed)?;

        // The loss takes the logits' log-softmax in fp32, and first a copy in fp32 unless they are that already.
        let run = &wanted.run;
        let copies = if run.precision == Some(Precision::Fp32) { 1 } else { 2 } + self.reading.method.logit_copies;
        let logits = model::logits_per_sequence(&named.model, run);
        wanted.held.in_steps.per_sample.logits = logits.saturating_mul(FLOAT_BYTES * copies);
        Ok(wanted)
    }

    /// Whether evaluation surely takes no more than a training step of the same size.
    pub(super) fn evaluation_takes_less(&self) -> bool {
        let (own, run) = (&self.reading.evaluation, &self.reading.run);
        let is_no_longer = own.seq_len <= run.seq_len && own.target_len <= run.target_len;
        is_no_longer && (own.fuses_loss || run.fused_loss != Some(true))
    }

    /// The sequences that are generated at once, on one GPU.
    pub(super) fn generation_batch(
        &self,
        named: &Named,
        generation: &Generation,
        training: &Held,
    ) -> Result<WantedBatch, ResolveError> {
        let run = self.run_in(Mode::Generate);
        let prompt = run.seq_len.unwrap_or(0).saturating_sub(generation.new_tokens).max(1);
        let new_tokens = run.seq_len.map_or(generation.new_tokens, |length| length - prompt);
        let run = Run { seq_len: Some(prompt), new_tokens: Some(new_tokens), ..run };
        let any_size = Allowed { min: 1, max: None, multiple_of: 1, ..self.resolver.allowed() };
        let mut wanted = self.beside_training(named, run, Some(training), any_size)?;
        wanted.held.in_steps.per_sample.activations = training.scoring_bytes;
        // It may then generate in the middle of an optimizer step.
        if generation.samples != Samples::OfAStep {
            wanted.held.in_steps.fixed.gradients += self.resting_figures(named)?.gradient_bytes;
        }
        Ok(wanted)
    }

    fn beside_training(
        &self,
        named: &Named,
        run: Run,
        training: Option<&Held>,
        allowed: Allowed,
    ) -> Result<WantedBatch, ResolveError> {
        let mut wanted = WantedBatch { run, allowed, held: Held::default(), unheld_bytes: 0 };
        let Some(training) = training else { return Ok(wanted) };
        let (resting, trained) = (self.resting_figures(named)?, &self.reading.run);
        let own_weights = self.figures(named, &self.estimator(&wanted.run))?.breakdown.weights;

        let mut fixed = training.between_steps;
        fixed.optimizer += resting.breakdown.optimizer;
        // Training may have widened the weights, as QLoRA does, or sharded them. Generation gathers them again.
        let is_sharded = trained.sharding == Some(Sharding::Zero3);
        match is_sharded && wanted.run.mode() == Mode::Generate {
            true => fixed.weights += resting.breakdown.weights,
            false => fixed.weights += resting.breakdown.weights.saturating_sub(own_weights),
        }
        if is_sharded && wanted.run.mode() == Mode::Infer {
            wanted.unheld_bytes = own_weights.saturating_sub(resting.breakdown.weights);
        }
        if trained.gpus() > 1 {
            let has_buckets = matches!(trained.sharding.unwrap_or_default(), Sharding::Ddp | Sharding::Zero1);
            fixed.gradients += NCCL_BYTES + if has_buckets { resting.gradient_bytes } else { 0 };
        }
        wanted.held.in_steps = Beside { fixed, ..Beside::default() };
        Ok(wanted)
    }
}
