//! A training step in its steady state: forward, backward and the optimizer, whose state already exists.

use batchfit_model::architecture::Source;
use batchfit_run::{Optimizer, Sharding};

use crate::Phase;
use crate::allocator::Event;
use crate::footprint::{Footprint, pass};
use crate::graph::{Inventory, Net, Weight};
use crate::lora_targets::Whole;
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, Holding};

/// bitsandbytes keeps an fp32 scale for each 256 values.
const EIGHT_BIT_WIDTH: f64 = 1.0 + 4.0 / 256.0;

pub(crate) fn footprint(setup: &Setup<'_>) -> Footprint {
    let (sharding, gpus) = (setup.sharding, setup.gpus as f64);
    let state_share = if sharding == Sharding::Ddp { 1.0 } else { 1.0 / gpus };
    let gradient_share = if matches!(sharding, Sharding::Ddp | Sharding::Zero1) { 1.0 } else { 1.0 / gpus };

    let net = Net::new(pass(setup));
    let loss = net.forward(&setup.architecture);
    // While accumulating, a new gradient is added to one that is always there.
    let _gradients = net.tape.backward(loss, if setup.accumulating { 0.0 } else { gradient_share });
    let inventory = net.inventory.borrow().clone();
    let (count, size) = trained(setup, &inventory);
    let (state, temporary) = optimizer_bytes(setup, &inventory);
    let accumulated = if setup.accumulating { size * gradient_share } else { 0.0 };
    // These come a tensor at a time, which decides what they pin of the allocator's cache.
    let in_tensors = |bytes: f64, copies: usize| {
        let all = inventory.trained().map(|weight| weight.elements).sum::<f64>().max(1.0);
        let each = move |weight: &Weight| {
            std::iter::repeat_n(Size::bytes(bytes * weight.elements / all / copies as f64), copies)
        };
        inventory.trained().flat_map(each)
    };
    in_tensors(accumulated, 1).for_each(|bytes| net.tape.keep(bytes));
    net.tape.enter(Phase::Optimizer);
    in_tensors(state * state_share, 2).for_each(|bytes| net.tape.keep(bytes));
    let _temporary: Vec<_> =
        in_tensors(temporary * state_share, 1).map(|bytes| net.tape.held_as(Holding::Optimizer, bytes, 1)).collect();

    // DDP copies the gradients into buckets. FSDP holds those of the root's unit and of two blocks whole: the one that is
    // being differentiated, and the one that is being reduced.
    let buckets = if setup.gpus > 1 && gradient_share == 1.0 { size } else { 0.0 };
    let in_blocks = if setup.lora.is_some() { inventory.adapters } else { inventory.in_linear_layers };
    let two_blocks = in_blocks * (2.0 * inventory.largest_block / inventory.in_linear_layers.max(1.0)).min(1.0);
    let unreduced = if gradient_share < 1.0 { (count - in_blocks + two_blocks) * size / count.max(1.0) } else { 0.0 };

    let mut footprint = Footprint::after(&net);
    footprint.trace.step.insert(0, Event::Keep(Size::bytes(buckets + unreduced)));
    footprint.hold_throughout(Holding::Optimizer, Size::bytes(state * state_share));
    footprint.hold_throughout(Holding::Gradients, Size::bytes(accumulated + buckets));
    let in_backward = footprint.moments.iter_mut().filter(|moment| moment.phase == Phase::Backward);
    in_backward.for_each(|moment| moment.add(Holding::Gradients, Size::bytes(unreduced)));
    footprint
}

/// The optimizer's state, and what its step holds for a moment.
fn optimizer_bytes(setup: &Setup<'_>, inventory: &Inventory) -> (f64, f64) {
    let (count, own_size) = trained(setup, inventory);
    let in_fp32 = count * FLOAT as f64;
    let has_master = setup.master_weights && own_size < in_fp32;
    let size = if has_master { in_fp32 } else { own_size };
    let (state, temporary) = match setup.optimizer {
        Optimizer::Sgd => (0.0, 0.0),
        Optimizer::SgdMomentum => (size, 0.0),
        Optimizer::AdamWFused => (2.0 * size, 0.0),
        Optimizer::AdamW8Bit => {
            let embeddings = trained_embeddings(setup);
            (2.0 * ((count - embeddings) * EIGHT_BIT_WIDTH + embeddings * FLOAT as f64), 0.0)
        }
        Optimizer::AdamW32Bit => (2.0 * in_fp32, 0.0),
        Optimizer::AdEMAMix => (3.0 * in_fp32, 0.0),
        // One tensor at a time in fp32: the update and its square, and for half weights copies of weight and gradient.
        Optimizer::Adafactor => {
            let copies = if size < in_fp32 { 4.0 } else { 2.0 };
            let largest = inventory.trained().map(|weight| weight.elements).fold(0.0, f64::max);
            (inventory.factored * FLOAT as f64, copies * largest * FLOAT as f64)
        }
        // PyTorch's default takes the square roots of all second moments at once.
        _ => (2.0 * size, size),
    };
    // For its step, DeepSpeed also copies the gradients to fp32.
    if has_master { (state + in_fp32, temporary + in_fp32) } else { (state, temporary) }
}

/// The Trainer has bitsandbytes keep the state of these in fp32.
fn trained_embeddings(setup: &Setup<'_>) -> f64 {
    let are_trained = setup.lora.as_ref().is_none_or(|lora| lora.saved.contains(&Whole::Embeddings));
    match setup.text_stack().map(|stack| stack.source) {
        Some(Source::Tokens { vocabulary, width, .. }) if are_trained => (vocabulary * width) as f64,
        _ => 0.0,
    }
}

/// How many parameters are trained, and their bytes.
pub(crate) fn trained(setup: &Setup<'_>, inventory: &Inventory) -> (f64, f64) {
    let whole = if setup.lora.is_some() { inventory.saved_copies } else { setup.model.parameters() as f64 };
    (whole + inventory.adapters, whole * setup.width() as f64 + inventory.adapters * FLOAT as f64)
}
