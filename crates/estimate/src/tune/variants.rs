//! The combinations of settings that are worth an estimate.

use batchfit_run::{Attention, KvDtype, Mode, Optimizer, Precision, Run, Sharding, Tweak};

use super::{Allow, Keep};

const PREFILL_CHUNK: u64 = 512;

/// The changes that make one variant of a run.
pub(super) type Variant = Vec<Tweak>;

/// How many of the settings that leave the result alone are combined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Breadth {
    All,
    /// Only those that trade memory for speed. Fused attention and fused AdamW gain in both, and are simply taken.
    Trades,
    /// The same with fewer steps between the ends, where each estimate is slow.
    Ends,
    /// Only those that may take the least memory.
    Leanest,
}

pub(super) struct Variants {
    /// With its precision filled in.
    run: Run,
    /// For each setting its values, the leanest last, with `None` for the run's own.
    settings: Vec<(Keep, Vec<Option<Tweak>>)>,
    /// Each change that alters the result, with what allows it.
    concessions: Vec<(Allow, Tweak)>,
}

impl Variants {
    pub(super) fn new(run: &Run, keep: &[Keep], mut can_make: impl FnMut(Tweak) -> bool) -> Self {
        let mut values = |setting: Keep, tweaks: Vec<Tweak>| {
            let possible = |tweak: Tweak| match tweak.holds_in(run) {
                true => Some(None),
                false => (!keep.contains(&setting) && can_make(tweak)).then_some(Some(tweak)),
            };
            let mut values: Vec<_> = tweaks.into_iter().filter_map(possible).collect();
            if !values.contains(&None) {
                values.insert(0, None);
            }
            (setting, values)
        };
        let settings = harmless(run).into_iter().map(|(setting, tweaks)| values(setting, tweaks)).collect();
        let concessions = concessions(run).into_iter().filter(|&(_, tweak)| !tweak.holds_in(run) && can_make(tweak));
        Self { run: run.clone(), settings, concessions: concessions.collect() }
    }

    /// `concession` with each combination of the settings that leave the result alone.
    pub(super) fn beside(&self, concession: &[Tweak], breadth: Breadth) -> Vec<Variant> {
        let replaces_optimizer = concession.iter().any(|tweak| matches!(tweak, Tweak::Optimizer(_)));
        let mut variants = vec![concession.to_vec()];
        for (setting, values) in &self.settings {
            let (fastest, leanest) = (values[0], values[values.len() - 1]);
            let values = match (setting, breadth) {
                (Keep::Optimizer, _) if replaces_optimizer => vec![None],
                // Adapters have too little state for the stages between these to matter.
                (Keep::Sharding, Breadth::Trades) if concession.contains(&Tweak::Lora) && fastest != leanest => {
                    vec![fastest, leanest]
                }
                (_, Breadth::All) => values.clone(),
                (Keep::Attention | Keep::Optimizer, _) => vec![leanest],
                // Its chunks may be larger than the logits of one short sample.
                (Keep::FusedLoss, _) | (_, Breadth::Trades) => values.clone(),
                (_, Breadth::Ends) if fastest != leanest => vec![fastest, leanest],
                _ => vec![leanest],
            };
            variants = product(&variants, &values);
        }
        variants
    }

    /// Each combination of changes that alter the result, with what has to be allowed for it. The least come first.
    pub(super) fn concessions(&self, allowed: &[Allow]) -> Vec<(Vec<Allow>, Variant)> {
        let among = || self.concessions.iter().filter(|(allow, _)| allowed.contains(allow));
        let kinds: [fn(&Tweak) -> bool; 5] = [
            |tweak| matches!(tweak, Tweak::Lora),
            |tweak| matches!(tweak, Tweak::Precision(_)),
            |tweak| matches!(tweak, Tweak::NoUpcast),
            |tweak| matches!(tweak, Tweak::Optimizer(_)),
            |tweak| matches!(tweak, Tweak::KvDtype(_)),
        ];
        let mut combinations = vec![Vec::new()];
        for is_of_kind in kinds {
            let values = among().filter(|(_, tweak)| is_of_kind(tweak)).copied().map(Some);
            combinations = product(&combinations, &[None].into_iter().chain(values).collect::<Vec<_>>());
        }
        let mut combinations: Vec<(Vec<Allow>, Variant)> =
            combinations.into_iter().map(|pairs| pairs.into_iter().unzip()).collect();
        combinations.retain(|(_, variant)| self.makes_sense(variant));
        for (allows, _) in &mut combinations {
            *allows = Allow::ALL.into_iter().filter(|allow| allows.contains(allow)).collect();
        }
        // Each change weighs more than all the lesser ones together.
        let weight = |allow: &Allow| 1_u32 << Allow::ALL.iter().take_while(|&other| other != allow).count();
        combinations.sort_by_key(|(allows, variant)| (allows.iter().map(weight).sum::<u32>(), variant.len()));
        combinations
    }

