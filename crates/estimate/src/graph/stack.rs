//! A transformer's embeddings, masks and positions.

use std::rc::Rc;

use batchfit_model::architecture::{
    Activation, Block, Keys, Linear, PerLayerInputs, Positions, Rotation, Source, Stack,
};

use super::Net;
use super::block::{Context, Encoded};
use super::layers::{Place, activate};
use crate::lora_targets::Whole;
use crate::size::Size;
use crate::torch::{BOOL, FLOAT, Keeps, LONG, Tensor};

const AUDIO_KERNEL: u64 = 3;

impl Net {
    pub(super) fn token_table(&self, stack: &Stack) -> Option<Tensor> {
        match stack.source {
            Source::Tokens { vocabulary, width, .. } => Some(self.weight(vocabulary, width)),
            _ => None,
        }
    }

    /// Returns the last hidden states.
    pub(super) fn stack(
        self: &Rc<Self>,
        stack: &Stack,
        table: Option<&Tensor>,
        tokens: u64,
        encoded: Option<Encoded>,
    ) -> Tensor {
        let mut embedded = self.embed(stack, table, tokens);
        if self.pass.checkpoint_every.is_some() {
            // Or no checkpointed block of a frozen model would be differentiated.
            embedded = embedded.requiring_gradient();
        }
        let tokens = (embedded.elements.per_sample / stack.hidden as f64).round() as u64;
        let mut x = self.position(embedded.clone(), stack, tokens);
        // An encoder without a decoder embeds in a module of its own, which leaves no name behind.
        let _embedded =
            (stack.causal || matches!(stack.source, Source::Audio { .. }) || stack.embedding_norm.is_none())
                .then_some(embedded);
        if let Some(norm) = stack.embedding_norm {
            x = self.norm(&x, norm, stack.hidden);
        }
        x = self.dropout(x, stack.embedding_dropout);
        // ModernBERT's leaves the name on what comes out of that module.
        let _normed = (!stack.causal && matches!(stack.positions, Positions::Rotary { .. })).then(|| x.clone());

        let context =
            Context { per_layer_input: self.per_layer_inputs(&x, stack), ..self.context(stack, tokens, encoded) };
        let masks = self.masks(stack, &context);
        if self.pass.checkpoint_every.is_some() {
            // Each checkpointed block holds its arguments until backward.
            masks.iter().for_each(|mask| self.hand_to_caller(mask.clone()));
        }
        // Blocks that add nothing to the cache are only needed for the last token, if only its logits are.
        let reuses_keys = |block: &Block| block.attention().is_some_and(|attention| attention.keys == Keys::Reused);
        let first_short = stack.blocks.iter().position(reuses_keys).filter(|_| self.pass.last_logits_only);
        let (whole, short) = stack.blocks.split_at(first_short.unwrap_or(stack.blocks.len()));
        x = self.blocks(x, whole, &context);
        if !short.is_empty() {
            x = self.blocks(x.slice(Size::per_sample(stack.hidden)), short, &context.for_last_token());
        }
        if let Some(norm) = stack.final_norm {
            x = self.norm(&x, norm, stack.hidden);
        }
        if let Source::Tokens { width, .. } = stack.source
            && width != stack.hidden
        {
            x = self.linear(&x, Linear { name: "project_out", bias: false }, stack.hidden, width, Place::Block);
        }
        self.dropout(x, stack.final_dropout)
    }

    /// The second embedding, joined with a projection of the first. Returns one block's part of it, and its width.
    fn per_layer_inputs(&self, x: &Tensor, stack: &Stack) -> Option<(Tensor, u64)> {
        let (PerLayerInputs { vocabulary, width }, layers) = (stack.per_layer_inputs?, stack.blocks.len() as u64);
        let part = x.elements / stack.hidden * width;
        let embedded = self.weight(vocabulary, layers * width).embed(part * layers);
        let layer = Linear { name: "per_layer_model_projection", bias: false };
        let projected = self.linear(x, layer, stack.hidden, layers * width, Place::Block);
        let normed = self.norm(&projected, stack.final_norm?, width);
        drop(projected);
        Some((normed.plus(embedded).scale().slice(part), width))
    }

    /// Images and Whisper's audio have one size, and so no padding.
    pub(super) fn is_padded(&self, stack: &Stack) -> bool {
        self.pass.padded && matches!(stack.source, Source::Tokens { .. })
    }

