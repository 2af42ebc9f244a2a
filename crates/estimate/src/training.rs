//! A training step in its steady state: forward, backward and the optimizer, whose state already exists.

use batchfit_model::architecture::Source;
use batchfit_run::Run;

use crate::Phase;
use crate::allocator::Event;
use crate::footprint::{Footprint, pass};
use crate::graph::{Inventory, Net, Weight};
use crate::lora_targets::Whole;
use crate::optimizer::{self, OptimizerBytes, Trained};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, Holding};

pub(crate) fn footprint(setup: &Setup<'_>) -> Footprint {
    let gradient_share = optimizer::gradient_share(&setup.settings.run);
    let net = Net::new(pass(setup));
    let loss = net.forward(&setup.architecture);
    // While accumulating, a new gradient is added to one that is always there.
    let _gradients = net.tape.backward(loss, if setup.accumulating { 0.0 } else { gradient_share });
    let inventory = net.inventory.borrow().clone();
    let (count, size) = trained(setup, &inventory);
    let OptimizerBytes { state, temporary } = optimizer_bytes(setup, &inventory);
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
    in_tensors(state, 2).for_each(|bytes| net.tape.keep(bytes));
    let _temporary: Vec<_> =
        in_tensors(temporary, 1).map(|bytes| net.tape.held_as(Holding::Optimizer, bytes, 1)).collect();

    // DDP copies the gradients into buckets. FSDP holds those of the root's unit and of two blocks whole: the one that is
    // being differentiated, and the one that is being reduced.
    let buckets = if setup.gpus > 1 && gradient_share == 1.0 { size } else { 0.0 };
    let in_blocks = if setup.lora.is_some() { inventory.adapters } else { inventory.in_linear_layers };
    let two_blocks = in_blocks * (2.0 * inventory.largest_block / inventory.in_linear_layers.max(1.0)).min(1.0);
    let unreduced = if gradient_share < 1.0 { (count - in_blocks + two_blocks) * size / count.max(1.0) } else { 0.0 };

    let mut footprint = Footprint::after(&net);
    footprint.trace.step.insert(0, Event::Keep(Size::bytes(buckets + unreduced)));
    footprint.hold_throughout(Holding::Optimizer, Size::bytes(state));
    footprint.hold_throughout(Holding::Gradients, Size::bytes(accumulated + buckets));
    let in_backward = footprint.moments.iter_mut().filter(|moment| moment.phase == Phase::Backward);
    in_backward.for_each(|moment| moment.add(Holding::Gradients, Size::bytes(unreduced)));
    footprint
}

fn optimizer_bytes(setup: &Setup<'_>, inventory: &Inventory) -> OptimizerBytes {
    let (count, bytes) = trained(setup, inventory);
    let largest = inventory.trained().map(|weight| weight.elements).fold(0.0, f64::max);
    let trained =
        Trained { count, bytes, in_embeddings: trained_embeddings(setup), factored: inventory.factored, largest };
    optimizer::bytes_on_one_gpu(&Run { optimizer: Some(setup.optimizer), ..setup.settings.run.clone() }, &trained)
}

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
