//! Operators: what each makes, what it keeps for backward, and what its backward makes. They follow the CUDA kernels.

use super::autograd::Flow;
use super::{BOOL, FLOAT, Holding, Kernel, LONG, Math, Tensor, Width};
use crate::size::Size;

/// Attention's backward makes the scores again, and then four products where forward has two.
const ATTENTION_BACKWARD: f64 = 2.5;

/// What an operator needs for its backward.
#[derive(Clone, Copy)]
pub(crate) enum Keeps {
    Nothing,
    /// GELU, SiLU, clamp.
    Input,
    /// ReLU, tanh, sigmoid, softmax.
    Output,
}

impl Tensor {
    fn new_gradient(&self) -> (&Self, Flow) {
        (self, Flow::New(self.bytes()))
    }

    /// An operator with one input, whose output has `elements`.
    pub(crate) fn resize(self, elements: Size, keeps: Keeps) -> Self {
        let output = self.tape.tensor(elements, self.width).made_from([self.new_gradient()]);
        match keeps {
            Keeps::Nothing => output,
            Keeps::Input => output.saving(&self),
            Keeps::Output => output.clone().saving(&output),
        }
    }

    pub(crate) fn map(self, keeps: Keeps) -> Self {
        let elements = self.elements;
        self.resize(elements, keeps)
    }

    /// With an output of this `width`. CUDA's backward first multiplies the gradient by the output, in a tensor of its own.
    pub(crate) fn softmax(self, width: Width) -> Self {
        let output = self.tape.tensor(self.elements, width).made_from([self.new_gradient()]);
        output.clone().saving(&output).with_scratch(output.bytes())
    }

    /// Multiplies by a number.
    pub(crate) fn scale(self) -> Self {
        self.map(Keeps::Nothing)
    }

    /// Adds a number, or makes a contiguous copy.
    pub(crate) fn copy(self) -> Self {
        self.tape.tensor(self.elements, self.width).made_from([(&self, Flow::Through)])
    }

    /// Its backward is a lower power and two products.
    pub(crate) fn pow(self) -> Self {
        let bytes = self.bytes();
        self.map(Keeps::Input).with_scratch(bytes * 2)
    }

    pub(crate) fn cast(self, width: Width) -> Self {
        if width == self.width { self } else { self.tape.tensor(self.elements, width).made_from([self.new_gradient()]) }
    }

    /// A weight in another type, held as a weight.
    pub(crate) fn cast_weight(self, width: Width) -> Self {
        self.tape.held_as(Holding::Weights, self.elements, width).made_from([self.new_gradient()])
    }

    /// A sum or a mean over a dimension of `length`.
    pub(crate) fn reduce(self, length: u64) -> Self {
        let elements = self.elements / length;
        self.resize(elements, Keeps::Nothing)
    }

    /// A view of a part. Its backward fills a tensor as large as the whole.
    pub(crate) fn slice(&self, elements: Size) -> Self {
        self.view(elements).made_from([self.new_gradient()])
    }

    /// Views of parts that together make the whole. Their gradients are joined at once.
    pub(crate) fn split<const N: usize>(self, parts: [Size; N]) -> [Self; N] {
        let whole = self.slice(self.elements);
        parts.map(|elements| whole.view(elements).made_from([(&whole, Flow::Piece)]))
    }

    fn view(&self, elements: Size) -> Self {
        let mut view = self.clone();
        view.elements = elements;
        view
    }

    pub(crate) fn cat(self, other: Self) -> Self {
        let output = self.tape.tensor(self.elements + other.elements, self.width.max(other.width));
        output.made_from([(&self, Flow::Through), (&other, Flow::Through)])
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let output = self.broadcast_with(&other);
        let bytes = output.bytes();
        let flow = |input: &Self| if input.bytes() == bytes { Flow::Through } else { Flow::New(input.bytes()) };
        output.made_from([(&self, flow(&self)), (&other, flow(&other))])
    }

    /// `self += other`
    pub(crate) fn plus_in_place(self, other: &Self) -> Self {
        self.tape.run(Kernel::moving(self.bytes() * 2 + other.bytes()));
        self.clone().made_from([(&self, Flow::Through), (other, Flow::Through)])
    }

    pub(crate) fn times(self, other: Self) -> Self {
        let output = self.broadcast_with(&other);
        let bytes = output.bytes();
        // A gradient is first made in the output's shape and type, and only then summed or cast.
        let converted = [&self, &other].into_iter().filter(|input| input.needs_gradient() && input.bytes() != bytes);
        let scratch = bytes * converted.count() as u64;
        product(output, &self, &other).with_scratch(scratch)
    }

    fn broadcast_with(&self, other: &Self) -> Self {
        self.tape.tensor(self.elements.broadcast(other.elements), self.width.max(other.width))
    }

    /// A matrix product, each of whose `elements` is a sum of `terms`.
    pub(crate) fn matmul(self, other: Self, elements: Size, terms: u64) -> Self {
        let width = self.width;
        let output = product(self.tape.tensor(elements, width), &self, &other);
        output.made_by(|kernel| Kernel { flops: elements * terms * 2, width, ..kernel }, 1.0)
    }