    fn makes_sense(&self, variant: &[Tweak]) -> bool {
        let run = applied(variant, self.run.clone());
        let is_quantised = matches!(run.precision, Some(Precision::Int4 | Precision::Int8));
        let trains_all = run.mode() == Mode::Train && !Tweak::Lora.holds_in(&run);
        variant.iter().all(|tweak| match tweak {
            // fp16 lacks the range for AdamW's moments, and quantised weights cannot be trained.
            Tweak::Precision(Precision::Fp16 | Precision::Int4 | Precision::Int8) => !trains_all,
            Tweak::NoUpcast => is_quantised,
            // The state of adapters is too small to matter.
            Tweak::Optimizer(_) => trains_all,
            _ => true,
        })
    }
}

pub(super) fn applied(variant: &[Tweak], run: Run) -> Run {
    variant.iter().fold(run, |run, tweak| tweak.applied_to(run))
}

/// Each of `lists` with each of `values` added, where `None` adds nothing.
fn product<T: Copy>(lists: &[Vec<T>], values: &[Option<T>]) -> Vec<Vec<T>> {
    lists.iter().flat_map(|list| values.iter().map(|&value| list.iter().copied().chain(value).collect())).collect()
}

/// The values of each setting that leaves the result alone, the leanest last.
fn harmless(run: &Run) -> Vec<(Keep, Vec<Tweak>)> {
    let mut settings = vec![(Keep::Attention, [Attention::Eager, Attention::Sdpa].map(Tweak::Attention).to_vec())];
    if run.mode() == Mode::Generate && run.prefill_chunk.is_none() {
        settings.push((Keep::PrefillChunk, vec![Tweak::PrefillChunk(PREFILL_CHUNK)]));
    }
    if run.mode() != Mode::Train {
        return settings;
    }
    settings.push((Keep::Checkpointing, [None, Some(4), Some(2), Some(1)].map(Tweak::CheckpointEvery).to_vec()));
    settings.push((Keep::FusedLoss, [false, true].map(Tweak::FusedLoss).to_vec()));
    if matches!(run.optimizer.unwrap_or_default(), Optimizer::AdamW | Optimizer::AdamWFused) {
        settings.push((Keep::Optimizer, [Optimizer::AdamW, Optimizer::AdamWFused].map(Tweak::Optimizer).to_vec()));
    }
    if run.gpus() > 1 {
        let shardings = [Sharding::Ddp, Sharding::Zero1, Sharding::Zero2, Sharding::Zero3];
        settings.push((Keep::Sharding, shardings.map(Tweak::Sharding).to_vec()));
    }
    settings
}

/// The changes that alter the result of `run`, and make it no wider.
fn concessions(run: &Run) -> Vec<(Allow, Tweak)> {
    let (precision, trains) = (run.precision.unwrap_or_default(), run.mode() == Mode::Train);
    let has_floats = !matches!(precision, Precision::Int4 | Precision::Int8);
    let has_wide_weights = has_floats && !matches!(precision, Precision::Bf16 | Precision::Fp16);
    let has_moments = !matches!(run.optimizer, Some(Optimizer::Sgd | Optimizer::SgdMomentum | Optimizer::Adafactor));
    let candidates = [
        (Allow::Bf16, Tweak::Precision(Precision::AmpBf16), trains && precision == Precision::Fp32),
        (Allow::Bf16, Tweak::Precision(Precision::Bf16), has_wide_weights),
        (Allow::Bf16, Tweak::NoUpcast, trains),
        // Before Ampere, fp16 is many times faster than bf16.
        (Allow::Fp16, Tweak::Precision(Precision::AmpFp16), trains && has_floats && precision != Precision::Fp16),
        (Allow::Fp16, Tweak::Precision(Precision::Fp16), has_floats),
        (Allow::AdamW8Bit, Tweak::Optimizer(Optimizer::AdamW8Bit), trains && has_moments),
        (Allow::Adafactor, Tweak::Optimizer(Optimizer::Adafactor), trains && has_moments),
        (Allow::KvFp8, Tweak::KvDtype(KvDtype::Fp8), run.kv_dtype == Some(KvDtype::Auto)),
        (Allow::Lora, Tweak::Lora, trains),
        (Allow::Int8, Tweak::Precision(Precision::Int8), has_floats),
        (Allow::Int4, Tweak::Precision(Precision::Int4), true),
    ];
    candidates.into_iter().filter(|&(.., applies)| applies).map(|(allow, tweak, _)| (allow, tweak)).collect()
}
