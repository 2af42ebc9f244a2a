//! Built-in configs: the dimensions, with the rest left to the class's defaults.

const PRESETS: [(&str, &str); 16] = [
    ("tiny-gpt2", include_str!("../presets/tiny-gpt2.json")),
    ("tiny-bert", include_str!("../presets/tiny-bert.json")),
    ("tiny-llama", include_str!("../presets/tiny-llama.json")),
    ("gpt2", include_str!("../presets/gpt2.json")),
    ("distilgpt2", include_str!("../presets/distilgpt2.json")),
    ("bert-base", include_str!("../presets/bert-base.json")),
    ("minilm-l6", include_str!("../presets/minilm-l6.json")),
    ("smollm2-135m", include_str!("../presets/smollm2-135m.json")),
    ("llama-3.1-8b", include_str!("../presets/llama-3.1-8b.json")),
    ("llama-3.1-70b", include_str!("../presets/llama-3.1-70b.json")),
    ("mistral-7b", include_str!("../presets/mistral-7b.json")),
    ("qwen2.5-7b", include_str!("../presets/qwen2.5-7b.json")),
    ("qwen3-8b", include_str!("../presets/qwen3-8b.json")),
    ("t5-small", include_str!("../presets/t5-small.json")),
    ("vit-base", include_str!("../presets/vit-base.json")),
    ("resnet-50", include_str!("../presets/resnet-50.json")),
];

/// Any more would catch real hub ids, such as `gpt2-xl`.
const MAX_TYPOS: usize = 2;

pub(crate) fn names() -> Vec<&'static str> {
    PRESETS.iter().map(|(name, _)| *name).collect()
}

/// The preset's own spelling of its name, and its config.
pub(crate) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    PRESETS.into_iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name))
}

pub(crate) fn near_miss(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let distances = names().into_iter().map(|preset| (strsim::osa_distance(&name, preset), preset));
    distances.min().filter(|(typos, _)| *typos <= MAX_TYPOS).map(|(_, preset)| preset)
}
