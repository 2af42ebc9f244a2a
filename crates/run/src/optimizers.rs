//! The optimizers that are modelled, and what other tools call theirs.

use crate::named;

named! {
    /// What updates the weights.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Optimizer, "optimizer" {
        /// AdamW, which keeps two values for each weight.
        #[default]
        AdamW = "adamw" | "adamw-torch",
        /// AdamW in one kernel, with no temporary copy of the weights.
        AdamWFused = "adamw-fused" | "adamw-torch-fused",
        /// AdamW with one byte for each value.
        AdamW8Bit = "adamw-8bit" | "adamw-bnb-8bit",
        /// Adafactor, which keeps a value for each row and column.
        Adafactor = "adafactor",
        /// Stochastic gradient descent without momentum, which keeps none.
        Sgd = "sgd",
    }
}

/// A part of another tool's name for an optimizer, and what holds as much as that. The first match counts.
const OTHER_TOOLS: [(&str, Optimizer); 6] = [
    ("8bit", Optimizer::AdamW8Bit),
    ("4bit", Optimizer::AdamW8Bit),
    ("adafactor", Optimizer::Adafactor),
    ("adamw_apex_fused", Optimizer::AdamWFused),
    ("fused_adam", Optimizer::AdamWFused),
    ("adam", Optimizer::AdamW),
];

impl Optimizer {
    /// The optimizer that stands for the one that transformers, Axolotl or the like call `name`, if any is known to.
    pub fn of_other_tool(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase().replace('-', "_");
        let alike = || OTHER_TOOLS.into_iter().find(|(part, _)| lower.contains(part)).map(|(_, optimizer)| optimizer);
        name.parse().ok().or_else(alike)
    }
}

#[cfg(test)]
mod tests {
    use super::Optimizer::{self, *};

    #[test]
    fn other_tools_names_are_told_by_what_they_hold() {
        let names = ["SGD", "paged_adamw_8bit", "adamw_torch_fused", "paged_adamw_32bit", "schedule_free_sgd", "muon"];
        assert_eq!(
            names.map(Optimizer::of_other_tool),
            [Some(Sgd), Some(AdamW8Bit), Some(AdamWFused), Some(AdamW), None, None]
        );
    }
}
