//! Weights, linear layers with their adapters, norms and MLPs.

use batchfit_model::architecture::{Activation, Gate, Linear, Mlp, Norm, NormKind};

use super::{Lora, Net};
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Holding, Keeps, Tensor};

/// Where a linear layer stands, which decides whether LoRA and quantisation reach it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Makes queries or values, so LoRA adapts it by default.
    QueryOrValue,
    Block,
    Head,
}

impl Lora {
    /// As peft matches: a target is the end of a module's path.
    pub(crate) fn names(target: &str, module: &str) -> bool {
        let ends_with =
            |path: &str, end: &str| path.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        ends_with(module, target) || ends_with(target, module)
    }

    fn adapts(&self, module: &str, place: Place) -> bool {
        match self.targets.as_slice() {
            [] => place == Place::QueryOrValue,
            targets => targets
                .iter()
                .any(|target| Self::names(target, module) || (target == "all-linear" && place != Place::Head)),
        }
    }
}

impl Net {
    /// A matrix of the base model; a vector has one row.
    pub(super) fn weight(&self, rows: u64, columns: u64) -> Tensor {
        let trainable = self.pass.training && self.pass.lora.is_none();
        self.note(rows, columns, trainable, |inventory, count| inventory.parameters += count);
        self.tape.parameter(Size::fixed(rows) * columns, self.pass.width, trainable)
    }

    /// peft keeps adapters in fp32, whatever the base model's type.
    fn adapter(&self, rows: u64, columns: u64) -> Tensor {
        self.note(rows, columns, true, |inventory, count| inventory.adapters += count);
        self.tape.parameter(Size::fixed(rows) * columns, FLOAT, self.pass.training)
    }

    fn note(&self, rows: u64, columns: u64, trainable: bool, count_as: impl FnOnce(&mut super::Inventory, f64)) {
        if self.tape.is_recomputing() {
            return;
        }
        let (mut inventory, count) = (self.inventory.borrow_mut(), rows as f64 * columns as f64);
        count_as(&mut inventory, count);
        if trainable {
            inventory.factored += (rows + columns) as f64;
            inventory.largest_trainable = inventory.largest_trainable.max(count);
        }
    }

    /// A weight that bitsandbytes would quantise. It is expanded again, a matrix at a time, whenever it is used.
    pub(super) fn quantizable_weight(&self, matrices: u64, rows: u64, columns: u64) -> (Tensor, Option<Tensor>) {
        self.note(matrices * rows, columns, false, |inventory, count| {
            inventory.in_linear_layers += count;
            inventory.in_experts += if matrices > 1 { count } else { 0.0 };
        });
        let expanded = || self.tape.held_as(Holding::Weights, Size::fixed(rows) * columns, self.pass.width);
        let is_quantized = self.pass.quantized && (matrices == 1 || self.pass.experts_quantized);
        (self.weight(matrices * rows, columns), is_quantized.then(expanded))
    }

    /// Casts an operand of a product, as autocast does.
    pub(super) fn operand(&self, x: Tensor) -> Tensor {
        if self.pass.autocast { x.cast(HALF) } else { x }
    }

    /// `x @ weight`, with `elements` in the result.
    pub(super) fn apply(&self, x: Tensor, weight: Tensor, elements: Size) -> Tensor {
        if !self.pass.autocast {
            return x.matmul(weight, elements);
        }
        // Autocast caches the copies of weights that can be trained, until the forward pass ends.
        let cached = !self.tape.is_recomputing() && (self.pass.lora.is_none() || weight.needs_gradient());
        let weight = weight.cast_weight(HALF);
        if cached {
            self.until_forward_ends.borrow_mut().push(weight.clone());
        }
        self.operand(x).matmul(weight, elements)
    }

    pub(super) fn with_bias(&self, x: Tensor, length: u64, bias: bool) -> Tensor {
        if bias { x.also_training(&self.weight(1, length)) } else { x }
    }

    pub(super) fn linear(&self, x: &Tensor, layer: Linear, from: u64, to: u64, place: Place) -> Tensor {
        let rows = x.elements / from;
        let (weight, expanded) = match place {
            Place::Head => (self.weight(to, from), None),
            _ => self.quantizable_weight(1, to, from),
        };
        let result = self.with_bias(self.apply(x.clone(), weight, rows * to), to, layer.bias);
        drop(expanded);
        let Some(lora) = &self.pass.lora else { return result };
        self.inventory.borrow_mut().linear_names.insert(layer.name);
        if !lora.adapts(layer.name, place) {
            return result;
        }
        // Each adapted layer keeps an fp32 copy of its input, so LoRA on every layer can cost more than no LoRA.
        let (width, x) = (result.width, x.clone().cast(FLOAT));
        let narrow = self.apply(self.dropout(x.clone(), lora.dropout), self.adapter(lora.rank, from), rows * lora.rank);
        let update = self.apply(narrow, self.adapter(to, lora.rank), rows * to).scale();
        result.plus(update).cast(width)
    }

    pub(super) fn dropout(&self, x: Tensor, rate: f64) -> Tensor {
        if self.pass.training && rate > 0.0 { x.dropout() } else { x }
    }

    pub(super) fn norm(&self, x: &Tensor, norm: Norm, length: u64) -> Tensor {
        let inverse_root = |x: Tensor| x.pow().reduce(length).map(Keeps::Output);
        let normalized = |x: Tensor| x.clone().times(inverse_root(x));
        match norm.kind {
            NormKind::Layer => x.clone().normalize(x.elements / length, &self.weight(1, 2 * length)),
            NormKind::Rms => {
                let in_fp32 = normalized(x.clone().cast(FLOAT));
                self.weight(1, length).times(in_fp32.clone().cast(x.width))
            }
            NormKind::RmsWeightedInFp32 => {
                normalized(x.clone().cast(FLOAT)).times(self.weight(1, length).cast(FLOAT)).cast(x.width)
            }
            NormKind::RmsVarianceInFp32 => {
                let scaled = x.clone().times(inverse_root(x.clone().cast(FLOAT))).cast(self.pass.width);
                self.weight(1, length).times(scaled)
            }
        }
    }

    /// The MLP of a block, `width` wide, without the dropout of its output.
    pub(super) fn dense_mlp(&self, x: &Tensor, mlp: &Mlp, hidden: u64, width: u64) -> Tensor {
        let project = |layer, to| self.linear(x, layer, hidden, to, Place::Block);
        let inner = match mlp.gate {
            Gate::None => activate(project(mlp.up, width), mlp.activation),
            Gate::Separate(gate) => activate(project(gate, width), mlp.activation).times(project(mlp.up, width)),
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
        // 0.5 x (1 + tanh(c (x + k x³)))
        Activation::GeluWrittenOut => {
            let half = input().scale();
            half.times(input().plus(input().pow().scale()).scale().map(Keeps::Output).copy())
        }
    }
}
