//! Decides which batches to record.
//!
//! In most models each tensor is fixed or grows with the batch, and two recordings then answer for every batch between them.
//! In the rest, such as one that compares all pairs or loops over its images, a recording answers only for its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::recording::lines;
use super::{Recorder, Recording};
use crate::Estimator;
use crate::footprint::Footprint;
use crate::room::Room;

/// Lines that hold this far are trusted beyond it, where the inputs alone would fill the host's memory.
const FAR_ENOUGH: u64 = 1024;
const MOST_TRIES: usize = 10;
/// A search ends within one part in so many of the limit.
const PRECISION: u64 = 32;

pub(super) struct Batches<'a, 'b, Error> {
    settings: &'a Estimator,
    record: Recorder<'b, Error>,
    /// The model takes no batch below this.
    smallest: u64,
    accumulates: bool,
    recorded: BTreeMap<u64, Rc<Recording>>,
    /// A footprint that is exact for all these batches.
    straight: Option<(RangeInclusive<u64>, Footprint)>,
}

impl<'a, 'b, Error> Batches<'a, 'b, Error> {
    pub(super) fn new(settings: &'a Estimator, smallest: u64, record: Recorder<'b, Error>) -> Self {
        let accumulates = settings.run.accumulation > Some(1);
        Self { settings, record, smallest, accumulates, recorded: BTreeMap::new(), straight: None }
    }

    pub(super) fn start_accumulating(&mut self) {
        (self.accumulates, self.recorded, self.straight) = (true, BTreeMap::new(), None);
    }

    pub(super) fn recording(&mut self, batch: u64) -> Result<Rc<Recording>, Error> {
        if !self.recorded.contains_key(&batch) {
            let recording = (self.record)(batch, self.accumulates)?.adjusted_to(self.settings);
            self.recorded.insert(batch, Rc::new(recording));
        }
        Ok(Rc::clone(&self.recorded[&batch]))
    }

    /// One that is exact at `batch`, and a guess at the others.
    pub(super) fn footprint(&mut self, batch: u64) -> Result<Footprint, Error> {
        if let Some(footprint) = self.straight_at(batch) {
            return Ok(footprint.clone());
        }
        let own = self.recording(batch)?;
        // At a batch of 1 some copies are not needed, so that is the worst to compare with.
        let others = self.recorded.keys().copied().filter(|&other| other != batch);
        let other = match others.min_by_key(|&other| (other == 1, other)) {
            Some(other) => other,
            // The search for the largest batch will record another.
            None if self.settings.room().is_some() => return Ok(own.footprint(&own.usual_lines(batch), self.settings)),
            None => batch + 1,
        };
        let (sizes, is_straight) = lines((&own, batch), (&*self.recording(other)?, other));
        let footprint = own.footprint(&sizes, self.settings);
        if is_straight {
            let largest = batch.max(other);
            let end = if largest >= FAR_ENOUGH { u64::MAX } else { largest };
            self.straight = Some((batch.min(other)..=end, footprint.clone()));
        }
        Ok(footprint)
    }

    fn straight_at(&self, batch: u64) -> Option<&Footprint> {
        self.straight.as_ref().filter(|(batches, _)| batches.contains(&batch)).map(|(_, footprint)| footprint)
    }

    /// The largest batch that fits, searched from `start` and no further than `most`. It is exact where sizes are lines.
    pub(super) fn max_batch(&mut self, room: Room, start: u64, most: u64) -> Result<u64, Error> {
        let (mut fits, mut fails, mut batch) = (0, most.saturating_add(1), start.min(most));
        for _ in 0..MOST_TRIES {
            batch = batch.max(self.smallest);
            if batch >= fails {
                break;
            }
            let footprint = self.footprint(batch)?;
            *(if room.holds(&footprint, batch) { &mut fits } else { &mut fails }) = batch;
            let guess = room.max_batch(&footprint).clamp(fits, fails - 1);
            if self.straight_at(guess).is_some_and(|exact| room.holds(exact, guess))
                && self.straight_at(batch).is_some()
            {
                return Ok(guess);
            }
            let is_near = |larger: u64| larger <= fits + fits / PRECISION;
            if is_near(fails - 1) || (batch == fits && is_near(guess)) {
                break;
            }
            batch = match (fits, fails) {
                _ if batch < FAR_ENOUGH && guess > FAR_ENOUGH => FAR_ENOUGH,
                // A line through a batch that is far too large guesses far too low, if sizes grow with its square.
                (1.., _) if batch == fails && guess < fails / 2 => {
                    ((guess as f64 * fails as f64).sqrt() as u64).max(fits + 1)
                }
                _ => guess.max(fits + 1),
            };
        }
        Ok(fits)
    }
}