    fn embed(&self, stack: &Stack, table: Option<&Tensor>, tokens: u64) -> Tensor {
        let hidden = stack.hidden;
        let convolve = |x: Tensor, fan_in: u64, positions: u64| {
            self.with_bias(
                self.apply(x, self.weight(hidden, fan_in), Size::per_sample(positions) * hidden, fan_in),
                hidden,
                true,
            )
        };
        match stack.source {
            Source::Tokens { vocabulary, width, token_types } => {
                let ids = self.input(Size::per_sample(tokens), LONG);
                let table = table.cloned().unwrap_or_else(|| self.weight(vocabulary, width));
                let table = self.saved_copy(Whole::Embeddings, vocabulary, width).unwrap_or(table);
                let mut x = table.embed(ids.elements * width);
                if width != hidden {
                    x = self.linear(&x, Linear { name: "project_in", bias: false }, width, hidden, Place::Block);
                }
                if token_types > 0 {
                    x = x.plus(self.weight(token_types, hidden).embed(ids.elements * hidden));
                }
                x
            }
            Source::Audio { mel_bins, frames } => {
                let features = self.input(Size::per_sample(mel_bins) * frames, self.pass.width);
                let first = activate(convolve(features, mel_bins * AUDIO_KERNEL, frames), Activation::Gelu);
                activate(convolve(first, hidden * AUDIO_KERNEL, frames / 2), Activation::Gelu)
            }
            Source::Patches { channels, image, patch } => {
                let pixels = self.input(Size::per_sample(channels) * image * image, self.pass.width);
                let patches = convolve(pixels, channels * patch * patch, (image / patch).pow(2));
                let with_class = patches.elements + Size::per_sample(hidden);
                patches.resize(with_class, Keeps::Nothing).also_training(&self.weight(1, hidden))
            }
        }
    }

    fn position(&self, x: Tensor, stack: &Stack, tokens: u64) -> Tensor {
        match stack.positions {
            Positions::Learned { rows } => {
                x.plus(self.weight(rows, stack.hidden).embed(Size::fixed(tokens) * stack.hidden))
            }
            Positions::Sinusoidal => {
                let waves = self.tape.tensor(x.elements, self.pass.width);
                x.plus(waves)
            }
            _ => x,
        }
    }

    /// One mask for full attention, one for sliding windows and one for the encoder's padding, where the blocks need them.
    fn masks(&self, stack: &Stack, context: &Context) -> Vec<Tensor> {
        let (tokens, is_eager) = (context.tokens, self.pass.eager);
        let for_each_sample = |keys: u64, is_eager: bool| {
            self.tape.tensor(Size::per_sample(tokens) * keys, if is_eager { self.pass.width } else { BOOL })
        };
        let keys = if stack.causal { self.pass.past + tokens } else { tokens };
        let mask = |sliding: bool| {
            let attention = stack.attentions().find(|attention| attention.window.is_some() == sliding)?;
            let is_eager = is_eager || attention.sinks;
            if context.padded || (stack.causal && is_eager) {
                return Some(for_each_sample(keys, is_eager));
            }
            let needed = attention.always_masked || attention.window.is_some_and(|window| keys >= window);
            needed.then(|| self.tape.tensor(Size::fixed(tokens) * keys, BOOL))
        };
        let source = context.encoded.as_ref().filter(|encoded| encoded.padded);
        let of_source = source.map(|_| for_each_sample(context.source_tokens, is_eager));
        [false, true].into_iter().filter_map(mask).chain(of_source).collect()
    }

    fn context(&self, stack: &Stack, tokens: u64, encoded: Option<Encoded>) -> Context {
        let heads = stack.attentions().next().map_or(1, |attention| attention.heads);
        let rotary = stack.attentions().map(|attention| attention.rotary).max().unwrap_or(0);
        let keys = if stack.causal { self.pass.past + tokens } else { tokens };
        let source_tokens = encoded
            .as_ref()
            .map_or(0, |encoded| (encoded.states.elements.per_sample / stack.hidden as f64).round() as u64);
        let scores = |keys: u64| Size::fixed(heads) * tokens * keys;
        let (mut angles, mut bias, mut cross_bias) = (None, None, None);
        match stack.positions {
            Positions::Rotary { .. } => {
                let in_fp32 = stack.attentions().any(|attention| attention.rotation == Rotation::ByFp32Angles);
                let both =
                    self.tape.tensor(Size::fixed(tokens) * rotary * 2, if in_fp32 { FLOAT } else { self.pass.width });
                angles = Some(both.slice(both.elements / 2));
            }
            Positions::RelativeBias { buckets } => {
                bias = Some(self.weight(buckets, heads).embed(scores(keys)));
                cross_bias = encoded.as_ref().map(|_| self.tape.tensor(scores(source_tokens), self.pass.width));
            }
            Positions::Alibi => bias = Some(self.tape.tensor(Size::per_sample(heads) * tokens * keys, self.pass.width)),
            Positions::Learned { .. } | Positions::Sinusoidal | Positions::None => {}
        }
        // A decoder's targets are padded at their ends, which no token attends to, so transformers gives it no mask.
        let padded = self.is_padded(stack) && encoded.is_none();
        let (hidden, causal) = (stack.hidden, stack.causal);
        Context {
            hidden,
            tokens,
            causal,
            padded,
            angles,
            bias,
            cross_bias,
            encoded,
            source_tokens,
            per_layer_input: None,
        }
    }
}
