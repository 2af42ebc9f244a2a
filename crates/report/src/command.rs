//! A command as a line that a shell reads back.

use batchfit_backend::command_line::{carries_size, script_of};
use maud::{Markup, html};

/// Stands for the arguments that are left out.
const LEFT_OUT: &str = "…";

/// Each word is a box of its own, or lines would break after a flag's dashes.
pub(crate) fn block(words: &[String]) -> Markup {
    html! {
        pre { code #command { @for (index, word) in words.iter().enumerate() {
            @if index > 0 { " " }
            // Only a NUL cannot be quoted, and no argument can hold one.
            span { @if word == LEFT_OUT { (word) } @else { (shlex::try_quote(word).unwrap_or_default()) } }
        } } }
    }
}

/// Reports are passed around, and nothing tells a password from any other argument. So only batchfit's own flags are
/// shown whole.
pub(crate) fn shown(words: &[String]) -> Vec<String> {
    let own = match words.first() {
        Some(program) if program == "batchfit" => {
            words.iter().position(|word| word == "--").map_or(words.len(), |at| at + 1)
        }
        _ => 0,
    };
    [&words[..own], &of_program(&words[own..])].concat()
}

/// The program, its script, and what carries the size.
fn of_program(words: &[String]) -> Vec<String> {
    let Some((program, args)) = words.split_first() else { return Vec::new() };
    let script = script_of(args);
    let part = |(at, arg): (usize, &String)| match args.get(at + 1) {
        _ if Some(arg) == script => arg.clone(),
        _ if carries_size(arg) => size_in(arg),
        Some(next) if is_flag(arg) && carries_size(next) && !next.starts_with('-') => arg.clone(),
        _ => LEFT_OUT.to_owned(),
    };
    let mut shown: Vec<_> = [program.clone()].into_iter().chain(args.iter().enumerate().map(part)).collect();
    shown.dedup_by(|word, before| word == LEFT_OUT && before == LEFT_OUT);
    shown
}

/// `-phush` may be a flag with its value.
fn is_flag(arg: &str) -> bool {
    (arg.starts_with("--") && !arg.contains('=')) || (arg.starts_with('-') && arg.len() == 2)
}

/// One argument may hold many settings, as a shell's line or a list does.
fn size_in(arg: &str) -> String {
    let pieces = arg.split(|letter: char| letter.is_whitespace() || ",;:&?@".contains(letter));
    let mut shown: Vec<_> = pieces.map(|piece| if carries_size(piece) { piece } else { LEFT_OUT }).collect();
    shown.dedup_by(|piece, before| *piece == LEFT_OUT && *before == LEFT_OUT);
    shown.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(words: &[&str]) -> String {
        shown(&words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>()).join("|")
    }

    #[test]
    fn a_program_shows_its_script_and_its_size_and_nothing_else() {
        let typed =
            ["batchfit", "find", "--max", "9", "--", "python", "-u", "Cargo.toml", "--k", "a", "--bs", "{batch}", "b"];
        assert_eq!(show(&typed), "batchfit|find|--max|9|--|python|…|Cargo.toml|…|--bs|{batch}|…");
        assert_eq!(show(&["train", "-phush", "{size}", "--o=k=v,bs={batch}"]), "train|…|{size}|… bs={batch}");
        assert_eq!(show(&["sh", "-c", "KEY=hush train --bs={batch} hush"]), "sh|-c|… --bs={batch} …");
        assert_eq!(show(&["batchfit", "estimate", "gpt2"]), "batchfit|estimate|gpt2");
    }
}
