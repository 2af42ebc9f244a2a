//! The optimizers that are modelled, and what other tools call theirs.

use crate::named;

named! {
    /// What updates the weights.
    ///
    /// The names that transformers and Axolotl give theirs are read as the optimizer that holds as much, or more. Any
    /// other name is refused, because its state may be larger than all of these.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Optimizer, "optimizer" {
        /// AdamW, which keeps two values for each weight, in the weight's own type.
        #[default]
        AdamW = "adamw" | "adam" | "adamw-torch" | "adamw-hf" | "adagrad" | "rmsprop"
            | "schedule-free-adamw" | "schedule-free-radam" | "schedule-free-sgd",
        /// AdamW in one kernel, with no temporary copy of the weights.
        AdamWFused = "adamw-fused" | "adamw-torch-fused",
        /// AdamW with one byte for each value, except for embeddings, whose values stay in fp32.
        AdamW8Bit = "adamw-8bit" | "adamw-bnb-8bit" | "paged-adamw-8bit" | "adamw-torch-8bit" | "adamw-torch-4bit"
            | "ao-adamw-8bit" | "ao-adamw-4bit" | "ao-adamw-fp8" | "lion-8bit" | "paged-lion-8bit" | "rmsprop-bnb-8bit",
        /// AdamW whose two values are in fp32, whatever the weights are in.
        AdamW32Bit = "adamw-32bit" | "paged-adamw-32bit" | "adamw-apex-fused" | "lion-32bit" | "paged-lion-32bit"
            | "rmsprop-bnb" | "rmsprop-bnb-32bit",
        /// AdEMAMix, which keeps three values in fp32 for each weight.
        AdEMAMix = "ademamix" | "paged-ademamix-32bit" | "ademamix-8bit" | "paged-ademamix-8bit",
        /// Adafactor, which keeps a value for each row and column.
        Adafactor = "adafactor",
        /// Stochastic gradient descent without momentum, which keeps none.
        Sgd = "sgd",
        /// Stochastic gradient descent with momentum, which keeps one value for each weight.
        SgdMomentum = "sgd-momentum",
    }
}

#[cfg(test)]
mod tests {
    use super::Optimizer::{self, *};

    #[test]
    fn other_tools_names_are_read_as_what_holds_as_much_and_unknown_ones_are_refused() {
        let read = |name: &str| name.parse::<Optimizer>().ok();
        let known = ["SGD", "paged_adamw_8bit", "adamw_torch_fused", "paged_adamw_32bit", "ademamix_8bit"];
        assert_eq!(known.map(read), [Sgd, AdamW8Bit, AdamWFused, AdamW32Bit, AdEMAMix].map(Some));
        assert_eq!(["muon", "adamw_anyprecision", "grokadamw", "galore_adamw_8bit"].map(read), [None; 4]);
    }
}
