//! Writes a change of the run in a tool's own keys. Whoever asks reads the file again, to see what the tool makes of it.

use batchfit_run::{Attention, Optimizer, Precision, Tweak};

use super::keys::{Context, Keys};
use super::training_arguments::CHECKPOINTING;
use super::{Layout, Sizes, llama_factory, transformers};
use crate::{ConfigError, Document, Key};

/// The names under which the tools mean PyTorch's own AdamW. Others are only counted as that, and are not to be replaced.
const ADAMW: [&str; 4] = ["adamw", "adamw_hf", "adamw_torch", "adamw_torch_fused"];

const OTHER_LOSSES: [&str; 3] = ["liger_cross_entropy", "chunked_cross_entropy", "cut_cross_entropy"];

#[derive(Clone, Copy)]
enum Value {
    Flag(bool),
    Number(u64),
    Word(&'static str),
}

use Value::{Flag, Number, Word};

/// A value for each of these names that the file has.
#[derive(Clone, Copy)]
struct Entry {
    names: &'static [&'static str],
    value: Value,
    /// Whether the last name is added where it has none.
    is_needed: bool,
}

const fn set(names: &'static [&'static str], value: Value) -> Entry {
    Entry { names, value, is_needed: true }
}

const fn if_there(names: &'static [&'static str], value: Value) -> Entry {
    Entry { names, value, is_needed: false }
}

/// A changed config, and each key that was set with its value.
type Tweaked = (Document, Vec<(Key, String)>);

impl Document {
    /// This config with `tweak`. `None` if its tool has no keys for that.
    pub fn with_tweak(&self, sizes: &Sizes, tweak: Tweak) -> Result<Option<Tweaked>, ConfigError> {
        let (context, is_transformers) = (Context::default(), sizes.layout == Layout::Transformers);
        let tables = if is_transformers { transformers::tables(self, &sizes.home)? } else { vec![Key::default()] };
        let keys = Keys::new(self, tables, &context);
        let Some(entries) = entries(sizes, &keys, tweak) else { return Ok(None) };
        let home = if is_transformers { sizes.home.clone() } else { Key::default() };
        let beside = sizes.batch.as_ref().map(|(key, _)| key.clone()).unwrap_or_default();
        let (mut document, mut written) = (self.clone(), Vec::new());
        for Entry { names, value, is_needed } in entries {
            let mut places: Vec<_> = keys.all(names).map(|(key, _)| key).collect();
            places.extend(names.last().filter(|_| is_needed && places.is_empty()).map(|name| home.join(name)));
            let text = match value {
                Flag(is_on) => is_on.to_string(),
                Number(number) => number.to_string(),
                Word(word) => word.to_owned(),
            };
            for key in places.into_iter().filter(|key| self.get(key).and_then(|node| node.scalar()) != Some(&text)) {
                document = match value {
                    Word(word) => document.with_word(&key, word, &beside)?,
                    _ => document.with_scalar(&key, &text, &text, &beside)?,
                };
                written.push((key, text.clone()));
            }
        }
        Ok(Some((document, written)))
    }
}

