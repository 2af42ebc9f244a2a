//! Which layers peft adapts, and which it trains whole.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use batchfit_run::{is_experts_tensor, is_regex};
use fancy_regex::{Regex, RegexBuilder};

use crate::EstimateError;
use crate::graph::Inventory;
use crate::setup::Setup;

const ALL_LINEAR: &str = "all-linear";
const ROUTER: &str = "mlp.gate";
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
/// Where the families keep their blocks. A regex adapts a layer if it matches the layer's path under any of these.
const LISTS_OF_BLOCKS: [&str; 12] = [
    "model.layers",
    "layers",
    "model.language_model.layers",
    "transformer.h",
    "gpt_neox.layers",
    "model.encoder.layers",
    "model.decoder.layers",
    "encoder.layer",
    "bert.encoder.layer",
    "roberta.encoder.layer",
    "distilbert.transformer.layer",
    "vit.layers",
];
/// The paths of embeddings, and of heads that may be tied to them. Adapters on those are not counted.
const OUTSIDE_BLOCKS: [&str; 14] = [
    "model.embed_tokens",
    "model.language_model.embed_tokens",
    "model.decoder.embed_tokens",
    "model.encoder.embed_tokens",
    "transformer.wte",
    "transformer.word_embeddings",
    "gpt_neox.embed_in",
    "bert.embeddings.word_embeddings",
    "roberta.embeddings.word_embeddings",
    "shared",
    "lm_head",
    "lm_head.decoder",
    "proj_out",
    "cls.predictions.decoder",
];
/// What a regex of ordinary targets needs is a hundredth of this.
const MOST_BACKTRACKS: usize = 20_000;
const EMBEDDINGS: [&str; 5] = ["embed_tokens", "wte", "embed_in", "word_embeddings", "shared"];
const HEADS: [&str; 5] = ["lm_head", "embed_out", "classifier", "pre_classifier", "score"];

/// What `modules_to_save` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whole {
    Embeddings,
    Head,
    /// All of them, whichever is named.
    Norms,
}

/// peft's config.
#[derive(Debug)]
pub(crate) struct Lora {
    pub rank: u64,
    pub dropout: f64,
    pub dora: bool,
    pub saved: Vec<Whole>,
    /// With no regex either, the targets are peft's default: the queries and the values.
    names: Vec<String>,
    regexes: Vec<Regex>,
    /// What the regexes say of a layer, by its block and its name. An estimate asks many times.
    matched: RefCell<HashMap<(usize, &'static str), bool>>,
    /// A regex has taken too long, and from then on is taken to match everything.
    gave_up: Cell<bool>,
    /// The experts' own tensors that are named, as in peft's `target_parameters`.
    tensors: Vec<String>,
    /// In so many blocks a target may name experts.
    pub blocks_with_experts: usize,
    /// Whether peft takes the name of an MLP's layer for the experts' too.
    pub carries_names_to_experts: bool,
}

impl Lora {
    pub(crate) fn new(rank: u64, targets: &[String], modules_to_save: &[String]) -> Result<Self, EstimateError> {
        let (regexes, names): (Vec<_>, Vec<_>) = targets.iter().cloned().partition(|target| is_regex(target));
        let (tensors, names) = names.into_iter().partition(|target| is_experts_tensor(target));
        let compile = |text: &String| {
            let wrong =
                |error| EstimateError::new("lora-targets", format!("`{text}` is not a regular expression: {error}"));
            RegexBuilder::new(&format!("^(?:{text})$")).backtrack_limit(MOST_BACKTRACKS).build().map_err(wrong)
        };
        let regexes = regexes.iter().map(compile).collect::<Result<_, _>>()?;
        let saved = modules_to_save.iter().map(|name| whole_layer(name)).collect::<Result<_, _>>()?;
        let (dropout, dora, matched, gave_up, blocks_with_experts, carries_names_to_experts) = Default::default();
        #[rustfmt::skip]
        let lora = Self {
            rank, dropout, dora, saved, names, regexes, matched, gave_up, tensors, blocks_with_experts,
            carries_names_to_experts,
        };
        Ok(lora)
    }

    /// Whether it adapts the layer `name` in the block of this `index`.
    pub(crate) fn adapts(&self, index: usize, name: &'static str, by_default: bool) -> bool {
        if self.names.is_empty() && self.regexes.is_empty() && self.tensors.is_empty() {
            return by_default;
        }
        let by_regex = || paths(index, name).any(|path| self.matches(&path));
        self.names.iter().any(|target| target == ALL_LINEAR || names(target, name))
            || (!self.regexes.is_empty() && *self.matched.borrow_mut().entry((index, name)).or_insert_with(by_regex))
    }

    pub(crate) fn adapts_head(&self, name: &str) -> bool {
        self.names.iter().any(|target| names(target, name)) || self.matches(name)
    }

    /// Experts hold the two projections in one tensor. Named as two layers, that gets twice the rank. 0 if it has none.
    pub(crate) fn rank_of_gate_and_up(&self) -> u64 {
        let as_layers = 2 * self.rank_of_experts(&[
            "mlp.gate_proj",
            "mlp.up_proj",
            "mlp.shared_expert.up_proj",
            "mlp.shared_experts.up_proj",
            "mlp.experts.gate_up_proj",
            "mlp.w1",
            "mlp.w3",
        ]);
        as_layers.max(self.rank_of_tensor("up_proj"))
    }

