//! Tells from their names which columns hold the source and the target.

use crate::error::quoted;

const LENGTH_WORDS: [&str; 11] =
    ["length", "lengths", "len", "lens", "tokens", "token", "ntokens", "seqlen", "count", "ids", "size"];
const FILLER_WORDS: [&str; 6] = ["n", "num", "number", "of", "in", "text"];
const SOURCE_WORDS: [&str; 13] = [
    "source", "src", "input", "inputs", "prompt", "question", "document", "article", "encoder", "seq", "sequence",
    "sentence", "content",
];
/// What stands before the source in a prompt, or is the source where nothing else is.
const PREAMBLE_WORDS: [&str; 3] = ["system", "instruction", "context"];
const TARGET_WORDS: [&str; 10] =
    ["target", "tgt", "trg", "labels", "output", "completion", "response", "answer", "summary", "decoder"];
const INDEX_WORDS: [&str; 7] = ["id", "idx", "index", "row", "unnamed", "no", "line"];
const LISTED: usize = 12;

/// What a column's name says.
#[derive(Clone, Copy, Default)]
struct Meaning {
    is_source: bool,
    is_preamble: bool,
    is_target: bool,
    /// Such as `text`, or `length`: the source, unless another column is.
    is_bare: bool,
    is_length: bool,
    is_index: bool,
}

impl Meaning {
    fn of(name: &str) -> Self {
        let words = words(name);
        let is_length = words.iter().any(|word| LENGTH_WORDS.contains(&word.as_str()));
        let is_telling = |word: &&str| !LENGTH_WORDS.contains(word) && !FILLER_WORDS.contains(word);
        match words.iter().map(String::as_str).filter(is_telling).collect::<Vec<_>>()[..] {
            [] if is_length || words == ["text"] => Self { is_bare: true, is_length, ..Self::default() },
            [] => Self { is_index: words.is_empty(), ..Self::default() },
            ["system", "prompt" | "message"] => Self { is_preamble: true, is_length, ..Self::default() },
            [word] => Self {
                is_source: SOURCE_WORDS.contains(&word),
                is_preamble: PREAMBLE_WORDS.contains(&word),
                // A `label` alone is a class.
                is_target: TARGET_WORDS.contains(&word) || (word == "label" && is_length),
                is_bare: false,
                is_length,
                is_index: INDEX_WORDS.contains(&word),
            },
            _ => Self { is_length, ..Self::default() },
        }
    }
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

/// Whether a header would call a column so.
pub(crate) fn is_known(name: &str, wanted: &[String]) -> bool {
    let Meaning { is_source, is_preamble, is_target, is_bare, .. } = Meaning::of(name);
    let mut parts = wanted.iter().flat_map(|side| side.split('+').chain([side.as_str()]));
    is_source || is_preamble || is_target || is_bare || parts.any(|wanted| is_called(name, wanted))
}

fn is_called(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

/// The places of the columns that make up the source and the target, and a warning if some may have been overlooked.
pub(crate) fn choose(
    names: &[String],
    wanted: &[String],
    takes_text: bool,
) -> Result<(Vec<Vec<usize>>, Option<String>), String> {
    let listed =
        |places: &[usize]| places.iter().take(LISTED).map(|&at| quoted(&names[at])).collect::<Vec<_>>().join(", ");
    let all: Vec<_> = (0..names.len()).collect();
    if !wanted.is_empty() {
        let place = |wanted: &str| {
            let numbered = || wanted.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&at| at < names.len());
            let found = names.iter().position(|name| is_called(name, wanted)).or_else(numbered);
            found.ok_or_else(|| format!("there is no column {}; use one of {}", quoted(wanted), listed(&all)))
        };
        let side = |side: &String| place(side).map(|at| vec![at]).or_else(|_| side.split('+').map(place).collect());
        return Ok((wanted.iter().map(side).collect::<Result<_, _>>()?, None));
    }
    let meanings: Vec<_> = names.iter().map(|name| Meaning::of(name)).collect();
    let places =
        |keep: &dyn Fn(Meaning) -> bool| all.iter().copied().filter(|&at| keep(meanings[at])).collect::<Vec<_>>();
    // Where a file has both texts and their lengths, only one kind is in question.
    let suits = |meaning: Meaning| meaning.is_length != takes_text;
    let has_suited = meanings.iter().any(|&meaning| suits(meaning) && !meaning.is_index);
    let best = |keep: fn(Meaning) -> bool| {
        let suited = places(&|meaning| keep(meaning) && suits(meaning));
        if suited.is_empty() { places(&keep) } else { suited }
    };
    let candidates = places(&|meaning| !meaning.is_index && (suits(meaning) || !has_suited));
    let named = [best(|it| it.is_source), best(|it| it.is_bare)].into_iter().flatten();
    let preamble = places(&|meaning| meaning.is_preamble).into_iter().filter(|at| candidates.contains(at));
    let source: Vec<_> = preamble.chain({ named }.find(|at| candidates.contains(at))).collect();
    let target = best(|it| it.is_target).first().copied();
    let has_only_preamble = source.iter().all(|&at| meanings[at].is_preamble);
    if source.is_empty() || (has_only_preamble && target.is_none() && candidates.len() <= 2) {
        let mut chosen = candidates;
        chosen.sort_by_key(|&at| meanings[at].is_target);
        return match chosen.len() {
            1 | 2 => Ok((chosen.into_iter().map(|at| vec![at]).collect(), None)),
            _ => Err(format!("the source and the target cannot be told among {}; name the columns", listed(&all))),
        };
    }
    let others: Vec<_> = candidates.into_iter().filter(|at| !source.contains(at) && Some(*at) != target).collect();
    let warning = match target {
        Some(_) => {
            format!("nothing is counted of {}; to add to the source, name the columns as a+b,c", listed(&others))
        }
        None => {
            format!("only {} is read; if a target is among {}, name both columns", listed(&source), listed(&others))
        }
    };
    Ok(([source].into_iter().chain(target.map(|at| vec![at])).collect(), (!others.is_empty()).then_some(warning)))
}
