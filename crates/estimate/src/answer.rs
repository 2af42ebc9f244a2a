//! From a footprint and a device to the answer.

use batchfit_backend::{Accumulation, Mode};
use batchfit_model::Model;
use batchfit_model::architecture::Body;

use crate::footprint::Footprint;
use crate::graph::cached_tokens;
use crate::room::{Overhead, Room};
use crate::setup::{Setup, is_trained_roughly};
use crate::torch::{Holding, Moment};
use crate::{
    Breakdown, Estimate, EstimateError, Estimator, Verdict, changes, kv_cache, lengths, lora_targets, serve, timing,
    training, warnings,
};

const PYTORCH: &str = "PyTorch 2.15 with transformers 5.27";
const VLLM: &str = "vLLM 0.19";

impl Estimator {
    /// Estimates `model`. A run that does not fit is an answer, not an error.
    pub fn run(&self, model: &Model) -> Result<Estimate, EstimateError> {
        let mut setup = Setup::new(self, model)?;
        let (footprint, accumulation, batch) = self.settle(&mut setup, Footprint::of);
        let mut estimate = self.itemise(&setup, &footprint, batch);
        estimate.warnings = warnings::about(&setup, &lora_targets::check(&setup, &footprint.inventory)?);
        self.add_accumulation(&mut estimate, accumulation);
        if setup.mode != Mode::Serve {
            self.add_time(&mut estimate, &footprint.kernels, timing::summed_between_gpus(&setup));
        }
        if let Some(room) = self.room() {
            fit(&mut estimate, &setup, &footprint, room);
        }
        Ok(estimate)
    }

