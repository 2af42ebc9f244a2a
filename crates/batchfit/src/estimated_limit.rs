//! A plan's limit from the estimator, for a device that is not at hand.

use batchfit_estimate::{EstimateError, Estimator};
use batchfit_model::Model;
use batchfit_model::architecture::Body;
use batchfit_plan::{Lengths, Limit};
use batchfit_run::{Run, last_that};

/// The limit that `estimator`, which needs a card or a memory size, predicts for `model` at any of `lengths`. Its
/// headroom is the safety margin. An encoder-decoder's target is as long as its source, unless `lengths` has targets.
pub fn estimated_limit(estimator: &Estimator, model: &Model, lengths: &Lengths) -> Result<Limit, EstimateError> {
    let has_encoder = matches!(model.architecture().body, Body::EncoderDecoder { .. });
    let at = |source: u32, target: u32| {
        let estimator = estimator.clone().with_seq_len(source.into());
        if target > 0 { estimator.with_target_len(target.into()) } else { estimator }
    };
    // What is wrong at the shortest length is wrong with the settings. Further on, it is the length.
    at(1, 0).examples_that_fit(model)?;
    let examples = |source, target| at(source, target).examples_that_fit(model).unwrap_or(0.0);
    let (seq_len, target_len) = match lengths.target().filter(|_| has_encoder) {
        Some(targets) => {
            let longest = |side: &[u32]| side.iter().copied().max().unwrap_or(1);
            let seq_len = longest_that(longest(lengths.source()), |source| examples(source, 1) >= 1.0);
            (seq_len, longest_that(longest(targets), |target| examples(1, target) >= 1.0))
        }
        // Packed rows may be longer than any example.
        None => (longest_that(u32::MAX, |source| examples(source, 0) >= 1.0), 0),
    };

    let estimate = at(1, 0).run(model)?;
    let device = estimate.device.map(|device| format!(" on {device}")).unwrap_or_default();
    let name = format!("the limit estimated for {}{device}, with {}", estimate.model, estimate.framework);
    let limit =
        Limit::sampled(name, Run { seq_len: None, target_len: None, ..estimate.run }, seq_len, target_len, &examples);
    Ok(if has_encoder { limit } else { limit.for_one_sequence() })
}

/// The longest length up to `most` that `fits`, or 1.
fn longest_that(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    last_that(1, u64::from(most) + 1, |length| fits(length as u32)) as u32
}