    pub(crate) fn rank_of_down(&self) -> u64 {
        let as_layers = self.rank_of_experts(&[
            "mlp.down_proj",
            "mlp.shared_expert.down_proj",
            "mlp.shared_experts.down_proj",
            "mlp.experts.down_proj",
            "mlp.w2",
        ]);
        as_layers.max(self.rank_of_tensor("down_proj"))
    }

    fn rank_of_tensor(&self, ending: &str) -> u64 {
        if self.tensors.iter().any(|tensor| tensor.ends_with(ending)) { self.rank } else { 0 }
    }

    pub(crate) fn rank_of_router(&self) -> u64 {
        self.rank_of_experts(&[ROUTER])
    }

    /// In a mixture, peft reduces its targets to their last names. So a match anywhere adapts the experts everywhere.
    fn rank_of_experts(&self, spellings: &[&'static str]) -> u64 {
        let is_named = |index| spellings.iter().any(|name| self.adapts(index, name, false));
        // A name is the same in every block.
        let blocks = if self.regexes.is_empty() { self.blocks_with_experts.min(1) } else { self.blocks_with_experts };
        if self.carries_names_to_experts && (0..blocks).any(is_named) { self.rank } else { 0 }
    }

    fn matches(&self, path: &str) -> bool {
        let matches = |regex: &Regex| regex.is_match(path).inspect_err(|_| self.gave_up.set(true)).unwrap_or(true);
        self.gave_up.get() || self.regexes.iter().any(matches)
    }
}

/// The paths that the layer `name` may have in the block of this `index`. T5 also numbers the parts of a block.
fn paths(index: usize, name: &str) -> impl Iterator<Item = String> {
    // Only T5's layers have capitals in their names.
    let parts = if name.starts_with(char::is_uppercase) { 3 } else { 0 };
    let in_stack = move |stack| (0..parts).map(move |part| format!("{stack}.block.{index}.layer.{part}.{name}"));
    let in_t5 = ["encoder", "decoder"].into_iter().flat_map(in_stack);
    LISTS_OF_BLOCKS.into_iter().map(move |list| format!("{list}.{index}.{name}")).chain(in_t5)
}

/// As peft matches: a target is the end of a module's path.
fn names(target: &str, module: &str) -> bool {
    let ends_with =
        |path: &str, end: &str| path.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    ends_with(module, target) || ends_with(target, module)
}

fn whole_layer(path: &str) -> Result<Whole, EstimateError> {
    match last_name(path) {
        name if EMBEDDINGS.contains(&name) => Ok(Whole::Embeddings),
        name if HEADS.contains(&name) => Ok(Whole::Head),
        name if name.to_lowercase().contains("norm") || name.starts_with("ln_") => Ok(Whole::Norms),
        _ => Err(EstimateError::for_a_trace(
            "modules-to-save",
            format!(
                "training the whole of `{path}` is not counted; name only embeddings, the head and norms, or measure it \
                 with `find --backend pytorch`"
            ),
        )),
    }
}

/// Refuses targets that adapt nothing, as peft does, or something that is not counted. Returns those that the model lacks.
pub(crate) fn check<'a>(setup: &'a Setup<'_>, inventory: &Inventory) -> Result<Vec<&'a str>, EstimateError> {
    let Some(lora) = &setup.lora else { return Ok(Vec::new()) };
    let has_experts = inventory.in_experts > 0.0 && lora.blocks_with_experts > 0;
    let names_experts = has_experts && lora.carries_names_to_experts;
    let of_experts = [ROUTER, "gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"];
    let present = || inventory.linear_names.iter().chain(of_experts.iter().filter(|_| names_experts));
    let is_counted = |target: &&str| *target == ALL_LINEAR || present().any(|name| names(target, name));
    let absent: Vec<_> = lora.names.iter().map(String::as_str).filter(|target| !is_counted(target)).collect();
    let is_block_layer =
        |target: &str| last_name(target).contains("_proj") || BLOCK_LAYERS.contains(&last_name(target));
    let is_matched = |path: &&str| lora.matches(path) && !inventory.linear_names.contains(path);
    let adapts_experts = has_experts && lora.rank_of_gate_and_up() + lora.rank_of_down() > 0;

    let layers = inventory.linear_names.iter().copied().collect::<Vec<_>>().join(", ");
    let uncounted =
        absent.iter().copied().find(|target| !is_block_layer(target)).or(OUTSIDE_BLOCKS.into_iter().find(is_matched));
    let problem = if inventory.adapters == 0.0 {
        format!("LoRA's targets match no layer; the linear layers are {layers}")
    } else if lora.gave_up.get() {
        "the regex of LoRA's targets takes too long to match; write it more simply, or name the layers".to_owned()
    } else if adapts_experts && (lora.dora || lora.dropout > 0.0) {
        "peft has neither DoRA nor dropout for experts; drop those, or give --lora-targets the attention's layers alone"
            .to_owned()
    } else if let Some(target) = uncounted {
        let problem = format!(
            "LoRA on `{target}` is not counted; give --lora-targets some of {layers}, or measure it with `find \
             --backend pytorch`"
        );
        return Err(EstimateError::for_a_trace("lora-targets", problem));
    } else {
        return Ok(absent);
    };
    Err(EstimateError::new("lora-targets", problem))
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
