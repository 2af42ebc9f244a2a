//! What people type or paste into a field, where its flag takes only a stricter form.

use std::sync::LazyLock;

use regex::Regex;

/// In these a `k` is 1024, as model cards write it. Elsewhere it may be 1000, and so is refused.
const LENGTHS: [&str; 4] = ["seq-len", "target-len", "new-tokens", "prefill-chunk"];

/// A model's page on the hub, or one of its files.
static HUB_URL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi) ^ (?: https?:// )? (?: www\. )? (?: huggingface | hf ) \.co /
        (?<repo> [^/?\#]+ (?: / [^/?\#]+ )?? )
        (?: / (?: tree | blob | resolve | raw ) / (?<revision> [^/?\#]+ ) (?<file> / [^?\#]+ )? )?
        /? (?: [?\#] .* )? $";
    Regex::new(pattern).expect("the pattern is fixed")
});

/// The value as its flag takes it, if that differs.
pub(super) fn understood(field: &str, value: &str) -> Option<String> {
    if field == "model" {
        return hub_id(value);
    }
    let kibi = value.strip_suffix(['k', 'K']).filter(|_| LENGTHS.contains(&field))?;
    Some(kibi.trim_end().parse::<u64>().ok()?.checked_mul(1024)?.to_string())
}

fn hub_id(url: &str) -> Option<String> {
    let parts = HUB_URL.captures(url)?;
    let part = |name| parts.name(name).map(|part| part.as_str());
    // Any other file, such as config.json, stands for its model.
    let file = part("file").filter(|file| file.ends_with(".gguf") || file.ends_with(".safetensors"));
    let revision = part("revision").filter(|revision| *revision != "main").map(|revision| format!("@{revision}"));
    Some(format!("{}{}{}", part("repo")?, file.unwrap_or_default(), revision.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::understood;

    #[test]
    fn a_hub_address_is_its_id() {
        let cases = [
            ("https://huggingface.co/Qwen/Qwen3-8B", Some("Qwen/Qwen3-8B")),
            ("hf.co/Qwen/Qwen3-8B/?library=transformers", Some("Qwen/Qwen3-8B")),
            ("https://huggingface.co/gpt2/tree/main", Some("gpt2")),
            ("https://huggingface.co/acme/net/blob/v2/config.json#L3", Some("acme/net@v2")),
            ("https://huggingface.co/acme/net/resolve/main/q4.gguf?download=true", Some("acme/net/q4.gguf")),
            ("https://example.com/acme/net", None),
            ("acme/net", None),
        ];
        for (typed, id) in cases {
            assert_eq!(understood("model", typed).as_deref(), id, "{typed}");
        }
    }

    #[test]
    fn only_a_length_takes_a_k() {
        assert_eq!(understood("seq-len", "32K").as_deref(), Some("32768"));
        assert_eq!([understood("vocabulary", "32k"), understood("seq-len", "1.5k")], [None, None]);
    }
}
