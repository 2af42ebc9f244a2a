//! The form. A field's name is its flag in `batchfit estimate`, and its key in the page's address.

pub(super) struct Field {
    pub name: &'static str,
    pub label: &'static str,
    pub control: Control,
    /// `CHOICE=A|B`: the field shows, and counts, only while that choice has one of those values.
    pub when: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Control {
    /// With its placeholder, which tells the default or the form.
    Text(&'static str),
    /// Likewise, with a phone's number pad.
    Whole(&'static str),
    /// The first value is the default, and is left out of the command.
    Select(&'static [&'static str]),
    Check,
    File,
    Presets,
    Cards,
}

use Control::{Cards, Check, File, Presets, Select, Text, Whole};

const ALWAYS: Option<&str> = None;
const ROUGH: Option<&str> = Some("source=params");
const TRAINING: Option<&str> = Some("mode=train");
const GENERATING: Option<&str> = Some("mode=generate|serve");
const NOT_SERVING: Option<&str> = Some("mode=train|infer|generate");

const OPTIMIZERS: &[&str] =
    &["adamw", "adamw-fused", "adamw-8bit", "adamw-32bit", "ademamix", "adafactor", "sgd", "sgd-momentum"];

const fn field(name: &'static str, label: &'static str, control: Control, when: Option<&'static str>) -> Field {
    Field { name, label, control, when }
}

/// The tabs.
pub(super) const MODE: Field = field("mode", "Mode", Text(""), ALWAYS);

pub(super) const MODEL: &[Field] = &[
    field("model", "Preset", Presets, Some("source=preset")),
    field("model", "Hub id", Text("owner/name, or its address"), Some("source=hub")),
    field("config", "config.json", File, Some("source=config")),
    field("params", "Parameter count", Text("such as 7B"), ROUGH),
    field("hidden-size", "Hidden size", Whole("typical"), ROUGH),
    field("layers", "Layers", Whole("typical"), ROUGH),
    field("intermediate-size", "MLP width", Whole("typical"), ROUGH),
    field("vocabulary", "Vocabulary", Whole("typical"), ROUGH),
];

pub(super) const DEVICE: &[Field] = &[
    field("gpu", "Card", Cards, Some("device=gpu")),
    field("memory", "Memory", Text("such as 24GiB"), Some("device=memory")),
    field("gpus", "GPUs", Whole("1"), ALWAYS),
];

pub(super) const RUN: &[Field] = &[
    field("batch", "Batch", Whole("1"), ALWAYS),
    field("seq-len", "Length", Whole("automatic"), ALWAYS),
    field(
        "precision",
        "Precision",
        Select(&["", "fp32", "bf16", "fp16", "amp-bf16", "amp-fp16", "int8", "int4"]),
        ALWAYS,
    ),
    field("attention", "Attention", Select(&["sdpa", "eager"]), NOT_SERVING),
    field("optimizer", "Optimizer", Select(OPTIMIZERS), TRAINING),
    field("lora-rank", "LoRA rank", Whole("no LoRA"), TRAINING),
    field("effective-batch", "Effective batch", Whole("none"), TRAINING),
    field("accumulation", "or accumulation", Whole("1"), TRAINING),
    field("checkpointing", "Gradient checkpointing", Check, TRAINING),
    field("kv-dtype", "KV cache type", Select(&["auto", "fp32", "fp16", "bf16", "fp8", "int8", "int4"]), GENERATING),
    field("new-tokens", "New tokens", Whole("0"), GENERATING),
    field("prefill-chunk", "Prefill chunk", Whole("automatic"), GENERATING),
    field("utilization", "Share of the device", Text("90%"), Some("mode=serve")),
];

pub(super) const MORE: &[Field] = &[
    field("headroom", "Headroom", Text("10%"), NOT_SERVING),
    field("overhead", "Overhead", Text("such as 1GiB"), ALWAYS),
    field("target-len", "Target length", Whole("the length"), NOT_SERVING),
    field("image-size", "Image size", Whole("224"), NOT_SERVING),
    field("sharding", "Sharding", Select(&["ddp", "zero1", "zero2", "zero3"]), TRAINING),
    field("lora-targets", "LoRA targets", Text("q_proj,v_proj"), TRAINING),
    field("lora-dropout", "LoRA dropout", Text("0"), TRAINING),
    field("modules-to-save", "Layers trained whole", Text("embed_tokens,lm_head"), TRAINING),
    field("checkpoint-every", "Checkpoint every Nth block", Whole("all or none"), TRAINING),
    field("base-lr", "Base learning rate", Text("such as 1e-4"), TRAINING),
    field("base-batch", "at a batch of", Whole("such as 32"), TRAINING),
    field("keep-outputs", "Keep the logits during backward", Check, TRAINING),
    field("fused-loss", "Fused loss, without full logits", Check, TRAINING),
    field("dora", "DoRA", Check, TRAINING),
    field("mixed-precision", "Autocast over 16-bit or quantised weights", Check, TRAINING),
    field("master-weights", "fp32 master weights", Check, TRAINING),
    field("offload-optimizer", "Optimizer on the host", Check, TRAINING),
    field("expandable-segments", "Expandable segments", Check, NOT_SERVING),
    field("no-upcast", "QLoRA without upcasts", Check, TRAINING),
    field("unpadded", "Rows are packed or full", Check, NOT_SERVING),
    field("quantize-experts", "Quantise experts too", Check, ALWAYS),
    field("approximate", "Accept an unknown family", Check, ALWAYS),
];

/// In the order of the command line.
pub(super) fn all() -> impl Iterator<Item = &'static Field> {
    MODEL.iter().chain([&MODE]).chain(RUN).chain(DEVICE).chain(MORE)
}

/// Each field's name, with its values if it is a choice among a few, for the test that holds the form to the flags.
pub fn choices() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    all().map(|field| (field.name, if let Select(values) = field.control { values } else { &[][..] }))
}