    /// Chooses the batch and the accumulation. The footprint depends on whether there is any.
    pub(crate) fn settle(
        &self,
        setup: &mut Setup<'_>,
        mut footprint_of: impl FnMut(&Setup<'_>) -> Footprint,
    ) -> (Footprint, Option<Accumulation>, u64) {
        let mut footprint = footprint_of(setup);
        let most = |footprint: &Footprint| {
            self.batch.into_iter().chain(self.room().map(|room| room.max_batch(footprint))).min()
        };
        let whole_batch = self.effective_batch.map(|batch| batch / setup.gpus);
        if whole_batch.is_some_and(|whole| most(&footprint).is_some_and(|most| whole > most)) {
            setup.accumulating = true;
            footprint = footprint_of(setup);
        }
        let accumulation = self.accumulate(|| most(&footprint), setup.gpus);
        // With an effective batch, a given batch is only the most that the micro-batch may be.
        let batch = accumulation.map(|accumulation| accumulation.micro_batch).or(self.batch).unwrap_or(1);
        (footprint, accumulation, batch)
    }

    pub(crate) fn add_accumulation(&self, estimate: &mut Estimate, accumulation: Option<Accumulation>) {
        estimate.accumulation = accumulation;
        estimate.run.accumulation = accumulation.map(|way| way.steps).or(estimate.run.accumulation);
        estimate.learning_rate =
            self.base_lr.zip(accumulation).map(|((rate, base), way)| rate * way.effective_batch as f64 / base as f64);
    }

    pub(crate) fn accumulate(&self, most: impl FnOnce() -> Option<u64>, gpus: u64) -> Option<Accumulation> {
        // A learning rate is always for an effective batch that is shown.
        let without_accumulating = (self.base_lr.is_some() && self.effective_batch.is_none()).then_some(1);
        if let Some(steps) = self.run.accumulation.or(without_accumulating) {
            return Some(Accumulation::new(self.batch.or_else(most).unwrap_or(1), steps, gpus))
                .filter(|way| way.micro_batch > 0);
        }
        let ways = Accumulation::ways_to(self.effective_batch?, gpus);
        let most = most();
        ways.into_iter().find(|way| most.is_none_or(|most| way.micro_batch <= most))
    }

    /// The figures that follow from a footprint alone, wherever it came from.
    pub(crate) fn figures(&self, footprint: &Footprint, batch: u64) -> Estimate {
        let peak = footprint.peak(batch);
        let mut breakdown = breakdown(&peak, batch);
        if let Some(room) = self.room().filter(|_| self.run.mode() == Mode::Serve) {
            breakdown.kv_cache = breakdown.kv_cache.max((room.bytes - peak.total.fixed) as u64);
        }
        let peak_bytes = breakdown.of_tensors();
        let Overhead { fixed, waste } = self.overhead_terms();
        let by_share = |share: f64| (peak_bytes as f64 * (1.0 + share)) as u64;
        let reserved_bytes = match waste {
            Some(share) if self.on_cpu || self.run.mode() == Mode::Serve => by_share(share),
            _ => footprint.trace.reserved(batch),
        };
        let in_allocator = waste.map_or_else(|| footprint.required(batch), by_share);
        breakdown.overhead = fixed.saturating_add(in_allocator.saturating_sub(peak_bytes));
        Estimate {
            schema: 1,
            mode: self.run.mode(),
            batch,
            gpus: self.run.gpus(),
            peak_bytes,
            peak_phase: peak.phase,
            reserved_bytes: reserved_bytes.max(in_allocator),
            required_bytes: peak_bytes.saturating_add(breakdown.overhead),
            overhead_bytes: breakdown.overhead,
            breakdown,
            bytes_per_sample: footprint.peak(u64::MAX).total.per_sample as u64,
            ..Estimate::default()
        }
    }

    /// Fills in how the estimate's batch fares in `room`, where `max_batch` is the largest that fits.
    pub(crate) fn judge(&self, estimate: &mut Estimate, footprint: &Footprint, room: Room, max_batch: u64) {
        (estimate.max_batch, estimate.fits) = (Some(max_batch), Some(estimate.batch <= max_batch));
        let completes = || self.room_in(self.memory.unwrap_or(0) as f64).holds(footprint, estimate.batch);
        estimate.verdict = Some(match estimate.batch <= max_batch {
            true => Verdict::Fits,
            false if completes() => Verdict::Tight,
            false => Verdict::No,
        });
        let limiting = footprint.peak(max_batch.saturating_add(1)).total;
        (estimate.device, estimate.capacity_bytes) = (self.device.clone(), self.memory);
        estimate.headroom = Some((self.headroom() * 1e9).round() / 1e9);
        estimate.utilization = self.memory.map(|capacity| estimate.required_bytes as f64 / capacity as f64);
        estimate.batching_bytes = Some((room.bytes - room.waste(footprint, max_batch) - limiting.fixed) as u64);
        if max_batch > 0 {
            estimate.bytes_per_sample = limiting.per_sample as u64;
        }
        estimate.powers_of_two = (0..u64::BITS).map(|power| 1 << power).take_while(|&size| size <= max_batch).collect();
    }

    fn itemise(&self, setup: &Setup<'_>, footprint: &Footprint, batch: u64) -> Estimate {
        let model = setup.model;
        let roughly =
            is_trained_roughly(self, model).then_some("its training is followed only roughly, and with text alone");
        let training = self.run.mode() == Mode::Train;
        let (trainable, gradient_bytes) =
            if training { training::trained(setup, &footprint.inventory) } else { (0.0, 0.0) };
        let seq_len = setup.text_stack().map(|_| setup.seq_len);
        let sequence = kv_cache::bytes_per_sequence(setup, |attention| cached_tokens(attention, setup.total_tokens()));
        Estimate {
            model: model.name().to_owned(),
            family: model.family().to_owned(),
            approximation: model.approximation().or(roughly).map(str::to_owned),
            framework: if self.run.mode() == Mode::Serve { VLLM } else { PYTORCH }.to_owned(),
            run: setup.run(),
            precision: setup.precision,
            seq_len,
            parameters: model.parameters(),
            trainable_parameters: trainable as u64,
            gradient_bytes: gradient_bytes as u64,
            kv_cache_bytes: if training { 0 } else { (sequence * batch as f64) as u64 },
            couples_batch: matches!(model.architecture().body, Body::ResNet(_)),
            tokens_per_batch: seq_len.map(|length| length * batch),
            ..self.figures(footprint, batch)
        }
    }
}

pub(crate) fn breakdown(moment: &Moment, batch: u64) -> Breakdown {
    let part = |holding| moment.part(holding).at(batch).round() as u64;
    Breakdown {
        weights: part(Holding::Weights),
        gradients: part(Holding::Gradients),
        optimizer: part(Holding::Optimizer),
        activations: part(Holding::Activations),
        logits: part(Holding::Logits),
        kv_cache: part(Holding::KvCache),
        overhead: 0,
    }
}

/// Fills in what depends on the device.
fn fit(estimate: &mut Estimate, setup: &Setup<'_>, footprint: &Footprint, room: Room) {
    let max_batch = room.max_batch_beside(estimate.batch, footprint);
    setup.settings.judge(estimate, footprint, room, max_batch);
    let pool_bytes = estimate.batching_bytes.filter(|_| setup.mode == Mode::Serve);
    estimate.kv_tokens = pool_bytes.map(|bytes| serve::pool_tokens(setup, bytes as f64));
    if setup.settings.is_brief {
        return;
    }
    if estimate.seq_len.is_some() && setup.settings.beside.is_empty() {
        let (curve, longest) = lengths::explore(setup, footprint, estimate.batch, max_batch, room);
        (estimate.curve, estimate.max_seq_len) = (curve, Some(longest));
    }
    if estimate.batch > max_batch {
        estimate.changes = changes::that_fit(setup, footprint, estimate);
    }
}
