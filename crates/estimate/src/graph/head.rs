//! From the last hidden states to the output and the loss.

use batchfit_model::architecture::{Linear, Logits, Output, Source, Stack};

use super::Net;
use super::fused_loss::chunk_bytes;
use super::layers::{Place, activate};
use crate::lora_targets::Whole;
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Keeps, Kernel, LONG, Tensor};

impl Net {
    pub(super) fn head(
        &self,
        output: Output,
        stack: &Stack,
        hidden: Tensor,
        table: Option<Tensor>,
        alone: bool,
    ) -> Tensor {
        let (vocabulary, width) = match stack.source {
            Source::Tokens { vocabulary, width, .. } => (vocabulary, width),
            _ => (0, stack.hidden),
        };
        let dense = |x: &Tensor, bias| self.linear(x, Linear { name: "dense", bias }, width, width, Place::Head);
        let transformed = |x: &Tensor, bias| match stack.blocks.first().and_then(|block| Some((block.norm, block.mlp?)))
        {
            Some((norm, mlp)) => self.norm(&activate(dense(x, bias), mlp.activation), norm, width),
            None => dense(x, bias),
        };
        let one_position = || hidden.slice(Size::per_sample(width));
        if let (Output::LanguageModel { tied, .. }, true) = (output, self.pass.fused_loss) {
            let original = table.filter(|_| tied).unwrap_or_else(|| self.weight(vocabulary, width));
            return self.fused_loss(
                hidden,
                self.saved_copy(Whole::Head, vocabulary, width).unwrap_or(original),
                vocabulary,
                width,
            );
        }
        let over_vocabulary = |x: Tensor, tied: bool| {
            self.tape.enter_head();
            let logits = x.elements / width * vocabulary;
            match table.filter(|_| tied) {
                Some(table) => {
                    self.apply(x, self.saved_copy(Whole::Head, vocabulary, width).unwrap_or(table), logits, width)
                }
                None => self.linear(&x, Linear { name: "lm_head", bias: false }, width, vocabulary, Place::Head),
            }
        };
        match output {
            Output::LanguageModel { tied, logits: treatment, bias_buffer } => {
                let mut logits =
                    over_vocabulary(if self.pass.last_logits_only { one_position() } else { hidden.clone() }, tied);
                logits = match treatment {
                    Logits::Plain => logits,
                    Logits::Scaled => logits.scale(),
                    Logits::Capped => logits.scale().map(Keeps::Output).scale(),
                };
                if bias_buffer {
                    logits = logits.plus(self.tape.tensor(Size::fixed(vocabulary), self.pass.width));
                }
                self.loss(logits, vocabulary, alone)
            }
            Output::MaskedLm { tied, dense_bias, bias } => {
                let logits = over_vocabulary(transformed(&hidden, dense_bias), tied);
                self.loss(self.with_bias(logits, vocabulary, bias), vocabulary, false)
            }
            Output::DeepClassifier { labels, per_token, dense_bias } => {
                let read = if per_token { hidden.clone() } else { one_position() };
                self.classify(&transformed(&read, dense_bias), width, labels, true)
            }
            Output::Classifier { labels, pooler, bias } => {
                let pooled = if pooler { dense(&one_position(), true).map(Keeps::Output) } else { one_position() };
                self.classify(&pooled, width, labels, bias)
            }
            Output::TokenClassifier { labels, bias } => self.classify(&hidden, width, labels, bias),
            Output::Hidden { pooler } => {
                let pooled = pooler.then(|| dense(&one_position(), true).map(Keeps::Output));
                self.any_loss(hidden, pooled)
            }
        }
    }

    fn fused_loss(&self, hidden: Tensor, weight: Tensor, vocabulary: u64, width: u64) -> Tensor {
        self.tape.enter_head();
        self.input(hidden.elements / width, LONG);
        let chunk = chunk_bytes(hidden.elements, self.pass.tokens, vocabulary, hidden.width, self.pass.kernels);
        // Each product writes a chunk of logits or reads one, and reads the whole head.
        let operand = if self.pass.autocast { HALF } else { hidden.width };
        let (logits, chunks) = (hidden.elements / width * vocabulary, vocabulary.div_ceil(2 * width));
        let bytes = logits * operand * 2 / chunks + weight.elements * operand;
        let product = Kernel { flops: logits * width * 2 / chunks, width: operand, ..Kernel::moving(bytes) };
        hidden.fused_loss(weight, chunk, product.repeated(chunks as f64))
    }

    pub(super) fn classify(&self, x: &Tensor, width: u64, labels: u64, bias: bool) -> Tensor {
        self.tape.enter_head();
        self.loss(self.linear(x, Linear { name: "classifier", bias }, width, labels, Place::Head), labels, false)
    }

    /// A model with no head has no loss of its own, so the sum of its outputs stands in.
    pub(super) fn any_loss(&self, hidden: Tensor, pooled: Option<Tensor>) -> Tensor {
        let sum = |x: Tensor| x.resize(Size::fixed(1), Keeps::Nothing);
        if self.pass.training { pooled.map(sum).into_iter().fold(sum(hidden), Tensor::plus) } else { hidden }
    }

    fn loss(&self, logits: Tensor, classes: u64, in_fp32: bool) -> Tensor {
        if !self.pass.training {
            return logits;
        }
        self.input(logits.elements / classes, LONG);
        if self.pass.keep_outputs {
            self.hand_to_caller(logits.clone());
        }
        let width = if in_fp32 || self.pass.autocast { FLOAT } else { logits.width };
        logits.clone().cast(width).cross_entropy()
    }
}
