//! From recordings to an estimate.

use batchfit_backend::Accumulation;
use batchfit_run::Mode;

use super::batches::Batches;
use super::{Recorder, TracePlan, modules};
use crate::changes::change;
use crate::size::Size;
use crate::{Card, CardFit, Change, Estimate, Estimator, Method};

impl Estimator {
    /// [`run`](Self::run), for a model that `record` traces as `plan` says. It takes no batch below `smallest`. The caller
    /// fills in the model's name and the lengths.
    #[doc(hidden)]
    pub fn run_traced<Error>(
        &self,
        plan: &TracePlan,
        smallest: u64,
        record: Recorder<'_, Error>,
    ) -> Result<Estimate, Error> {
        let mut batches = Batches::new(self, smallest, record);
        let (accumulation, batch, max_batch) = self.settle_traced(&mut batches, smallest)?;
        let (footprint, recording) = (batches.footprint(batch)?, batches.recording(batch)?);
        let trains = self.run.mode() == Mode::Train;
        let mut estimate = Estimate {
            method: Method::Trace,
            run: plan.asked.clone().as_used(),
            precision: plan.asked.precision.unwrap_or(recording.precision),
            parameters: recording.parameters,
            trainable_parameters: if trains { recording.trainable_parameters } else { 0 },
            gradient_bytes: if trains { recording.gradient_bytes } else { 0 },
            kv_cache_bytes: recording.cache_bytes,
            modules: modules::at_peak(&recording, recording.bucket_bytes(self)),
            warnings: recording.bounds.clone(),
            ..self.figures(&footprint, batch)
        };
        if plan.further_tokens > 0 {
            let tokens = plan.further_tokens;
            estimate
                .warnings
                .push(format!("{tokens} of the new tokens are counted as part of the prompt, which takes more"));
        }
        self.add_accumulation(&mut estimate, accumulation);
        estimate.couples_batch = recording.couples_batch;
        if plan.further_tokens == 0 {
            self.add_time(&mut estimate, &recording.kernels(), Size::default());
        }
        if let Some((room, max_batch)) = self.room().zip(max_batch) {
            // The waste jumps about, so the batch may fit above the largest that was found, or not below it.
            let max_batch = match room.holds(&footprint, batch) {
                true => max_batch.max(batch),
                false if max_batch < batch => max_batch,
                false => batches.max_batch(room, batch - 1, batch - 1)?,
            };
            self.judge(&mut estimate, &footprint, room, max_batch);
            if batch > max_batch && !self.is_brief {
                estimate.changes = self.changes_of_batch_or_card(&mut batches, batch, max_batch)?;
            }
        }
        Ok(estimate)
    }

    /// [`compare_cards`](Self::compare_cards), for the cards that have the kernels which were traced.
    #[doc(hidden)]
    pub fn compare_traced_cards<Error>(
        &self,
        estimate: &Estimate,
        smallest: u64,
        record: Recorder<'_, Error>,
    ) -> Result<Vec<CardFit>, Error> {
        let settings = self.clone().with_accumulation(estimate.accumulation.map_or(1, |way| way.steps));
        let mut batches = Batches::new(&settings, smallest, record);
        let mut cards = Vec::new();
        // The largest go first, since their recordings mostly answer for the rest.
        for &card in self.cards_with_traced_kernels().rev() {
            let room = self.clone().with_gpu(card).room();
            let max_batch = room.map_or(Ok(0), |room| batches.max_batch(room, estimate.batch, u64::MAX - 1))?;
            cards.insert(0, CardFit { card, fits: estimate.batch <= max_batch, max_batch, gpus_needed: None });
        }
        Ok(cards)
    }

    fn cards_with_traced_kernels(&self) -> impl DoubleEndedIterator<Item = &'static Card> {
        Card::all().iter().filter(|card| card.kernels == self.device_kernels())
    }

    /// The accumulation, the batch, and on a device the largest batch.
    fn settle_traced<Error>(
        &self,
        batches: &mut Batches<'_, '_, Error>,
        smallest: u64,
    ) -> Result<(Option<Accumulation>, u64, Option<u64>), Error> {
        let largest = |batches: &mut Batches<'_, '_, Error>| {
            self.room().map(|room| batches.max_batch(room, self.batch.unwrap_or(smallest), u64::MAX - 1)).transpose()
        };
        let most = |max_batch: Option<u64>| self.batch.into_iter().chain(max_batch).min();
        let mut max_batch = largest(batches)?;
        let whole_batch = self.effective_batch.map(|batch| batch / self.run.gpus());
        if whole_batch.zip(most(max_batch)).is_some_and(|(whole, most)| whole > most) {
            batches.start_accumulating();
            max_batch = largest(batches)?;
        }
        let accumulation = self.accumulate(|| most(max_batch), self.run.gpus());
        Ok((accumulation, accumulation.map(|way| way.micro_batch).or(self.batch).unwrap_or(smallest), max_batch))
    }

    /// Any other change would need a trace of its own.
    fn changes_of_batch_or_card<Error>(
        &self,
        batches: &mut Batches<'_, '_, Error>,
        batch: u64,
        max_batch: u64,
    ) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::from_iter(
            (max_batch > 0).then(|| change("a smaller batch", &format!("--batch {max_batch}"), max_batch)),
        );
        let footprint = batches.footprint(batch)?;
        let mut rooms =
            self.cards_with_traced_kernels().filter_map(|card| Some((card, self.clone().with_gpu(*card).room()?)));
        if let Some((card, room)) = rooms.find(|(card, room)| !card.is_unified && room.holds(&footprint, batch)) {
            let most = batches.max_batch(room, batch, u64::MAX - 1)?;
            changes.push(change(&format!("a larger card: {}", card.name), &format!("--gpu {}", card.id()), most));
        }
        Ok(changes)
    }
}
