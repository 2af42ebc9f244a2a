//! Ranks the settings with which a run fits by their speed.

mod flags;
mod freedom;
mod of_model;
mod remedies;
mod result;
mod variants;

use batchfit_run::Tweak;

pub use self::freedom::{Allow, Freedom, Keep};
pub use self::of_model::suits;
pub use self::result::{Remedy, TunedOption, Tuning, sort_by_speed};
use self::variants::{Breadth, Variant, Variants};
use crate::{Card, Estimate, Estimator, Method};

/// A run that can be estimated with changes: a model with flags, or a training config.
pub trait Subject {
    /// Why it cannot.
    type Error;

    /// Whether it can have this change at all, and means the same by it.
    fn can_make(&mut self, tweak: Tweak) -> bool;

    /// The run with these changes, at its largest batch that fits.
    fn sized(&mut self, tweaks: &[Tweak], place: Place) -> Result<Fitted, Self::Error>;

    /// The samples of an optimizer step, if they are to be kept.
    fn effective_batch(&self) -> Option<u64>;

    /// Whether this error ends the tuning. Any other only rules out the changes that caused it.
    fn is_interruption(&self, error: &Self::Error) -> bool;
}

/// Where a run is estimated.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// On the device that was given.
    Given,
    /// On another card.
    Card(Card),
    /// On so many of the given device. Training is then fully sharded.
    Gpus(u64),
}

/// An estimate at the largest batch that fits, or else at the smallest.
pub struct Fitted {
    /// Its figures.
    pub estimate: Estimate,
    /// What gives that run.
    pub settings: Estimator,
    /// The micro-batch in samples, if any fits.
    pub batch: Option<u64>,
}

/// The subject has to be for a device.
pub fn tune<S: Subject>(subject: &mut S, freedom: &Freedom) -> Result<Tuning, S::Error> {
    let given = subject.sized(&[], Place::Given)?;
    let Estimate { model, run, device, capacity_bytes, timing, warnings, method, .. } = given.estimate.clone();
    let variants = Variants::new(&run, &freedom.keep, |tweak| subject.can_make(tweak));
    let mut ranking = Ranking { subject, variants, is_slow: method == Method::Trace };

    let mut options = Vec::from_iter(TunedOption::of(given, &[]));
    for (_, concession) in ranking.variants.concessions(&freedom.allow) {
        let breadth = if concession.is_empty() && !ranking.is_slow { Breadth::All } else { ranking.usual_breadth() };
        let mut variants = ranking.variants.beside(&concession, breadth);
        variants.retain(|variant| !variant.is_empty());
        options.extend(ranking.options(&variants, Place::Given)?);
    }
    sort_by_speed(&mut options);
    // A tool may make two changes mean the same.
    options.dedup_by(|later, earlier| later.run == earlier.run);

    let effective_batch = ranking.subject.effective_batch();
    let remedies = if options.is_empty() { ranking.remedies(&freedom.allow, &run)? } else { Vec::new() };
    let capacity_bytes = capacity_bytes.unwrap_or(0);
    Ok(Tuning { schema: 1, model, run, device, capacity_bytes, effective_batch, timing, options, remedies, warnings })
}

struct Ranking<'a, S> {
    subject: &'a mut S,
    variants: Variants,
    /// Whether each estimate takes seconds, as a trace does.
    is_slow: bool,
}

impl<S: Subject> Ranking<'_, S> {
    fn usual_breadth(&self) -> Breadth {
        if self.is_slow { Breadth::Ends } else { Breadth::Trades }
    }

    /// `None` if the run cannot have these changes together.
    fn sized(&mut self, variant: &[Tweak], place: Place) -> Result<Option<Fitted>, S::Error> {
        match self.subject.sized(variant, place) {
            Err(error) if self.subject.is_interruption(&error) => Err(error),
            sized => Ok(sized.ok()),
        }
    }

    /// Those of the `variants` that fit, the fastest first.
    fn options(&mut self, variants: &[Variant], place: Place) -> Result<Vec<TunedOption>, S::Error> {
        let mut options = Vec::new();
        for variant in variants {
            options.extend(self.sized(variant, place)?.and_then(|sized| TunedOption::of(sized, variant)));
        }
        sort_by_speed(&mut options);
        Ok(options)
    }
}
