//! The layers that LoRA adapts.

use batchfit_run::split_targets;

use super::keys::{Found, Keys};

/// peft's word for every linear layer but the head.
pub(super) const ALL_LINEAR: &str = "all-linear";

/// All of attention's layers, whether it is plain or latent.
pub(super) fn attention() -> Vec<String> {
    let names = ["q_proj", "k_proj", "v_proj", "o_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"];
    names.map(str::to_owned).to_vec()
}

/// A list, one text with commas or spaces between its names, or a regex.
pub(super) fn read(keys: &Keys<'_>, names: &[&str]) -> Found<Vec<String>> {
    let Some(stated) = keys.list(names)? else { return Ok(None) };
    let targets: Vec<_> = stated.value.iter().flat_map(|text| split_targets(text)).collect();
    Ok(Some(stated.means(targets)).filter(|stated| !stated.value.is_empty()))
}
