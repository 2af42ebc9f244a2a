//! Weights, linear layers, norms and MLPs.

use batchfit_model::architecture::{Activation, Gate, Linear, Mlp, Norm, NormKind};

use super::{Inventory, Net, Weight};
use crate::lora_targets::Whole;
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Holding, Keeps, Kernel, Tensor, Width};

/// Where a linear layer stands, which decides whether LoRA and quantisation reach it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Makes queries or values, so LoRA adapts it by default.
    QueryOrValue,
    Block,
    Head,
}

impl Net {
    /// A matrix of the base model; a vector has one row.
    pub(super) fn weight(&self, rows: u64, columns: u64) -> Tensor {
        self.parameter((rows, columns), self.pass.width, self.pass.lora.is_none(), |inventory| {
            &mut inventory.parameters
        })
    }

    /// Enters a tensor of weights in the inventory, and in the count that `count_of` picks.
    pub(super) fn parameter(
        &self,
        (rows, columns): (u64, u64),
        width: Width,
        can_train: bool,
        count_of: fn(&mut Inventory) -> &mut f64,
    ) -> Tensor {
        let (elements, is_trained) = (Size::fixed(rows) * columns, can_train && self.pass.training);
        if !self.tape.is_recomputing() {
            let mut inventory = self.inventory.borrow_mut();
            *count_of(&mut inventory) += elements.fixed;
            inventory.factored += if is_trained { (rows + columns) as f64 } else { 0.0 };
            inventory.weights.push(Weight { elements: elements.fixed, width, is_quantized: false, is_trained });
        }
        self.tape.parameter(elements, width, is_trained)
    }

    /// A weight that bitsandbytes would quantise. It is expanded again, a matrix at a time, whenever it is used.
    pub(super) fn quantizable_weight(&self, matrices: u64, rows: u64, columns: u64) -> (Tensor, Option<Tensor>) {
        let is_quantized = self.pass.quantized && (matrices == 1 || self.pass.experts_quantized);
        let weight = self.weight(matrices * rows, columns);
        if !self.tape.is_recomputing() {
            let mut inventory = self.inventory.borrow_mut();
            inventory.in_linear_layers += weight.elements.fixed;
            inventory.in_experts += if matrices > 1 { weight.elements.fixed } else { 0.0 };
            inventory.weights.iter_mut().next_back().into_iter().for_each(|last| last.is_quantized = is_quantized);
        }
        let expanded = || self.tape.held_as(Holding::Weights, Size::fixed(rows) * columns, self.pass.width);
        (weight, is_quantized.then(expanded))
    }

    /// Casts an operand of a product, as autocast does.
    pub(super) fn operand(&self, x: Tensor) -> Tensor {
        if self.pass.autocast { x.cast(HALF) } else { x }
    }

    /// `x @ weight`, with `elements` in the result, each a sum of `terms`.
    pub(super) fn apply(&self, x: Tensor, weight: Tensor, elements: Size, terms: u64) -> Tensor {
        if !self.pass.autocast {
            return x.matmul(weight, elements, terms);
        }
        if weight.width == HALF {
            return self.operand(x).matmul(weight, elements, terms);
        }
        // Autocast caches the copies of weights that can be trained, until the forward pass ends.
        let cached = !self.tape.is_recomputing() && (self.pass.lora.is_none() || weight.needs_gradient());
        let weight = weight.cast_weight(HALF);
        if cached {
            self.until_forward_ends.borrow_mut().push(weight.clone());
        }
        self.operand(x).matmul(weight, elements, terms)
    }

    pub(super) fn with_bias(&self, x: Tensor, length: u64, bias: bool) -> Tensor {
        if bias { x.also_training(&self.weight(1, length)) } else { x }
    }

    pub(super) fn linear(&self, x: &Tensor, layer: Linear, from: u64, to: u64, place: Place) -> Tensor {
        let rows = x.elements / from;
        let (weight, expanded) = match place {
            Place::Head => {
                let original = self.weight(to, from);
                (self.saved_copy(Whole::Head, to, from).unwrap_or(original), None)
            }
            _ => self.quantizable_weight(1, to, from),
        };
        let result = match expanded {
            // bitsandbytes answers in its input's type, whatever autocast says, and keeps no copy of the weight.
            Some(expanded) => {
                // It computes in 16 bits, so it first expands the weight to that, and casts wider activations both ways.
                let casts = if x.width == HALF { Size::default() } else { rows * (from + to) * (FLOAT + HALF) };
                let expanding = Kernel::moving(weight.elements * (1 + HALF) + casts);
                let result = x.clone().matmul(weight, rows * to, from).with_scratch(expanded.bytes());
                result.computed_as(|kernel| Kernel { width: HALF, ..kernel }).also_running(expanding)
            }
            None => self.apply(x.clone(), weight, rows * to, from),
        };
        let result = self.with_bias(result, to, layer.bias);
        let Some(lora) = &self.pass.lora else { return result };
        self.inventory.borrow_mut().linear_names.insert(layer.name);
        let is_adapted = match place {
            Place::Head => lora.adapts_head(layer.name),
            _ => lora.adapts(self.block_index.get(), layer.name, place == Place::QueryOrValue),
        };
        if is_adapted { self.adapt(lora, x, result, (from, to)) } else { result }
    }

