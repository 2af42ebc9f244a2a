//! What a column's name says about its part in an example.

const LENGTH_WORDS: &str = "length lengths len lens tokens token ntokens seqlen count counts ids size sizes";
const FILLER_WORDS: &str = "n num number of in text";
const SOURCE_WORDS: &str =
    "source src input inputs prompt question query document article encoder seq sequence sentence content";
const PREAMBLE_WORDS: &str = "system instruction context";
const TARGET_WORDS: &str = "target tgt trg labels output completion response answer summary decoder";
const ALTERNATIVE_WORDS: &str = "chosen rejected";
/// These end the names of columns that are about an example, such as `sample_id` or `file_name`.
const METADATA_WORDS: &str = "name file filename path url date time timestamp at year split subset dataset origin \
    domain lang language license author speaker category class type score rating weight mask meta metadata \
    tags remarks";
/// The same, but these may also head text: `task` a prompt, and `id` Indonesian.
const TAG_WORDS: &str = "id idx index uid uuid guid no nr number row line unnamed key hash task topic";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// `input_ids`: all that the model is given, whatever it was made from.
    ModelInput,
    /// Such as `text` or `length`, which name no side.
    Whole,
    /// What stands before the source in a prompt.
    Preamble,
    Source,
    Target,
    /// One of several answers to the same prompt, as in preference data.
    Alternative,
    /// `label`, which is a class unless it holds sentences.
    Label,
    /// Metadata, unless it holds sentences.
    Tag,
    Metadata,
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct Meaning {
    pub role: Role,
    /// Whether the name speaks of a length or of tokens.
    pub is_length: bool,
    /// The other words, which `prompt` and `prompt_len` have in common.
    pub subject: String,
}

impl Meaning {
    pub(crate) fn of(name: &str) -> Self {
        let words = words(name);
        let is_length = words.iter().any(|word| is_among(word, LENGTH_WORDS));
        let is_telling = |word: &&str| !is_among(word, LENGTH_WORDS) && !is_among(word, FILLER_WORDS);
        let all: Vec<_> = words.iter().map(String::as_str).collect();
        let telling: Vec<_> = all.iter().copied().filter(is_telling).collect();
        let role = match all[..] {
            ["input", "ids"] => Role::ModelInput,
            ["text"] => Role::Whole,
            [] | ["is" | "has" | "id" | "score", _, ..] | [.., "mask"] => Role::Metadata,
            ["token", "type", "ids"] | ["position" | "word", "ids"] => Role::Metadata,
            [.., last] if !is_length && is_among(last, METADATA_WORDS) => Role::Metadata,
            [.., last] if !is_length && is_among(last, TAG_WORDS) => Role::Tag,
            _ => role_of(&telling, is_length),
        };
        Self { role, is_length, subject: telling.join(" ") }
    }

    pub(crate) fn is_part_of_an_example(&self) -> bool {
        !matches!(self.role, Role::Label | Role::Tag | Role::Metadata | Role::Unknown)
    }
}

fn role_of(words: &[&str], is_length: bool) -> Role {
    let is_alternative = |word: &&str| is_among(word, ALTERNATIVE_WORDS);
    let is_side = |word: &&str| is_among(word, SOURCE_WORDS) || is_among(word, TARGET_WORDS);
    match *words {
        [] if is_length => Role::Whole,
        ["label"] if is_length => Role::Target,
        ["label"] => Role::Label,
        ["system", "prompt" | "message"] => Role::Preamble,
        ["prompt", "input"] => Role::Source,
        ["decoder" | "completion", "input"] => Role::Target,
        [word] if is_among(word, SOURCE_WORDS) => Role::Source,
        [word] if is_among(word, PREAMBLE_WORDS) => Role::Preamble,
        [word] if is_among(word, TARGET_WORDS) => Role::Target,
        _ if words.iter().any(is_alternative) && words.iter().all(|word| is_alternative(word) || is_side(word)) => {
            Role::Alternative
        }
        _ => Role::Unknown,
    }
}

/// Whether the name promises token ids, as `input_ids` and `labels` do.
pub(crate) fn names_token_ids(name: &str) -> bool {
    words(name).iter().any(|word| is_among(word, "ids labels"))
}

/// Whether the name promises a count, as `lengths` and `n_tokens` do and `tokens` does not.
pub(crate) fn names_a_count(name: &str) -> bool {
    let is_count = |word: &String| is_among(word, LENGTH_WORDS) || is_among(word, "n num number");
    words(name).iter().any(|word| is_count(word) && !is_among(word, "ids token tokens"))
}

/// Whether a header would call a column so.
pub(crate) fn is_known(name: &str, wanted: &[String]) -> bool {
    let mut parts = wanted.iter().flat_map(|side| side.split('+').chain([side.as_str()]));
    Meaning::of(name).is_part_of_an_example() || parts.any(|wanted| is_called(name, wanted))
}

pub(crate) fn is_called(name: &str, wanted: &str) -> bool {
    name == wanted || name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Splits at anything but a letter, and where `camelCase` turns to a capital.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lowercase) = (String::new(), false);
    for c in name.chars() {
        if std::mem::replace(&mut after_lowercase, c.is_lowercase()) && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
