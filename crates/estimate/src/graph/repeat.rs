//! The loop over a stack's blocks. Equal blocks leave equal amounts behind, so a peak lies in the first or the last of
//! them. Those between are not run but only added up, which makes a deep model as quick as a shallow one.

use std::rc::Rc;

use batchfit_model::architecture::Block;

use super::Net;
use super::block::Context;
use crate::size::Size;
use crate::torch::{FLOAT, Holding, Tensor};

/// What one block adds.
#[derive(Clone, Copy)]
struct Residue {
    activations: Size,
    cache: Size,
    weight_copies: Size,
    counts: [f64; 5],
}

impl Net {
    pub(super) fn blocks(self: &Rc<Self>, mut x: Tensor, blocks: &[Block], context: &Context) -> Tensor {
        // The first of a kind may differ, as when no gradient reaches its input; the second is typical.
        let mut kinds: Vec<(&Block, Option<Residue>)> = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            let kind = kinds.iter_mut().find(|(kind, _)| *kind == block);
            if let Some((_, Some(residue))) = kind.as_deref()
                && blocks[index + 1..].contains(block)
            {
                self.add_without_running(residue);
                continue;
            }
            let before = self.residue();
            x = if self.pass.checkpointing {
                let (net, block, context) = (Rc::clone(self), *block, context.clone());
                self.tape.checkpoint(move || net.block(&x, &block, &context))
            } else {
                self.block(&x, block, context)
            };
            let residue = self.residue().since(before);
            let mut inventory = self.inventory.borrow_mut();
            inventory.largest_block = inventory.largest_block.max(residue.counts[0]);
            match kind {
                Some((_, typical)) => *typical = Some(residue),
                None => kinds.push((block, None)),
            }
        }
        x
    }

    fn residue(&self) -> Residue {
        let now = self.tape.now();
        Residue {
            activations: now.part(Holding::Activations),
            cache: now.part(Holding::KvCache),
            weight_copies: now.part(Holding::Weights),
            counts: self.inventory.borrow_mut().sums().map(|count| *count),
        }
    }

    fn add_without_running(&self, residue: &Residue) {
        self.inventory.borrow_mut().sums().into_iter().zip(residue.counts).for_each(|(sum, count)| *sum += count);
        self.hand_to_caller(self.tape.held_as(Holding::KvCache, residue.cache, 1));
        let copies = self.tape.held_as(Holding::Weights, residue.weight_copies, 1);
        self.until_forward_ends.borrow_mut().push(copies.clone());
        if self.pass.training {
            let [parameters, adapters, ..] = residue.counts;
            let gradients =
                if self.pass.lora.is_some() { adapters * FLOAT as f64 } else { parameters * self.pass.width as f64 };
            let saved = [self.tape.tensor(residue.activations, 1)]
                .into_iter()
                .chain((!self.pass.checkpointing).then_some(copies));
            self.tape.stand_in(saved, Size { fixed: gradients, per_sample: 0.0 });
        }
    }
}

impl Residue {
    fn since(self, before: Self) -> Self {
        Self {
            activations: self.activations - before.activations,
            cache: self.cache - before.cache,
            weight_copies: self.weight_copies - before.weight_copies,
            counts: std::array::from_fn(|index| self.counts[index] - before.counts[index]),
        }
    }
}
