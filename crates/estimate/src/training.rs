//! A training step in its steady state: forward, backward and the optimizer, whose state already exists.

use batchfit_model::architecture::Source;
use batchfit_run::{Optimizer, Sharding};

use crate::Phase;
use crate::footprint::{Footprint, pass};
use crate::graph::{Inventory, Net};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, Holding};

/// bitsandbytes keeps an fp32 scale for each 256 values.
const EIGHT_BIT_WIDTH: f64 = 1.0 + 4.0 / 256.0;

pub(crate) fn footprint(setup: &Setup<'_>) -> Footprint {
    let (sharding, gpus) = (setup.sharding, setup.gpus as f64);
    let state_share = if sharding == Sharding::Ddp { 1.0 } else { 1.0 / gpus };
    let gradient_share = if matches!(sharding, Sharding::Ddp | Sharding::Zero1) { 1.0 } else { 1.0 / gpus };
    let bytes = |fixed: f64| Size { fixed, per_sample: 0.0 };

    let net = Net::new(pass(setup));
    let loss = net.forward(&setup.architecture);
    // While accumulating, a new gradient is added to one that is always there.
    let _gradients = net.tape.backward(loss, if setup.accumulating { 0.0 } else { gradient_share });
    let inventory = net.inventory.take();
    let count = trainable_parameters(setup, &inventory);
    let size = count * trainable_width(setup);
    let (state, temporary) = match setup.optimizer {
        Optimizer::Sgd => (0.0, 0.0),
        Optimizer::SgdMomentum => (size, 0.0),
        Optimizer::AdamWFused => (2.0 * size, 0.0),
        Optimizer::AdamW8Bit => {
            let embeddings = trained_embeddings(setup);
            (2.0 * ((count - embeddings) * EIGHT_BIT_WIDTH + embeddings * FLOAT as f64), 0.0)
        }
        Optimizer::AdamW32Bit => (2.0 * count * FLOAT as f64, 0.0),
        Optimizer::AdEMAMix => (3.0 * count * FLOAT as f64, 0.0),
        // One tensor at a time in fp32: the update and its square, and for half weights copies of weight and gradient.
        Optimizer::Adafactor => {
            let copies = if size < count * FLOAT as f64 { 4.0 } else { 2.0 };
            (inventory.factored * FLOAT as f64, copies * inventory.largest_trainable * FLOAT as f64)
        }
        // PyTorch's default takes the square roots of all second moments at once.
        _ => (2.0 * size, size),
    };
    net.tape.enter(Phase::Optimizer);
    let _temporary = net.tape.held_as(Holding::Optimizer, bytes(temporary * state_share), 1);

    let mut footprint = Footprint { moments: net.tape.take_peaks(), inventory };
    footprint.hold_throughout(Holding::Optimizer, bytes(state * state_share));
    let accumulated = if setup.accumulating { gradient_share } else { 0.0 };
    let buckets = if setup.gpus > 1 && gradient_share == 1.0 { 1.0 } else { 0.0 };
    footprint.hold_throughout(Holding::Gradients, bytes(size * (accumulated + buckets)));
    footprint
}

/// The Trainer has bitsandbytes keep the state of these in fp32.
fn trained_embeddings(setup: &Setup<'_>) -> f64 {
    match setup.text_stack().map(|stack| stack.source) {
        Some(Source::Tokens { vocabulary, width, .. }) if setup.lora_rank.is_none() => (vocabulary * width) as f64,
        _ => 0.0,
    }
}

pub(crate) fn trainable_parameters(setup: &Setup<'_>, inventory: &Inventory) -> f64 {
    if setup.lora_rank.is_some() { inventory.adapters } else { setup.model.parameters() as f64 }
}

pub(crate) fn trainable_width(setup: &Setup<'_>) -> f64 {
    (if setup.lora_rank.is_some() { FLOAT } else { setup.width() }) as f64
}
