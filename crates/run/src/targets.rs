//! How the layers that LoRA adapts are written.

/// Without the dot, which also stands between the parts of a name.
const REGEX_MARKS: [char; 12] = ['*', '+', '?', '(', ')', '[', ']', '{', '|', '\\', '^', '$'];

/// Whether a target is a regex for a layer's whole path, and not the end of one.
pub fn is_regex(target: &str) -> bool {
    target.contains(REGEX_MARKS)
}

/// Whether a target is a tensor that all experts share, such as `mlp.experts.down_proj`, and not a layer.
pub fn is_experts_tensor(target: &str) -> bool {
    target.rsplit('.').nth(1) == Some("experts") && !is_regex(target)
}

/// Splits a list of targets at its commas and spaces, apart from those in a regex's brackets.
pub fn split_targets(list: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let is_separator = |letter: char| {
        depth = (depth + usize::from("([{".contains(letter))).saturating_sub(usize::from(")]}".contains(letter)));
        depth == 0 && (letter == ',' || letter.is_whitespace())
    };
    list.split(is_separator).filter(|target| !target.is_empty()).map(str::to_owned).collect()
}

#[test]
fn a_regex_keeps_its_commas() {
    assert_eq!(split_targets(r"q_proj, v_proj,.*\.\d{1,2}\.up_proj"), ["q_proj", "v_proj", r".*\.\d{1,2}\.up_proj"]);
}
