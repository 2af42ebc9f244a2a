//! A mixture of experts, as one grouped matrix product over the tokens sorted by expert.

use batchfit_model::architecture::{Experts, Gate, Linear, Mlp, Norm};

use super::Net;
use super::layers::{Place, fused_gate};
use crate::lora_targets::Lora;
use crate::size::Size;
use crate::torch::{FLOAT, Keeps, Kernel, LONG, Tensor};

impl Net {
    pub(super) fn mixture(&self, x: &Tensor, mlp: &Mlp, experts: Experts, norm: Norm, hidden: u64) -> Tensor {
        let tokens = x.elements / hidden;
        let own_norm = |x: Tensor| if experts.has_own_norms { self.norm(&x, norm, hidden) } else { x };
        let linear = |x: &Tensor, name, from, to| self.linear(x, Linear { name, bias: false }, from, to, Place::Block);
        let mut shares = self.route(x, experts, hidden);
        if experts.has_own_norms {
            shares = shares.also_training(&self.weight(1, hidden + experts.count));
        }
        let routed = match experts.latent_width {
            _ if experts.runs_all => self.through_all(x, mlp, experts, hidden),
            Some(width) => {
                let narrow = self.routed(&linear(x, "fc1_latent_proj", hidden, width), shares, mlp, experts, width);
                linear(&narrow, "fc2_latent_proj", width, hidden)
            }
            None => own_norm(self.routed(&own_norm(x.clone()), shares, mlp, experts, hidden)),
        };
        if experts.shared_width == 0 {
            return routed;
        }
        let mut shared = own_norm(self.dense_mlp(x, mlp, hidden, experts.shared_width));
        if experts.shared_gate {
            shared = self.apply(x.clone(), self.weight(1, hidden), tokens, hidden).map(Keeps::Output).times(shared);
        }
        routed.plus(shared)
    }

    /// Each token's share in each of its experts.
    fn route(&self, x: &Tensor, experts: Experts, hidden: u64) -> Tensor {
        let tokens = x.elements / hidden;
        let width = if experts.router_in_fp32 { FLOAT } else { x.width };
        let mut weight = self.weight(experts.count, hidden);
        if let Some(lora) = self.pass.lora.as_ref().filter(|lora| lora.rank_of_router() > 0) {
            weight = self.adapt_experts(weight, 1, lora.rank, (hidden, experts.count));
        }
        let weight = weight.cast(width);
        let logits = self.apply(x.clone().cast(width), weight, tokens * experts.count, hidden);
        let probabilities = self.with_bias(logits, experts.count, experts.router_bias).cast(FLOAT).map(Keeps::Output);
        probabilities.largest(tokens * experts.active).cast(width)
    }

    fn routed(&self, x: &Tensor, shares: Tensor, mlp: &Mlp, experts: Experts, hidden: u64) -> Tensor {
        let rows = shares.elements;
        let _order = self.tape.tensor(rows * 2, LONG);
        let sorted = x.clone().resize(rows * hidden, Keeps::Nothing);
        let mut y = self.expert_mlps(&sorted, rows, mlp, experts.count, hidden);
        // Back into the tokens' order, by an operator that keeps its source.
        y = y.map(Keeps::Input);
        y.weighted_sum(shares, experts.active).cast(x.width)
    }

    /// Each expert gets a copy of every token, scaled by its share.
    fn through_all(&self, x: &Tensor, mlp: &Mlp, experts: Experts, hidden: u64) -> Tensor {
        let copies = x.clone().resize(x.elements * experts.count, Keeps::Nothing).map(Keeps::Input);
        let rows = copies.elements / hidden;
        let both = self.grouped_linear(
            &copies,
            rows,
            experts.count,
            (hidden, 2 * mlp.width),
            false,
            Lora::rank_of_gate_and_up,
        );
        let inner = fused_gate(both.clone(), mlp.activation);
        self.grouped_linear(&inner, rows, experts.count, (mlp.width, hidden), false, Lora::rank_of_down)
            .reduce(experts.count)
    }

    fn expert_mlps(&self, x: &Tensor, rows: Size, mlp: &Mlp, count: u64, hidden: u64) -> Tensor {
        let up = |width| self.grouped_linear(x, rows, count, (hidden, width), mlp.up.bias, Lora::rank_of_gate_and_up);
        let inner = match mlp.gate {
            Gate::None => self.activate(up(mlp.width), mlp.activation),
            _ => fused_gate(up(2 * mlp.width), mlp.activation),
        };
        self.grouped_linear(&inner, rows, count, (mlp.width, hidden), mlp.down.bias, Lora::rank_of_down)
    }

    /// Autocast leaves the grouped product in the weights' type.
    fn grouped_linear(
        &self,
        x: &Tensor,
        rows: Size,
        count: u64,
        (from, to): (u64, u64),
        bias: bool,
        rank: fn(&Lora) -> u64,
    ) -> Tensor {
        let biases = bias.then(|| self.weight(count, to).embed(rows * to));
        let (mut weight, _expanded) = self.quantizable_weight(count, to, from);
        if let Some(rank) = self.pass.lora.as_ref().map(|lora| rank(lora)).filter(|&rank| rank > 0) {
            weight = self.adapt_experts(weight, count, rank, (from, to));
        }
        let product = x.clone().cast(self.pass.width).matmul(weight, rows * to, from);
        // Each row reads one expert at most.
        let or_fewer_bytes = Some(x.bytes() + product.bytes() + rows * from * to * self.pass.width);
        let product = product.computed_as(|kernel| Kernel { or_fewer_bytes, ..kernel });
        biases.iter().fold(product, Tensor::plus_in_place)
    }
}
