//! Which trainer a tool's word for its task means.

use super::keys::{Keys, Stated};
use super::uncounted;
use crate::document::excerpt;
use crate::{ConfigError, Demand, Frozen, Method, Role, Rule, Trainer};

/// Any other task generates in its own way, or holds further models or sequences, and is refused.
pub(super) fn trainer(
    keys: &Keys<'_>,
    task: Option<&Stated<String>>,
    known: &[Trainer],
) -> Result<Trainer, ConfigError> {
    let Some(task) = task else { return Ok(Trainer::Sft) };
    let trainer = match task.value.as_str() {
        "pt" | "pretrain" | "classifier" | "reranker" | "cross_encoder" | "prm" => Some(Trainer::Sft),
        "ipo" | "preference" | "bco" => Some(Trainer::Dpo),
        "reward_model" => Some(Trainer::Reward),
        "gdpo" => Some(Trainer::Grpo),
        word => word.parse().ok(),
    };
    trainer.filter(|trainer| known.contains(trainer)).ok_or_else(|| {
        let what = format!("training by `{}`", excerpt(&task.value));
        match &task.key {
            Some(key) => uncounted::refusal(keys, key, &what),
            None => keys.document.error(format!("{what} is not counted for this tool; {}", keys.how_to_probe())),
        }
    })
}

/// Those that every tool has.
pub(super) const OFFLINE: [Trainer; 5] = [Trainer::Sft, Trainer::Dpo, Trainer::Kto, Trainer::Orpo, Trainer::Reward];

/// A trainer that makes the full logits. In preference training they stay, in fp32, while the reference makes its own.
///
/// KTO's second sequence is the mismatched one from which it estimates the divergence.
pub(super) fn with_full_logits(trainer: Trainer, has_adapters: bool) -> Method {
    let in_pairs = matches!(trainer, Trainer::Dpo | Trainer::Kto | Trainer::Orpo | Trainer::Reward);
    // With adapters, the reference is the same weights without them.
    let has_reference = matches!(trainer, Trainer::Dpo | Trainer::Kto) && !has_adapters;
    Method {
        in_pairs,
        logit_copies: u64::from(!matches!(trainer, Trainer::Sft | Trainer::Reward)),
        frozen: Vec::from_iter(has_reference.then(reference)),
        ..Method::default()
    }
}

/// KTO estimates its divergence from the other samples of a batch. `key` is the one that chooses it.
pub(super) fn kto_rule(trainer: Trainer, key: &str) -> Option<Rule> {
    (trainer == Trainer::Kto).then(|| Rule { key: key.to_owned(), demand: Demand::AtLeast(2) })
}

pub(super) fn reference() -> Frozen {
    Frozen { role: Role::Reference, named: None }
}

/// The model that the first of these keys names.
pub(super) fn named(keys: &Keys<'_>, names: &[&str], role: Role) -> Result<Option<Frozen>, ConfigError> {
    let name = keys.text(names)?.filter(|name| !name.value.is_empty());
    Ok(name.map(|name| Frozen { role, named: Some((name.value.clone(), name.key_or(""))) }))
}
