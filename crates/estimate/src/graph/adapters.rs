//! What peft adds to a model: LoRA, DoRA, and trained copies of whole layers.

use super::Net;
use crate::lora_targets::{Lora, Whole};
use crate::size::Size;
use crate::torch::{FLOAT, Holding, Kernel, Tensor};

impl Net {
    /// peft keeps adapters in fp32, whatever the base model's type.
    fn adapter(&self, rows: u64, columns: u64) -> Tensor {
        self.parameter((rows, columns), FLOAT, true, |inventory| &mut inventory.adapters)
    }

    /// The copy that is trained in place of a layer, if `modules_to_save` names it. The original stays, frozen.
    pub(super) fn saved_copy(&self, layer: Whole, rows: u64, columns: u64) -> Option<Tensor> {
        let is_saved = self.pass.lora.as_ref().is_some_and(|lora| lora.saved.contains(&layer));
        is_saved
            .then(|| self.parameter((rows, columns), self.pass.width, true, |inventory| &mut inventory.saved_copies))
    }

    /// Adds the adapter's part to the `result` of a linear layer on `x`.
    pub(super) fn adapt(&self, lora: &Lora, x: &Tensor, result: Tensor, (from, to): (u64, u64)) -> Tensor {
        // Each adapted layer keeps an fp32 copy of its input, so LoRA on every layer can cost more than no LoRA.
        let (rows, width, x) = (x.elements / from, result.width, x.clone().cast(FLOAT));
        let dropped = self.dropout(x.clone(), lora.dropout);
        let low_rank = |x: Tensor| {
            let narrow = self.apply(x, self.adapter(lora.rank, from), rows * lora.rank, from);
            self.apply(narrow, self.adapter(to, lora.rank), rows * to, lora.rank)
        };
        if !lora.dora {
            let update = low_rank(dropped).scale();
            return result.plus(update).cast(width);
        }
        // DoRA builds the adapter's whole matrix by applying it to an identity, and adds it to the weight for the norms.
        let matrix = |rows: u64| self.tape.held_as(Holding::Weights, Size::fixed(rows) * from, FLOAT);
        let identity_and_update = (matrix(from), matrix(to));
        let is_copied = self.pass.quantized || self.pass.width != FLOAT;
        let weight = if is_copied { matrix(to) } else { self.tape.parameter(Size::fixed(to) * from, FLOAT, false) };
        drop((matrix(to), matrix(to)));
        // Each of those five matrices is written once and read once.
        self.tape.run(Kernel::moving(Size::fixed(from + 4 * to) * from * FLOAT * 2));
        let (magnitude, update) = (self.adapter(1, to), low_rank(dropped.clone()));
        // With dropout the base layer runs a second time, on the dropped input.
        let base =
            if lora.dropout > 0.0 { self.apply(dropped, weight.clone(), rows * to, from) } else { result.clone() };
        let rescaled = base.clone().times(magnitude.clone()).plus(update.clone().times(magnitude).scale());
        drop((identity_and_update, weight, base, update));
        result.plus(rescaled).cast(width)
    }

    /// The experts' `weight` with an adapter for each of them merged into it: a second copy, made in each forward pass.
    pub(super) fn adapt_experts(&self, weight: Tensor, count: u64, rank: u64, (from, to): (u64, u64)) -> Tensor {
        let [down, up] = [self.adapter(count * rank, from), self.adapter(to, count * rank)];
        down.cast(weight.width).matmul(up.cast(weight.width), weight.elements, rank)
    }
}
