//! A whole step in any mode, with the weights beside it.

use batchfit_run::Mode;

use crate::allocator::{Event, Trace};
use crate::footprint::{Footprint, pass};
use crate::graph::{Pass, cached_tokens};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::Holding;
use crate::{kv_cache, serve, training, weights};

impl Footprint {
    pub(crate) fn of(setup: &Setup<'_>) -> Self {
        let mut footprint = match setup.mode {
            Mode::Train => training::footprint(setup),
            Mode::Generate => generation(setup),
            Mode::Serve => serve::footprint(setup),
            _ => Self::forward(setup, pass(setup)),
        };
        weights::add(setup, &mut footprint);
        setup.settings.beside.add_to(&mut footprint);
        footprint.trace.expandable_segments = setup.expandable_segments;
        footprint
    }
}

/// The peak is at the prompt's last chunk, or at the last token generated.
fn generation(setup: &Setup<'_>) -> Footprint {
    let ending_at = |end: u64, tokens: u64| {
        let past = end - tokens;
        let mut footprint = Footprint::forward(setup, Pass { tokens, past, ..pass(setup) });
        if past > 0 {
            let per_sample = kv_cache::bytes_per_sequence(setup, |attention| cached_tokens(attention, past) + tokens);
            footprint.hold_throughout(Holding::KvCache, Size { fixed: 0.0, per_sample });
        }
        footprint
    };
    let (prompt, total) = (setup.seq_len, setup.total_tokens());
    let (end, tokens) = match setup.encoder() {
        Some(_) => (total, 1),
        None => (prompt, setup.prefill_chunk.map_or(prompt, |chunk| chunk.min(prompt))),
    };
    let mut footprint = ending_at(end, tokens);
    // Every earlier chunk or token is timed as the last, which takes longest.
    let passes = end as f64 / tokens as f64;
    footprint.kernels[footprint.encoders_kernels..].iter_mut().for_each(|kernel| *kernel = kernel.repeated(passes));
    if end > tokens {
        let pass = std::mem::take(&mut footprint.trace.step);
        grow_cache(setup, &mut footprint.trace, tokens, end);
        footprint.trace.then(&pass);
    }
    if total > end {
        let last = ending_at(total, 1);
        footprint.moments.extend(last.moments);
        footprint.kernels.extend(last.kernels.iter().map(|kernel| kernel.repeated((total - end) as f64)));
        footprint.trace.free_the_rest();
        grow_cache(setup, &mut footprint.trace, end, total);
        footprint.trace.then(&last.trace.step);
    }
    footprint
}

/// Each token makes every layer's keys and values anew and a little larger, so the blocks that they leave are too small.
fn grow_cache(setup: &Setup<'_>, trace: &mut Trace, from: u64, to: u64) {
    /// The growth is followed at so many lengths.
    const STAGES: u64 = 8;
    let blocks = setup.text_stack().map_or(&[][..], |stack| &stack.blocks);
    let mut next = trace.allocations();
    for stage in 0..=STAGES {
        let tokens = from + (to - from) * stage / STAGES;
        for block in blocks {
            let per_sample = kv_cache::bytes_in_layer(setup, block, |attention| cached_tokens(attention, tokens)) / 2.0;
            for _keys_or_values in 0..2 {
                trace.step.push(Event::Allocate(Size { fixed: 0.0, per_sample }));
                trace.step.extend((stage > 0).then(|| Event::Free(next - 2 * blocks.len())));
                next += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use batchfit_model::{Model, ModelConfig};

    use super::*;
    use crate::Estimator;

    #[test]
    fn a_pass_meets_every_parameter_once() {
        let cases = include_str!("../tests/peaks.jsonl")
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        for case in cases {
            let model =
                Model::from_config(&ModelConfig::from_json("case", &case["config"].to_string()).unwrap()).unwrap();
            let settings = Estimator::new().with_checkpointing(true);
            let met = Footprint::of(&Setup::new(&settings, &model).unwrap()).inventory.parameters as u64;
            assert_eq!(met + model.architecture().idle_parameters, model.parameters(), "{}", model.family());
        }
    }
}
