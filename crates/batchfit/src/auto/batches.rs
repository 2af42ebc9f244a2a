//! The training batch and the evaluation batch, and how each bounds the other.

use batchfit_backend::{Accumulation, Mode};
use batchfit_config::Samples;

use super::allowed::Allowed;
use super::beside::Held;
use super::sizing::{Observer, Sizing, WantedBatch};
use super::{Resolution, ResolveError};

impl Sizing<'_> {
    pub(super) fn training(&mut self, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        let (allowed, held) = (self.training_sizes()?, self.held()?);
        self.counted = held.described.iter().cloned().chain(allowed.rules.iter().map(ToString::to_string)).collect();
        let run = self.run_in(self.reading.run.mode());
        let mut wanted = WantedBatch { run, allowed, held, unheld_bytes: 0 };
        if let Some(unanswered) = self.keep_to_what_runs_between_steps(&mut wanted)? {
            return Ok(unanswered);
        }
        let mut resolution = self.answer(&wanted, observe)?;
        let asked = resolution.batch_size.zip(self.resolver.effective_batch);
        resolution.accumulation =
            asked.and_then(|(size, batch)| Accumulation::reaching(batch, size, wanted.allowed.gpus));
        Ok(resolution)
    }

    fn training_sizes(&self) -> Result<Allowed, ResolveError> {
        let (reading, asked) = (&self.reading, self.resolver.effective_batch);
        let gpus = reading.data_parallel.or(self.resolver.run.gpus);
        if asked.is_some() && gpus.is_none() && reading.run.gpus() > 1 {
            let problem = "the config is for several GPUs, and an effective batch depends on how many; give --gpus";
            return Err(ResolveError::Settings(problem.into()));
        }
        let allowed = Allowed {
            effective_batch: asked.or(reading.total_batch),
            accumulation: reading.run.accumulation.unwrap_or(1).max(1),
            gpus: gpus.unwrap_or(1),
            rules: reading.rules.clone(),
            ..self.resolver.allowed()
        };
        if allowed.smallest().is_none() && (!allowed.rules.is_empty() || allowed.gpus != self.resolver.run.gpus()) {
            let rules: String = allowed.rules.iter().map(|rule| format!("; the tool needs that {rule}")).collect();
            return Err(ResolveError::Settings(format!(
                "no size on {} GPU(s) is allowed{rules}. Check --effective-batch, --min, --max and --multiple-of",
                allowed.gpus
            )));
        }
        Ok(allowed)
    }

    /// Lowers the largest size to what generation and evaluation can take. Returns the estimate of one that takes none.
    fn keep_to_what_runs_between_steps(
        &mut self,
        training: &mut WantedBatch,
    ) -> Result<Option<Resolution>, ResolveError> {
        let Some(named) = self.model.clone() else { return Ok(None) };
        let Allowed { accumulation, effective_batch, gpus, .. } = training.allowed;
        let least = training.allowed.smallest().unwrap_or(1);
        let mut limits = Vec::new();
        let generation = self.reading.method.generation.as_ref();
        if let Some(generation) = generation.filter(|it| !it.by_vllm || training.held.scoring_bytes > 0) {
            let samples = match (generation.samples, effective_batch) {
                (Samples::OfAStep, Some(batch)) => Samples::InAll(batch),
                (samples, _) => samples,
            };
            let wanted = self.generation_batch(&named, generation, &training.held)?;
            let (most, each) = (self.limit(&named, &wanted, 1)?, samples.on_one_gpu(1, accumulation, gpus));
            let limit = match samples {
                Samples::InAll(_) if each <= most => None,
                Samples::InAll(_) => Some(0),
                _ => Some(most / each),
            };
            self.counted.push(format!("generation, which takes {most} sequences at once"));
            let needed = samples.on_one_gpu(least, accumulation, gpus);
            limits.extend(limit.map(|limit| (limit, wanted, needed, "generation")));
        }
        if self.reading.evaluation.takes_training_batch && !self.evaluation_takes_less() {
            let wanted = self.evaluation_batch(&named, Some(&training.held), self.resolver.allowed())?;
            let limit = self.limit(&named, &wanted, 1)?;
            self.counted.push(format!("evaluation at the training batch, which takes {limit} at most"));
            limits.push((limit, wanted, least, "evaluation"));
        }
        for (limit, mut wanted, needed, what) in limits {
            if limit < least {
                wanted.allowed = Allowed { min: needed, max: Some(needed), multiple_of: 1, ..wanted.allowed };
                let reason = format!("{what} does not fit beside training");
                return Ok(Some(Resolution { batch_size: None, reason, ..self.estimate(&wanted)? }));
            }
            training.allowed = training.allowed.clone().up_to(limit);
        }
        Ok(None)
    }

    /// Evaluation runs between training steps, beside the optimizer's state, and computes a loss.
    pub(super) fn evaluation(
        &mut self,
        training: Option<u64>,
        observe: Observer<'_>,
    ) -> Result<Resolution, ResolveError> {
        let gpus = self.reading.data_parallel.unwrap_or(self.resolver.run.gpus());
        let allowed = Allowed { gpus, rules: self.reading.evaluation.rules.clone(), ..self.resolver.allowed() };
        // A training batch that the file gave has not been held to the sizes that are allowed.
        let as_in_training =
            training.filter(|_| self.evaluation_takes_less()).and_then(|size| allowed.largest_up_to(size));
        let like_training =
            |reason: &str| Resolution { batch_size: as_in_training, reason: reason.into(), ..Resolution::default() };
        let wanted = match self.model.clone() {
            None if as_in_training.is_some() => {
                return Ok(like_training("what evaluation holds is not known, so it takes the training batch"));
            }
            None => WantedBatch { run: self.run_in(Mode::Infer), allowed, held: Held::default(), unheld_bytes: 0 },
            Some(named) => {
                let held = training.map(|_| self.held()).transpose()?;
                let mut wanted = self.evaluation_batch(&named, held.as_ref(), allowed)?;
                if let Some((generation, held)) = self.reading.method.generation.as_ref().zip(held.as_ref()) {
                    let generated = self.generation_batch(&named, generation, held)?;
                    wanted.allowed = wanted.allowed.up_to(self.limit(&named, &generated, 1)?.max(1));
                }
                wanted
            }
        };
        let resolution = self.answer(&wanted, observe)?;
        let is_no_larger =
            as_in_training.is_some() && resolution.batch_size <= as_in_training && !resolution.was_interrupted();
        Ok(if is_no_larger {
            like_training("no more than the training batch fits beside training")
        } else {
            resolution
        })
    }
}
