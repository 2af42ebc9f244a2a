//! Holds LoRA's targets to the layers that an estimate can adapt.

use crate::EstimateError;
use crate::graph::{Inventory, Lora};
use crate::setup::Setup;

const ALL_LINEAR: &str = "all-linear";
/// Beside those with `_proj` in them, what the families call their blocks' linear layers. Lists that are meant for
/// several families have such names, and peft passes over those that a model lacks.
const BLOCK_LAYERS: [&str; 18] = [
    "c_attn",
    "c_fc",
    "query_key_value",
    "dense",
    "dense_h_to_4h",
    "dense_4h_to_h",
    "query",
    "key",
    "value",
    "fc1",
    "fc2",
    "q",
    "k",
    "v",
    "o",
    "wi",
    "wo",
    "q_lin",
];
/// peft takes these for a mixture's experts too.
const EXPERT_LAYERS: [&str; 5] = [ALL_LINEAR, "gate_proj", "up_proj", "down_proj", "gate_up_proj"];

/// Refuses targets that adapt nothing, as peft does, or something that is not counted. Returns those that the model lacks.
pub(crate) fn check<'a>(setup: &'a Setup<'_>, inventory: &Inventory) -> Result<Vec<&'a str>, EstimateError> {
    let targets = setup.lora_targets.iter().map(String::as_str);
    let is_counted =
        |target: &&str| *target == ALL_LINEAR || inventory.linear_names.iter().any(|name| Lora::names(target, name));
    let absent: Vec<_> = targets.clone().filter(|target| !is_counted(target)).collect();
    let is_block_layer = |target: &str| {
        let is_path = target.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
        is_path && (last_name(target).contains("_proj") || BLOCK_LAYERS.contains(&last_name(target)))
    };
    let reaches_experts = |target: &&str| inventory.in_experts > 0.0 && EXPERT_LAYERS.contains(&last_name(target));

    let layers = inventory.linear_names.iter().copied().collect::<Vec<_>>().join(", ");
    let problem = if let Some(target) = targets.clone().find(reaches_experts) {
        format!(
            "peft adapts every expert for `{target}`, and that is not counted; give --lora-targets the attention's \
             layers alone, or measure it with `find --backend pytorch`"
        )
    } else if setup.lora_rank.is_some() && inventory.adapters == 0.0 {
        format!("LoRA's targets match no layer; the linear layers are {layers}")
    } else if let Some(target) = absent.iter().find(|target| !is_block_layer(target)) {
        format!(
            "LoRA on `{target}` is not counted; give --lora-targets some of {layers}, or measure it with `find \
             --backend pytorch`"
        )
    } else {
        return Ok(absent);
    };
    Err(EstimateError::new("lora-targets", problem))
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