    fn norm_weight(&self, length: u64) -> Tensor {
        let original = self.weight(1, length);
        self.saved_copy(Whole::Norms, 1, length).unwrap_or(original)
    }

    /// CUDA's autocast takes powers in fp32, and the rest of the formula follows.
    pub(super) fn activate(&self, x: Tensor, activation: Activation) -> Tensor {
        match activation {
            Activation::ReluSquared if self.pass.autocast => x.map(Keeps::Output).cast(FLOAT).pow(),
            Activation::GeluWrittenOut if self.pass.autocast => written_out_gelu(&x, FLOAT),
            _ => activate(x, activation),
        }
    }

    pub(super) fn dropout(&self, x: Tensor, rate: f64) -> Tensor {
        if self.pass.training && rate > 0.0 { x.dropout() } else { x }
    }

    pub(super) fn norm(&self, x: &Tensor, norm: Norm, length: u64) -> Tensor {
        let inverse_root = |x: Tensor| x.pow().reduce(length).map(Keeps::Output);
        let normalized = |x: Tensor| x.clone().times(inverse_root(x));
        // Autocast runs a layer norm in fp32.
        let raised = || if self.pass.autocast { x.clone().cast(FLOAT) } else { x.clone() };
        match norm.kind {
            NormKind::Layer => raised().normalize(x.elements / length, &self.norm_weight(2 * length)),
            NormKind::LayerWithoutBias => raised().normalize(x.elements / length, &self.norm_weight(length)),
            NormKind::Rms => {
                let in_fp32 = normalized(x.clone().cast(FLOAT));
                self.norm_weight(length).times(in_fp32.clone().cast(x.width))
            }
            NormKind::RmsWeightedInFp32 => {
                normalized(x.clone().cast(FLOAT)).times(self.norm_weight(length).cast(FLOAT)).cast(x.width)
            }
            NormKind::RmsVarianceInFp32 => {
                let scaled = x.clone().times(inverse_root(x.clone().cast(FLOAT))).cast(self.pass.width);
                self.norm_weight(length).times(scaled)
            }
        }
    }

    /// The MLP of a block, `width` wide, without the dropout of its output.
    pub(super) fn dense_mlp(&self, x: &Tensor, mlp: &Mlp, hidden: u64, width: u64) -> Tensor {
        let project = |layer, to| self.linear(x, layer, hidden, to, Place::Block);
        let inner = match mlp.gate {
            Gate::None => self.activate(project(mlp.up, width), mlp.activation),
            Gate::Separate(gate) => self.activate(project(gate, width), mlp.activation).times(project(mlp.up, width)),
            Gate::Fused => fused_gate(project(mlp.up, 2 * width), mlp.activation),
        };
        self.linear(&self.dropout(inner, mlp.inner_dropout), mlp.down, width, hidden, Place::Block)
    }
}

/// Takes the gate from the first half of `x`, and applies it to the second.
pub(super) fn fused_gate(x: Tensor, activation: Activation) -> Tensor {
    let half = x.elements / 2;
    if activation == Activation::ClampedSwiglu {
        let (gate, up) = (x.slice(half).map(Keeps::Input), x.slice(half).map(Keeps::Input));
        let gated = activate(gate.clone(), Activation::QuickGelu);
        return up.clone().copy().times(gated);
    }
    let [gate, up] = x.split([half, half]);
    activate(gate, activation).times(up)
}

pub(super) fn activate(x: Tensor, activation: Activation) -> Tensor {
    let input = || x.clone();
    match activation {
        Activation::Gelu | Activation::GeluTanh | Activation::Silu => input().map(Keeps::Input),
        Activation::Relu => input().map(Keeps::Output),
        Activation::ReluSquared => input().map(Keeps::Output).pow(),
        Activation::QuickGelu | Activation::ClampedSwiglu => input().times(input().scale().map(Keeps::Output)),
        Activation::GeluWrittenOut => written_out_gelu(&x, x.width),
    }
}

/// `0.5 x (1 + tanh(c (x + k x³)))`, with the power taken in `power_width`.
fn written_out_gelu(x: &Tensor, power_width: Width) -> Tensor {
    let half = x.clone().scale();
    half.times(x.clone().plus(x.clone().cast(power_width).pow().scale()).scale().map(Keeps::Output).copy())
}
