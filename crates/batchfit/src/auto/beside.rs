//! What a tool's method holds beside the model's own step. Both strategies leave room for it.

use batchfit_backend::{Mode, Precision, Run, Sharding};
use batchfit_config::{Frozen, Generation, Role};
use batchfit_estimate::{Beside, Breakdown};
use bytesize::ByteSize;

use super::figures::Named;
use super::sizing::Sizing;
use super::{ResolveError, model};

pub(super) const FLOAT_BYTES: u64 = 4;
const HALF_BYTES: u64 = 2;
/// What fp32 adds to a 16-bit parameter that is trained: to its weight, its gradient, two moments and a temporary.
const WIDENED_BYTES: u64 = 5 * 2;
/// What rounding holds for a weight: its copy in 16 bits, one in fp32 for the division, and the masks of what was clamped.
const ROUNDING_BYTES: u64 = 2 + 4 + 2;

/// A sample here is one sequence.
#[derive(Clone, Debug, Default)]
pub(super) struct Held {
    pub in_steps: Beside,
    /// What of that stays between steps, for evaluation and generation.
    pub between_steps: Breakdown,
    /// More gradients, while they accumulate.
    pub accumulated_bytes: u64,
    /// What reward models take for each sequence that they score.
    pub scoring_bytes: u64,
    /// Each part in words.
    pub described: Vec<String>,
}

impl Held {
    pub(super) fn at(&self, accumulation: u64) -> Beside {
        let mut beside = self.in_steps;
        beside.fixed.gradients += if accumulation > 1 { self.accumulated_bytes } else { 0 };
        beside
    }

    fn keep(&mut self, what: &str, bytes: u64, part: fn(&mut Breakdown) -> &mut u64) {
        for breakdown in [&mut self.in_steps.fixed, &mut self.between_steps] {
            let held = part(breakdown);
            *held = held.saturating_add(bytes);
        }
        self.describe(what, bytes, "");
    }

    fn describe(&mut self, what: &str, bytes: u64, unit: &str) {
        if bytes > 0 {
            self.described.push(format!("{what}: {}{unit}", ByteSize(bytes)));
        }
    }
}