fn entries(sizes: &Sizes, keys: &Keys<'_>, tweak: Tweak) -> Option<Vec<Entry>> {
    let rank = Number(Tweak::LORA_RANK);
    // The keys of a model stand beside the batch only in TRL's flat files. A script may have none for it at all.
    let takes_model_keys = transformers::is_trl(keys) && sizes.home == Key::default();
    Some(match (tweak, sizes.layout) {
        (Tweak::Optimizer(optimizer), layout) => vec![optimizer_entry(keys, layout, optimizer)?],

        // The tools refuse these together.
        (Tweak::CheckpointEvery(None), _) if keys.in_use(&["activation_offloading"]).is_some() => return None,
        (Tweak::FusedLoss(true), _) if keys.in_use(&OTHER_LOSSES).is_some() => return None,

        (Tweak::CheckpointEvery(every @ (None | Some(1))), layout) => {
            let is_on = every.is_some();
            match layout {
                Layout::Transformers | Layout::Axolotl => vec![set(&CHECKPOINTING, Flag(is_on))],
                Layout::LlamaFactory => {
                    vec![set(&["disable_gradient_checkpointing"], Flag(!is_on)), if_there(&CHECKPOINTING, Flag(is_on))]
                }
                Layout::LlamaFactoryV1 => vec![set(&["enable_activation_checkpointing"], Flag(is_on))],
                Layout::Soup => vec![set(&["training.gradient_checkpointing"], Flag(is_on))],
                Layout::Other => return None,
            }
        }

        // Liger and FlashAttention gain more than is counted, so neither is ever turned off.
        (Tweak::FusedLoss(true), Layout::Transformers) => vec![set(&["use_liger_kernel"], Flag(true))],
        (Tweak::FusedLoss(true), Layout::LlamaFactory) => vec![set(&["enable_liger_kernel"], Flag(true))],
        (Tweak::FusedLoss(true), Layout::Axolotl) => vec![set(&["liger_fused_linear_cross_entropy"], Flag(true))],
        (Tweak::FusedLoss(true), Layout::Soup) => vec![set(&["training.use_liger"], Flag(true))],
        (Tweak::Attention(Attention::Sdpa), _) => vec![
            if_there(&["attn_implementation", "flash_attn"], Word("sdpa")),
            if_there(&["eager_attention"], Flag(false)),
        ],

        (Tweak::Lora, Layout::Transformers) if takes_model_keys => {
            vec![set(&["use_peft"], Flag(true)), set(&["lora_r"], rank)]
        }
        (Tweak::Lora, Layout::LlamaFactory) => vec![set(&["finetuning_type"], Word("lora")), set(&["lora_rank"], rank)],
        (Tweak::Lora, Layout::Axolotl) => vec![
            set(&["adapter"], Word("lora")),
            set(&["lora_r"], rank),
            set(&["lora_alpha"], Number(2 * Tweak::LORA_RANK)),
            set(&["lora_target_linear"], Flag(true)),
        ],
        (Tweak::Lora, Layout::Soup) => vec![set(&["lora.r", "training.lora.r"], rank)],

        (Tweak::Precision(precision @ (Precision::Int4 | Precision::Int8)), layout) => {
            let is_int4 = precision == Precision::Int4;
            let (own, other): (&[&str], &[&str]) = match is_int4 {
                true => (&["load_in_4bit"], &["load_in_8bit"]),
                false => (&["load_in_8bit"], &["load_in_4bit"]),
            };
            let loaded = [set(own, Flag(true)), if_there(other, Flag(false))];
            match layout {
                Layout::Transformers if takes_model_keys => loaded.to_vec(),
                Layout::Axolotl => {
                    [&loaded[..], &[set(&["adapter"], Word(if is_int4 { "qlora" } else { "lora" }))]].concat()
                }
                Layout::LlamaFactory => vec![set(&["quantization_bit"], Number(if is_int4 { 4 } else { 8 }))],
                Layout::Soup => vec![set(&["training.quantization"], Word(if is_int4 { "4bit" } else { "8bit" }))],
                _ => return None,
            }
        }
        (Tweak::Precision(Precision::AmpBf16), Layout::Transformers | Layout::LlamaFactory)
        | (Tweak::Precision(Precision::Bf16), Layout::Axolotl) => {
            vec![set(&["bf16"], Flag(true)), if_there(&["fp16"], Flag(false))]
        }
        (Tweak::Precision(Precision::AmpFp16), Layout::Transformers | Layout::LlamaFactory) => {
            vec![set(&["fp16"], Flag(true)), set(&["bf16"], Flag(false))]
        }
        (Tweak::Precision(Precision::Bf16), Layout::Transformers) if takes_model_keys => vec![
            set(&["torch_dtype", "dtype"], Word("bfloat16")),
            set(&["bf16"], Flag(true)),
            if_there(&["fp16"], Flag(false)),
        ],
        (Tweak::Precision(Precision::Bf16), Layout::LlamaFactory) => {
            vec![set(&["pure_bf16"], Flag(true)), if_there(&["bf16", "fp16"], Flag(false))]
        }
        _ => return None,
    })
}

fn optimizer_entry(keys: &Keys<'_>, layout: Layout, optimizer: Optimizer) -> Option<Entry> {
    let names: &[&str] = match layout {
        Layout::Transformers => &["optimizer", "optim"],
        Layout::LlamaFactory => &["optim"],
        Layout::Axolotl => &["optimizer"],
        Layout::Soup => &["training.optimizer"],
        Layout::LlamaFactoryV1 | Layout::Other => return None,
    };
    let is_adamw = keys.word(names).ok()?.is_none_or(|name| ADAMW.contains(&name.value.as_str()));
    let others = [&llama_factory::OWN_OPTIMIZERS[..], &["optim_args", "training.use_galore"]].concat();
    // A script's own `optimizer` takes names that are not known.
    let is_scripts = layout == Layout::Transformers && keys.any(&["optimizer"]);
    let name = match optimizer {
        Optimizer::AdamWFused => "adamw_torch_fused",
        Optimizer::AdamW8Bit => "adamw_bnb_8bit",
        Optimizer::Adafactor => "adafactor",
        _ => return None,
    };
    (is_adamw && !is_scripts && keys.in_use(&others).is_none()).then_some(set(names, Word(name)))
}
