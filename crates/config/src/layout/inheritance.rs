//! Refuses a config that takes settings from other files, any of which may take memory.

use super::keys::{Keys, is_in_use};
use crate::node::Node;
use crate::syntax::line_of;
use crate::{ConfigError, Document};

/// The keys of Hydra, MMEngine, yacs and home-made loaders.
const PARENTS: [&str; 12] = [
    "defaults",
    "_base_",
    "_BASE_",
    "__base__",
    "base_config",
    "parent_config",
    "extends",
    "inherit*",
    "include",
    "includes",
    "import",
    "imports",
];
const ENDINGS: [&str; 3] = [".yaml", ".yml", ".toml"];

pub(super) fn check(document: &Document, keys: &Keys<'_>) -> Result<(), ConfigError> {
    let problem = format!(
        "takes settings from another file, which is not read; put them all in this one, or {}",
        keys.how_to_probe()
    );
    if let Some(offset) = document.tree.include {
        return Err(document.error(format!("the tag on line {} {problem}", line_of(&document.text, offset))));
    }
    // These two are as often a model's name.
    let is_config = |node: &Node| node.scalar().is_some_and(|path| ENDINGS.iter().any(|end| path.ends_with(end)));
    let by_ending = keys.all(&["base", "parent"]).filter(|(_, node)| is_config(node));
    let mut parents = keys.all(&PARENTS).filter(|(_, node)| names_a_file(node)).chain(by_ending);
    parents.next().map_or(Ok(()), |(key, _)| Err(keys.error(&key, problem)))
}

fn names_a_file(node: &Node) -> bool {
    // A table under such a name holds the settings itself, for YAML's aliases to refer to.
    node.entries().is_empty() && is_in_use(node) && !node.items().iter().all(is_hydras_own)
}

/// `_self_` is this file, and `hydra/` holds Hydra's logging and launching.
fn is_hydras_own(item: &Node) -> bool {
    let is_own = |name: &str| name == "_self_" || name.trim_start_matches("override ").starts_with("hydra/");
    item.scalar().map_or_else(|| item.names().into_iter().all(is_own), is_own)
}
