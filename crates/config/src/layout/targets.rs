//! The layers that LoRA adapts: names as they are, and a regex as the layers that bound it.

use super::keys::{Found, Keys};
use super::uncounted;

/// peft's word for every linear layer but the head.
pub(super) const ALL_LINEAR: &str = "all-linear";
/// Without the dot, which also stands between the parts of a name.
const REGEX_MARKS: [char; 11] = ['*', '+', '?', '(', ')', '[', ']', '|', '\\', '^', '$'];

/// A list, one text with commas or spaces between its names, or a regex.
pub(super) fn read(keys: &Keys<'_>, names: &[&str]) -> Found<Vec<String>> {
    let Some(stated) = keys.list(names)? else { return Ok(None) };
    let mut targets = Vec::new();
    for text in &stated.value {
        if !text.contains(REGEX_MARKS) {
            targets.extend(text.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned));
        } else if ends_in_projection(text, 0) {
            targets.push(ALL_LINEAR.to_owned());
        } else {
            let key = stated.key.unwrap_or_default();
            return Err(uncounted::refusal(keys, &key, "the layers that a regex matches"));
        }
    }
    targets.dedup();
    Ok(Some(stated.means(targets)).filter(|stated| !stated.value.is_empty()))
}

/// Whether all that the regex matches ends in `_proj`, which rules out the embeddings and the head.
fn ends_in_projection(regex: &str, depth: usize) -> bool {
    const MAX_DEPTH: usize = 8;
    let ends_so = |branch: &Branch<'_>| match branch.last_group {
        Some(group) => ends_in_projection(group.strip_prefix("?:").unwrap_or(group), depth + 1),
        None => branch.text.trim_end_matches('$').ends_with("_proj"),
    };
    // Any other group that starts with `?` may match nothing at all, as a lookahead does.
    depth < MAX_DEPTH && !regex.starts_with('?') && branches(regex).is_some_and(|all| all.iter().all(ends_so))
}

/// One side of a `|`.
struct Branch<'a> {
    text: &'a str,
    /// What is in the parentheses with which it ends.
    last_group: Option<&'a str>,
}

/// `None` if the brackets do not pair up.
fn branches(regex: &str) -> Option<Vec<Branch<'_>>> {
    let mut branches = Vec::new();
    let mut open = Vec::new();
    let (mut start, mut last_group, mut in_class) = (0, None, false);
    let mut characters = regex.char_indices();
    while let Some((index, character)) = characters.next() {
        let group_before = last_group.take();
        match character {
            '\\' => drop(characters.next()),
            _ if in_class => in_class = character != ']',
            '[' => in_class = true,
            '(' => open.push(index),
            ')' => last_group = Some(&regex[open.pop()? + 1..index]),
            '$' => last_group = group_before,
            '|' if open.is_empty() => {
                branches.push(Branch { text: &regex[start..index], last_group: group_before });
                start = index + 1;
            }
            _ => {}
        }
    }
    branches.push(Branch { text: &regex[start..], last_group });
    (open.is_empty() && !in_class).then_some(branches)
}
