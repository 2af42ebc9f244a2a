//! What one GPU holds of the weights, and how they are loaded.

use batchfit_run::Sharding;

use crate::Phase;
use crate::allocator::Event;
use crate::footprint::Footprint;
use crate::graph::{Inventory, Weight};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Holding};

/// FSDP holds the block that runs, and lets two more be gathered ahead of it.
pub(crate) const GATHERED_BLOCKS: f64 = 3.0;
/// cuBLAS takes a workspace from the allocator for each thread that multiplies, and backward has its own. This is its
/// size on Hopper; older cards take a quarter of it.
pub(crate) const WORKSPACE_BYTES: f64 = (32 << 20) as f64;

pub(crate) fn add(setup: &Setup<'_>, footprint: &mut Footprint) {
    let inventory = &footprint.inventory;
    let parameters = inventory.parameters + setup.architecture.idle_parameters as f64;
    let base = base_bytes(setup, inventory, parameters);
    let whole = base + inventory.adapters * FLOAT as f64 + inventory.saved_copies * setup.width() as f64;
    let (resident, gathered) = match setup.sharding {
        Sharding::Zero3 => {
            // bitsandbytes' scales are no parameters, so FSDP leaves them whole on every GPU.
            let scale_bits =
                setup.quantized_bits.filter(|bits| (4.0..5.0).contains(bits)).map_or(0.0, |bits| bits - 4.0);
            let quantized: f64 = inventory.weights.iter().filter(|it| it.is_quantized).map(|it| it.elements).sum();
            let scales = quantized * scale_bits / 8.0;
            // What lies outside the blocks is in the root's unit, which is gathered for the whole pass.
            let outside = (parameters - inventory.in_linear_layers) * setup.width() as f64;
            let blocks = GATHERED_BLOCKS * inventory.largest_block / inventory.in_linear_layers.max(1.0);
            ((whole - scales) / setup.gpus as f64 + scales, outside + blocks.min(1.0) * (base - outside).max(0.0))
        }
        // FSDP keeps the shard beside the gathered weights.
        Sharding::Zero2 => (whole / setup.gpus as f64, whole),
        _ => (whole, 0.0),
    };
    footprint.trace.loading = loading(setup, inventory, resident);
    // FSDP gathers on a stream of its own, whose cached blocks the step cannot use.
    footprint.trace.loading.extend([gathered, WORKSPACE_BYTES].map(|bytes| Event::Keep(Size::bytes(bytes))));
    footprint.trace.loading.extend(inventory.trained().next().map(|_| Event::Keep(Size::bytes(WORKSPACE_BYTES))));
    for moment in &mut footprint.moments {
        moment.add(
            Holding::Weights,
            Size::bytes(resident + if moment.phase == Phase::Optimizer { 0.0 } else { gathered }),
        );
    }
}

fn base_bytes(setup: &Setup<'_>, inventory: &Inventory, parameters: f64) -> f64 {
    let (stored, width) = (setup.model.stored(), setup.width() as f64);
    match (stored.bytes.filter(|_| setup.as_stored), setup.quantized_bits) {
        (Some(bytes), _) => {
            let raised = if setup.upcast { parameters - inventory.in_linear_layers } else { 0.0 };
            bytes as f64 * parameters / setup.model.parameters() as f64 + raised * (FLOAT - HALF) as f64
        }
        (None, Some(bits)) => {
            let (experts, others) = (inventory.in_experts, inventory.in_linear_layers - inventory.in_experts);
            // peft's upcast takes every weight that is not quantised, and so the experts too.
            let expert_width = if setup.experts_quantized { bits / 8.0 } else { width };
            let other_width = if setup.as_stored && stored.only_experts_quantized { width } else { bits / 8.0 };
            experts * expert_width + others * other_width + (parameters - experts - others) * width
        }
        (None, None) => parameters * width,
    }
}

/// Allocates each tensor, so that together they take `resident` bytes.
fn loading(setup: &Setup<'_>, inventory: &Inventory, resident: f64) -> Vec<Event> {
    let bytes = |weight: &Weight| match setup.quantized_bits.filter(|_| weight.is_quantized) {
        Some(bits) => weight.elements * bits / 8.0,
        None => weight.elements * weight.width as f64,
    };
    let all: f64 = inventory.weights.iter().map(bytes).sum();
    let size = |weight: &Weight| Size::bytes(bytes(weight) * (resident / all).min(1.0));
    let is_raised = |weight: &&Weight| setup.upcast && !weight.is_quantized && !weight.is_trained;
    let (raised, rest): (Vec<&Weight>, Vec<&Weight>) = inventory.weights.iter().partition(is_raised);

    // What peft raises to fp32 was first loaded in 16 bits, and leaves those blocks in the cache.
    let mut events: Vec<_> = raised.iter().map(|weight| Event::Allocate(size(weight) / 2)).collect();
    events.extend(rest.into_iter().map(size).chain([Size::bytes((resident - all).max(0.0))]).map(Event::Keep));
    events.extend(
        raised.iter().enumerate().flat_map(|(number, weight)| [Event::Keep(size(weight)), Event::Free(number)]),
    );
    events
}
