//! A command as a line that a shell reads back.

use maud::{Markup, html};

const HIDDEN: &str = "HIDDEN";
const SECRET_ENDINGS: [&str; 5] = ["token", "password", "secret", "api-key", "apikey"];

/// Each word is a box of its own, or lines would break after a flag's dashes.
pub(crate) fn block(words: &[String]) -> Markup {
    html! {
        pre { code #command { @for (index, word) in words.iter().enumerate() {
            @if index > 0 { " " }
            // Only a NUL cannot be quoted, and no argument can hold one.
            span { (shlex::try_quote(word).unwrap_or_default()) }
        } } }
    }
}

/// Reports are passed around, and training commands often carry a hub token or a tracker's key.
pub(crate) fn without_secrets(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut follows_secret_flag = false;
    let hide = |word: String| {
        let is_value = follows_secret_flag && !word.starts_with("--");
        follows_secret_flag = word.starts_with('-') && !word.contains('=') && names_secret(&word);
        match word.split_once('=') {
            _ if is_value => HIDDEN.to_owned(),
            Some((name, _)) if names_secret(name) => format!("{name}={HIDDEN}"),
            _ => word,
        }
    };
    words.into_iter().map(hide).collect()
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace('_', "-");
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_secrets_are_hidden() {
        let typed = "env HF_TOKEN=a train --hub_token b --api-key=c --max-tokens 9 --tokenizer t --use-token --bs 4";
        assert_eq!(
            without_secrets(typed.split(' ').map(str::to_owned)).join(" "),
            "env HF_TOKEN=HIDDEN train --hub_token HIDDEN --api-key=HIDDEN --max-tokens 9 --tokenizer t --use-token --bs 4"
        );
    }
}
