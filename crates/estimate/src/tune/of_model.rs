//! Tunes a model with the settings of an estimator.

use batchfit_backend::Accumulation;
use batchfit_model::Model;
use batchfit_model::architecture::{Body, Output, Stack};
use batchfit_run::{Mode, Run, Sharding, Tweak};

use super::variants::applied;
use super::{Fitted, Freedom, Keep, Place, Subject, Tuning, tune};
use crate::{Estimate, EstimateError, Estimator};

impl Estimator {
    /// The options for `model`, by estimates alone.
    #[doc(hidden)]
    pub fn tune(&self, model: &Model, freedom: &Freedom) -> Result<Tuning, EstimateError> {
        self.tune_with(Some(model), freedom, &mut |settings| settings.run(model), |_| false)
    }

    /// The same, with whatever `estimate` gives. `model` is its description, if there is one.
    #[doc(hidden)]
    pub fn tune_with<Error: From<EstimateError>>(
        &self,
        model: Option<&Model>,
        freedom: &Freedom,
        estimate: &mut dyn FnMut(&Self) -> Result<Estimate, Error>,
        is_interruption: fn(&Error) -> bool,
    ) -> Result<Tuning, Error> {
        if self.memory.is_none() {
            let problem = "there is no device to tune for; give --gpu NAME, --memory SIZE or --device cpu";
            return Err(EstimateError::new("gpu", problem).into());
        }
        if self.run.mode() == Mode::Serve {
            return Err(EstimateError::new("mode", "a server's steps are not timed; tune the mode generate").into());
        }
        let settings = Self { is_brief: true, base_lr: None, ..self.clone() };
        let accumulation = self.run.accumulation.filter(|_| self.effective_batch.is_none());
        let given = estimate(&Self { run: Run { accumulation, ..self.run.clone() }, ..settings.clone() })?;
        let wanted = self.wanted(given.couples_batch || freedom.keep.contains(&Keep::Batch))?;
        let mut subject = OfModel { settings, wanted, model, estimate, is_interruption };
        let mut tuning = tune(&mut subject, freedom)?;
        if given.couples_batch && matches!(wanted, Wanted::Exactly(_)) {
            tuning.warnings.push("batch norm makes the result depend on the micro-batch, so that is kept".into());
        }
        if matches!(wanted, Wanted::Largest) && given.mode == Mode::Train && !tuning.options.is_empty() {
            tuning.warnings.push("no effective batch is given, so each option has its largest batch".into());
        }
        Ok(tuning)
    }

    fn wanted(&self, keeps_batch: bool) -> Result<Wanted, EstimateError> {
        let (gpus, steps) = (self.run.gpus(), self.run.accumulation.unwrap_or(1));
        let effective =
            self.effective_batch.or(self.batch.map(|batch| batch.saturating_mul(steps).saturating_mul(gpus)));
        let Some(effective) = effective else { return Ok(Wanted::Largest) };
        if effective > Accumulation::LARGEST {
            return Err(EstimateError::new("batch", "the batch, the accumulation and the gpus make too large a step"));
        }
        if self.run.mode() == Mode::Train && !keeps_batch {
            return Ok(Wanted::Effective(effective));
        }
        let way = Accumulation::reaching(effective, self.batch.unwrap_or(effective / gpus), gpus);
        way.map(Wanted::Exactly).ok_or_else(|| {
            EstimateError::new("batch", "the batch has to be kept, and does not divide the effective batch; change one")
        })
    }
}

/// Whether `model` has what `tweak` changes, and computes the same with it.
pub fn suits(tweak: Tweak, model: &Model) -> bool {
    let architecture = model.architecture();
    let stacks = match &architecture.body {
        Body::Single(stack) => vec![stack],
        Body::EncoderDecoder { encoder, decoder } => vec![encoder, decoder],
        Body::ResNet(_) => Vec::new(),
    };
    match tweak {
        // Fused kernels leave out a soft cap, and have no sinks.
        Tweak::Attention(_) => {
            !stacks.is_empty() && stacks.into_iter().flat_map(Stack::attentions).all(|it| !it.softcap && !it.sinks)
        }
        Tweak::CheckpointEvery(_) | Tweak::Lora => !stacks.is_empty(),
        Tweak::FusedLoss(_) => stacks.len() == 1 && matches!(architecture.output, Output::LanguageModel { .. }),
        Tweak::PrefillChunk(_) => stacks.len() == 1,
        _ => true,
    }
}