impl Sizing<'_> {
    pub(super) fn held(&mut self) -> Result<Held, ResolveError> {
        let mut held = Held::default();
        let Some(named) = self.model.clone().filter(|_| self.reading.run.mode() == Mode::Train) else {
            return Ok(held);
        };
        if self.reading.method.in_pairs {
            held.described.push("two sequences in each sample".into());
        }
        for frozen in self.reading.method.frozen.clone() {
            self.hold_frozen(&named, &frozen, &mut held)?;
        }
        self.hold_copies(&named, &mut held)?;
        self.hold_engine(&named, &mut held)?;
        if let Some(generation) = &self.reading.method.generation {
            self.hold_vllm(&named, generation, &mut held)?;
        }
        Ok(held)
    }

    fn hold_frozen(&mut self, trained: &Named, frozen: &Frozen, held: &mut Held) -> Result<(), ResolveError> {
        let own = frozen.named.as_ref().map(|(source, key)| self.load_other(source, key)).transpose()?;
        let run = &self.reading.run;
        let precision = self.reading.method.frozen_precision.or(match run.precision {
            Some(Precision::AmpBf16 | Precision::AmpFp16) => Some(Precision::Fp32),
            Some(Precision::Int4 | Precision::Int8) if own.is_some() => None,
            precision => precision,
        });
        // A generating pass keeps no logits but the last position's, as a fused loss keeps none.
        let has_logits = run.fused_loss != Some(true) && frozen.role != Role::Reward;
        let model = own.as_ref().unwrap_or(trained);
        let mode = if has_logits || !model::generates(&model.model) { Mode::Infer } else { Mode::Generate };
        let seq_len = run.seq_len.map(|length| model::within_positions(&model.model, length));
        let pass = Run { mode: Some(mode), seq_len, precision, attention: run.attention, ..Run::new() };
        let pass = self.figures(model, &self.estimator(&pass))?;

        let shards =
            if run.sharding == Some(Sharding::Zero3) && frozen.role == Role::Reference { run.gpus() } else { 1 };
        let what = match (frozen.role, &frozen.named) {
            (_, None) => "a frozen copy of the model".to_owned(),
            (Role::Reference, Some((source, _))) => format!("the reference {source}"),
            (Role::Teacher, Some((source, _))) => format!("the teacher {source}"),
            (Role::Reward, Some((source, _))) => format!("the reward model {source}"),
        };
        held.keep(&what, pass.breakdown.weights / shards, |bytes| &mut bytes.weights);
        // A copy's pass takes less than the trained model's backward, which comes later.
        match frozen.role {
            Role::Reward => held.scoring_bytes = held.scoring_bytes.max(pass.bytes_per_sample),
            _ if own.is_some() => held.in_steps.per_sample.activations += pass.bytes_per_sample,
            _ => {}
        }
        Ok(())
    }

    /// Further copies of the logits, the embeddings or the linear layers.
    fn hold_copies(&self, named: &Named, held: &mut Held) -> Result<(), ResolveError> {
        let (method, run) = (&self.reading.method, self.run_in(Mode::Train));
        let logits = model::logits_per_sequence(&named.model, &run);
        held.in_steps.per_sample.logits = logits.saturating_mul(FLOAT_BYTES * method.logit_copies);
        held.describe("further copies of the logits", held.in_steps.per_sample.logits, " a sequence");

        let at_precision = |precision| self.figures(named, &self.estimator(&run).with_precision(precision));
        if let Some(precision) = run.precision.filter(|_| method.has_fp32_embeddings) {
            let bytes = model::embedding_parameters(&named.model) * WIDENED_BYTES;
            held.keep("the embeddings and the head in fp32", bytes, |bytes| &mut bytes.weights);
            // What passes from block to block is then in fp32, as under autocast.
            let (wide, narrow) = (at_precision(Precision::AmpBf16)?, at_precision(precision)?);
            held.in_steps.per_sample.activations += wide.bytes_per_sample.saturating_sub(narrow.bytes_per_sample);
        }
        if method.rounds_layers {
            // Under checkpointing, the copies of the head and of one block exist at a time.
            let is_by_block = run.checkpointing == Some(true) && run.checkpoint_every.is_none();
            let (all, model) = (named.model.parameters(), &named.model);
            let rounded =
                if is_by_block { all / model::blocks(model) + model::embedding_parameters(model) } else { all };
            let (step, weights) = (self.resting_figures(named)?, rounded.min(all) * ROUNDING_BYTES);
            held.in_steps.fixed.weights += weights;
            held.in_steps.per_sample.activations += step.breakdown.activations / step.batch;
            held.describe("rounded copies of the weights, beside a second one of the activations", weights, "");
        }
        Ok(())
    }

    fn hold_engine(&self, named: &Named, held: &mut Held) -> Result<(), ResolveError> {
        let (method, run) = (&self.reading.method, &self.reading.run);
        let width = if run.precision == Some(Precision::Fp32) { FLOAT_BYTES } else { HALF_BYTES };
        held.keep("DeepSpeed's buckets", method.bucket_values.saturating_mul(width), |bytes| &mut bytes.gradients);
        let gathered = method.gathered_parameters.min(named.model.parameters()) * width;
        held.keep("the weights that DeepSpeed keeps gathered", gathered, |bytes| &mut bytes.weights);

        let may_accumulate = run.accumulation > Some(1) || self.reading.total_batch.is_some();
        let shards_gradients = matches!(run.sharding, Some(Sharding::Zero2 | Sharding::Zero3));
        if method.accumulates_unsharded && shards_gradients && may_accumulate {
            let whole = self.resting_figures(named)?.gradient_bytes;
            held.accumulated_bytes = whole - whole / run.gpus();
            held.describe("whole gradients, which FSDP does not reduce", held.accumulated_bytes, " while accumulating");
        }
        Ok(())
    }

    fn hold_vllm(&self, named: &Named, generation: &Generation, held: &mut Held) -> Result<(), ResolveError> {
        if generation.vllm_share == 0.0 {
            return Ok(());
        }
        let bytes = (self.target.whole_bytes(self.resolver)? as f64 * generation.vllm_share) as u64;
        let is_quantised = matches!(self.reading.run.precision, Some(Precision::Int4 | Precision::Int8));
        let weights = named.model.parameters() * HALF_BYTES / generation.vllm_gpus;
        if weights >= bytes && !is_quantised {
            return Err(ResolveError::Settings(format!(
                "`vllm_gpu_memory_utilization` leaves vLLM {}, and its copy of the weights takes {}; raise that, or set \
                 `vllm_mode: server`",
                ByteSize(bytes),
                ByteSize(weights)
            )));
        }
        let what = format!("vLLM's {:.0}% of the card", generation.vllm_share * 100.0);
        held.keep(&what, bytes, |bytes| &mut bytes.kv_cache);
        Ok(())
    }
}
