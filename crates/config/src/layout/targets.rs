//! The layers that LoRA adapts.

use batchfit_run::split_targets;

use super::keys::{Found, Keys};

/// peft's word for every linear layer but the head.
pub(super) const ALL_LINEAR: &str = "all-linear";

/// A list, one text with commas or spaces between its names, or a regex.
pub(super) fn read(keys: &Keys<'_>, names: &[&str]) -> Found<Vec<String>> {
    let Some(stated) = keys.list(names)? else { return Ok(None) };
    let targets: Vec<_> = stated.value.iter().flat_map(|text| split_targets(text)).collect();
    Ok(Some(stated.means(targets)).filter(|stated| !stated.value.is_empty()))
}