#[derive(Clone, Copy)]
enum Wanted {
    /// So many samples in a step, in any micro-batches.
    Effective(u64),
    Exactly(Accumulation),
    Largest,
}

struct OfModel<'a, Error> {
    settings: Estimator,
    wanted: Wanted,
    model: Option<&'a Model>,
    estimate: &'a mut dyn FnMut(&Estimator) -> Result<Estimate, Error>,
    is_interruption: fn(&Error) -> bool,
}

impl<Error: From<EstimateError>> OfModel<'_, Error> {
    /// Each option is estimated just as its flags say, so that `estimate` agrees that it fits.
    fn at(&mut self, settings: &Estimator, batch: u64, steps: u64) -> Result<Fitted, Error> {
        let run = Run { accumulation: (steps > 1).then_some(steps), ..settings.run.clone() };
        let settings = Estimator { run, batch: Some(batch), effective_batch: None, ..settings.clone() };
        let estimate = (self.estimate)(&settings)?;
        Ok(Fitted { batch: (estimate.fits == Some(true)).then_some(batch), estimate, settings })
    }

    fn largest(&mut self, settings: &Estimator) -> Result<Fitted, Error> {
        let gpus = settings.run.gpus();
        let uneven = || EstimateError::new("effective-batch", "effective-batch must be a multiple of gpus");
        match self.wanted {
            Wanted::Exactly(way) if settings.run.mode() != Mode::Train => self.at(settings, way.micro_batch, 1),
            Wanted::Exactly(way) => {
                let way = Accumulation::reaching(way.effective_batch, way.micro_batch, gpus).ok_or_else(uneven)?;
                self.at(settings, way.micro_batch, way.steps)
            }
            Wanted::Largest => {
                let steps = settings.run.accumulation.unwrap_or(1);
                let smallest = self.at(settings, 1, steps)?;
                smallest
                    .estimate
                    .max_batch
                    .filter(|&most| most > 1)
                    .map_or(Ok(smallest), |most| self.at(settings, most, steps))
            }
            Wanted::Effective(batch) => {
                let (ways, mut last) = (Accumulation::ways_to(batch, gpus), None::<Fitted>);
                for way in ways {
                    let most = last.as_ref().and_then(|last| last.estimate.max_batch).unwrap_or(u64::MAX);
                    if way.micro_batch <= most.max(1) && last.as_ref().is_none_or(|last| last.batch.is_none()) {
                        last = Some(self.at(settings, way.micro_batch, way.steps)?);
                    }
                }
                Ok(last.ok_or_else(uneven)?)
            }
        }
    }
}

impl<Error: From<EstimateError>> Subject for OfModel<'_, Error> {
    type Error = Error;

    fn can_make(&mut self, tweak: Tweak) -> bool {
        // Of a model that is only traced, the trace tells, but not whether its attention is a setting at all.
        self.model.map_or(!matches!(tweak, Tweak::Attention(_)), |model| suits(tweak, model))
    }

    fn sized(&mut self, tweaks: &[Tweak], place: Place) -> Result<Fitted, Self::Error> {
        let settings = Estimator { run: applied(tweaks, self.settings.run.clone()), ..self.settings.clone() };
        let settings = match place {
            Place::Given => settings,
            Place::Card(card) => Estimator { on_cpu: false, ..settings }.with_gpu(card),
            Place::Gpus(gpus) if settings.run.mode() == Mode::Train => {
                settings.with_gpus(gpus).with_sharding(Sharding::Zero3)
            }
            Place::Gpus(gpus) => settings.with_gpus(gpus),
        };
        self.largest(&settings)
    }

    fn effective_batch(&self) -> Option<u64> {
        match self.wanted {
            Wanted::Effective(batch) => Some(batch),
            Wanted::Exactly(way) if self.settings.run.mode() == Mode::Train => Some(way.effective_batch),
            _ => None,
        }
    }

    fn is_interruption(&self, error: &Error) -> bool {
        (self.is_interruption)(error)
    }
}
