//! What a user should know before relying on a profile.

use batchfit_plan::Profile;

use super::{Lengths, MIDDLE_DIVISOR, MeasuredLimit, SHORTEST};

/// A limit that grows less than this, from the longest lengths to the shortest, is suspect.
const FLAT: f64 = 1.1;

/// `too_long` are the shortest lengths at which nothing fitted.
pub(super) fn about(profile: &Profile, measured: &[MeasuredLimit], too_long: Option<Lengths>) -> Vec<String> {
    let longest = measured[0].lengths;
    let mut warnings = Vec::new();
    if let Some(failed) = too_long {
        warnings.push(format!("not one example fits at {failed}, so the profile ends at {longest}"));
    }
    let loose: Vec<_> = measured.iter().filter(|it| !it.is_tight).map(|limit| limit.lengths.to_string()).collect();
    if !loose.is_empty() {
        let lengths = loose.join(", ");
        warnings.push(format!("the trials ran out before the limit was found at {lengths}; more may fit there"));
    }
    let examples = |lengths: Lengths| profile.fit.examples(lengths.source, lengths.target.unwrap_or(0));
    let shortest = longest.map(|length| length.min(SHORTEST));
    if longest.source >= SHORTEST * MIDDLE_DIVISOR && examples(shortest) < examples(longest) * FLAT {
        warnings.push("the limit hardly depends on the length; does the workload use the inputs' shapes?".to_owned());
    }
    warnings
}
