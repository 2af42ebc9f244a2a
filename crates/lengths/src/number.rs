//! A length as programs and spreadsheets write it.

use crate::error::quoted;

const GROUP_MARKS: [char; 7] = [',', ' ', '\u{a0}', '\u{202f}', '\'', '’', '_'];

/// `decimal_comma` says that a comma is a decimal mark, as it is in files that separate cells with semicolons.
pub(crate) fn length(cell: &[u8], decimal_comma: bool) -> Result<u32, String> {
    if (1..=9).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        return Ok(cell.iter().fold(0, |length, digit| length * 10 + u32::from(digit - b'0')));
    }
    let text = String::from_utf8_lossy(cell);
    let text = text.trim();
    if text.is_empty() {
        return Err("a length is missing; fill it in, or remove the row".to_owned());
    }
    let without_marks = || text.replace(|c: char| !c.is_ascii_digit(), "");
    if is_grouped(text, &['.']) || (decimal_comma && is_grouped(text, &[','])) {
        return Err(format!("{} may be a fraction or {}; write a whole number", quoted(text), without_marks()));
    }
    let plain = if is_grouped(text, &GROUP_MARKS) { without_marks() } else { text.replace(',', ".") };
    match plain.parse() {
        Ok(number) => whole(number, text),
        Err(_) => Err(format!("{} is not a length; write a whole number, or give --tokenizer for text", quoted(text))),
    }
}

pub(crate) fn whole(number: f64, written: impl ToString) -> Result<u32, String> {
    if number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number) {
        return Ok(number as u32);
    }
    Err(format!("{} is not a length; write a whole number from 0 to {}", quoted(&written.to_string()), u32::MAX))
}

/// Whether the cell is meant as a number, be it a valid length or not.
pub(crate) fn is_numeric(cell: &str) -> bool {
    cell.replace(GROUP_MARKS, "").parse::<f64>().is_ok()
}

/// Whether this is one number if its commas or spaces set off thousands.
pub(crate) fn is_in_thousands(text: &str) -> bool {
    is_grouped(text, &[',', ' '])
}

/// Whether `marks` set off thousands, as in `12,345`.
fn is_grouped(text: &str, marks: &[char]) -> bool {
    let groups: Vec<_> = text.split(marks).collect();
    let has_digits =
        |group: &str, fewest| (fewest..=3).contains(&group.len()) && group.bytes().all(|b| b.is_ascii_digit());
    groups.len() > 1
        && has_digits(groups[0], 1)
        && !text.starts_with('0')
        && groups[1..].iter().all(|it| has_digits(it, 3))
}