    /// Says that the product which has just made this tensor is of another kind, or has other operands than it seems.
    pub(crate) fn computed_as(self, amend: impl FnOnce(Kernel) -> Kernel) -> Self {
        self.made_by(amend, 1.0)
    }

    /// Lets the operator that made this tensor also give `parameter` its gradient, as a fused bias gets its own.
    pub(crate) fn also_training(self, parameter: &Self) -> Self {
        self.clone().made_from([(&self, Flow::Through), parameter.new_gradient()])
    }

    /// Looks rows of this table up.
    pub(crate) fn embed(self, elements: Size) -> Self {
        let rows = self.resize(elements, Keeps::Nothing);
        let bytes = rows.bytes() * 2;
        rows.made_by(|kernel| Kernel { bytes, ..kernel }, 1.0)
    }

    /// Layer norm or batch norm, with a mean and a deviation for each of `groups`.
    pub(crate) fn normalize(self, groups: Size, affine: &Self) -> Self {
        let output = self.tape.tensor(self.elements, self.width);
        let statistics = self.tape.tensor(groups * 2, FLOAT);
        output.made_from([self.new_gradient(), affine.new_gradient()]).saving(&self).saving(&statistics)
    }

    pub(crate) fn dropout(self) -> Self {
        let mask = self.tape.tensor(self.elements, BOOL);
        self.scale().saving(&mask)
    }

    /// The largest entries, as `max` and `topk` give them, with their indices.
    pub(crate) fn largest(self, elements: Size) -> Self {
        let indices = self.tape.tensor(elements, LONG);
        self.resize(elements, Keeps::Nothing).saving(&indices)
    }

    pub(crate) fn max_pool(self, elements: Size) -> Self {
        self.clone().largest(elements).saving(&self)
    }

    /// Sums each `count` rows, weighted by `shares`. In training that goes a chunk at a time, so the product is never
    /// whole, but the chunks' gradients are copied into one.
    pub(crate) fn weighted_sum(self, shares: Self, count: u64) -> Self {
        if !self.needs_gradient() {
            return self.clone().times(shares).reduce(count).cast(self.width);
        }
        product(self.tape.tensor(self.elements / count, self.width), &self, &shares).with_scratch(self.bytes())
    }

    /// Flash or memory-efficient attention. Of the scores it keeps one number for each of the `rows`.
    pub(crate) fn fused_attention(
        self,
        [key, value]: [Self; 2],
        bias: Option<Self>,
        (output, rows): (Size, Size),
        (math, flops): (Math, Size),
    ) -> Self {
        let statistics = self.tape.tensor(rows, FLOAT);
        // The bias gets a gradient for each sample, which is then summed.
        let full_bias = bias.iter().filter(|bias| bias.needs_gradient() && bias.elements.per_sample == 0.0);
        let scratch =
            full_bias.map(|bias| Size { fixed: 0.0, per_sample: bias.bytes().fixed }).next().unwrap_or_default();
        let inputs = [&self, &key, &value].into_iter().chain(&bias);
        let output = self.tape.tensor(output, self.width).made_from(inputs.clone().map(Self::new_gradient));
        // One backward kernel makes all the gradients.
        let gradients = inputs.clone().filter(|input| input.needs_gradient()).count().max(1) as f64;
        let attention = |kernel| Kernel { flops, math, width: self.width, ..kernel };
        let output = output.made_by(attention, ATTENTION_BACKWARD / gradients);
        inputs.chain([&statistics, &output]).fold(output.clone(), Self::saving).with_scratch(scratch)
    }

    /// The loss of these hidden states under the head's `weight`, a `chunk` of logits at a time. Liger makes the gradients
    /// at once and keeps them; the others make them in backward.
    pub(crate) fn fused_loss(self, weight: Self, chunk: Size, logits: Kernel) -> Self {
        let gradient_of = |input: &Self| input.needs_gradient().then(|| self.tape.tensor(input.elements, FLOAT));
        let gradients = [gradient_of(&self), gradient_of(&weight)];
        drop(self.tape.tensor(chunk, 1));
        let loss = self.tape.tensor(Size::fixed(1), FLOAT).made_from([self.new_gradient(), weight.new_gradient()]);
        let loss = loss.made_by(|_| logits, 1.0);
        // TRL's and Cut Cross Entropy make the logits a second time.
        self.tape.run(logits);
        gradients.iter().flatten().chain([&self]).fold(loss, Self::saving).with_scratch(chunk)
    }

    /// Log-softmax, and the mean of the labels' entries.
    pub(crate) fn cross_entropy(self) -> Self {
        self.map(Keeps::Output).resize(Size::fixed(1), Keeps::Input)
    }
}

/// Each factor is kept only for the other's gradient, so a frozen layer keeps no input.
fn product(output: Tensor, left: &Tensor, right: &Tensor) -> Tensor {
    let output = output.made_from([left.new_gradient(), right.new_gradient()]);
    let kept = [(left, right), (right, left)].into_iter().filter(|(_, other)| other.needs_gradient());
    kept.fold(output, |output, (factor, _)| output.saving(factor))
}
