//! The optimizer that holds as much as the one that a config names, with its arguments.

use batchfit_run::Optimizer;

use super::keys::{Found, Keys, Stated};
use crate::document::excerpt;
use crate::node::Node;

/// Arguments that change the update, and not what is kept for it.
const WITHOUT_STATE: [&str; 15] = [
    "alpha",
    "beta2",
    "beta3",
    "betas",
    "dampening",
    "decouple",
    "eps",
    "foreach",
    "lr",
    "lr_decay",
    "nesterov",
    "t_alpha",
    "t_beta3",
    "warmup_steps",
    "weight_decay",
];

/// These keep no more than AdamW does: one moment, or two of a lower rank.
const WITHIN_ADAMW: [&str; 7] =
    ["muon", "dion", "adopt_adamw", "galore_adamw", "galore_adafactor", "apollo_adamw", "lion"];

pub(super) fn read(keys: &Keys<'_>, names: &[&str], default: Option<Optimizer>) -> Found<Optimizer> {
    let expected = "an optimizer whose state is known, such as adamw_torch, adamw_8bit, adafactor or sgd";
    let bounded = |text: &str| WITHIN_ADAMW.contains(&text.trim_end_matches("_layerwise")).then_some(Optimizer::AdamW);
    let named = keys
        .parsed(names, expected, |text| text.parse().ok().or_else(|| bounded(text)))?
        .or(default.map(Stated::assumed));
    let Some((key, node)) = keys.all(&["optim_args"]).next() else { return Ok(named) };
    let optimizer = named.as_ref().map_or(Optimizer::AdamW, |named| named.value);
    let mut with_arguments = None;
    for argument in argument_names(node) {
        match (argument, optimizer) {
            ("momentum", Optimizer::Sgd | Optimizer::SgdMomentum) => with_arguments = Some(Optimizer::SgdMomentum),
            // Each makes a third value at most: for AdamW `amsgrad`, and for RMSprop the other two together.
            ("amsgrad" | "momentum" | "centered", Optimizer::AdamW | Optimizer::AdamWFused) => {
                with_arguments = Some(Optimizer::AdEMAMix);
            }
            // Adafactor alone keeps a first moment only if it is given this.
            ("beta1", _) if optimizer != Optimizer::Adafactor => {}
            _ if WITHOUT_STATE.contains(&argument) => {}
            _ => {
                let problem =
                    format!("has `{}`, which may enlarge the optimizer's state; remove it", excerpt(argument));
                return Err(keys.error(&key, problem));
            }
        }
    }
    Ok(with_arguments.map(|optimizer| Stated::at(key, optimizer)).or(named))
}

/// Of a table, or of a text such as `momentum=0.9, nesterov=true`.
fn argument_names(node: &Node) -> Vec<&str> {
    let pairs = node.items().iter().filter_map(Node::scalar).flat_map(|text| text.split(','));
    let names = pairs.map(|pair| pair.split_once('=').map_or(pair, |(name, _)| name).trim());
    names.filter(|name| !name.is_empty()).chain(node.names()).collect()
}
