//! The command's messages, in the page's terms.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::fields;

/// A command in backticks, a flag with its placeholder, or a status of the hub's.
static TERMINAL_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"`[^`]*`|--(?<flag>[a-z][a-z-]*)(?: [A-Z]{2,}\b)?|(?<aside> \(HTTP \d+\))|(?<status>answered with HTTP \d+)";
    Regex::new(pattern).expect("the pattern is fixed")
});

/// Names each flag by its field's label, and leaves out HTTP. A command that is to be typed stays as it is.
pub(super) fn for_the_page(message: &str) -> String {
    let reworded = |found: &Captures<'_>| {
        let field = found.name("flag").and_then(|flag| fields::all().find(|field| field.name == flag.as_str()));
        match field {
            Some(field) => format!("“{}”", field.label),
            None if found.name("aside").is_some() => String::new(),
            None if found.name("status").is_some() => "did not give the model".to_owned(),
            None => found[0].to_owned(),
        }
    };
    TERMINAL_WORDS.replace_all(message, reworded).into_owned()
}
