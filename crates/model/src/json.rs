//! Reads JSON as Python and Windows editors write it, within limits of size and depth.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

/// Room for a classifier that lists tens of thousands of labels.
const MAX_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 32;
/// A parsed value takes dozens of bytes however short its text, so size alone does not cap memory.
const MAX_VALUES: usize = 250_000;
/// Python's `json` writes these bare, which JSON does not allow.
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Stops one byte past the limit: enough for [`parse`] to refuse an endless input.
#[cfg(feature = "hub")]
pub(crate) fn read_capped(reader: impl io::Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::copy(&mut reader.take(MAX_BYTES as u64 + 1), &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    batchfit_files::read_capped(path, MAX_BYTES)
}

/// The error completes the sentence "the config …".
pub(crate) fn parse(bytes: &[u8]) -> Result<Object, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
    }
    let text = batchfit_files::decode(bytes).ok_or("is not UTF-8 text")?;
    if text.trim().is_empty() {
        return Err("is empty".into());
    }
    if text.starts_with("version https://git-lfs") {
        return Err("is a Git LFS pointer; `git lfs pull` fetches the file".into());
    }
    check_depth(text.as_bytes())?;
    match serde_json::from_slice(&to_strict_json(text.as_bytes())?) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err("is not a JSON object".into()),
        Err(error) if error.is_eof() => Err(format!("is cut short at line {}", error.line())),
        Err(error) => Err(format!("is not valid JSON: {error}")),
    }
}

pub(crate) fn check_depth(mut rest: &[u8]) -> Result<(), String> {
    let mut depth = 0_usize;
    while let Some(byte) = rest.first() {
        let mut length = 1;
        match byte {
            b'"' => length = string_length(rest),
            b'{' | b'[' if depth == MAX_DEPTH => return Err(format!("is nested more than {MAX_DEPTH} levels deep")),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        rest = &rest[length..];
    }
    Ok(())
}

/// Limits the number of values, and quotes non-finite numbers so that only a field that is used refuses one.
fn to_strict_json(mut rest: &[u8]) -> Result<Vec<u8>, String> {
    let mut strict = Vec::with_capacity(rest.len());
    let mut values = 0_usize;
    while let Some(&byte) = rest.first() {
        let mut length = 1;
        match byte {
            b'"' => length = string_length(rest),
            b'{' | b'[' | b',' => values += 1,
            b'N' | b'I' | b'-' => {
                if let Some(word) = NON_FINITE.iter().find(|w| rest.starts_with(w.as_bytes())) {
                    strict.extend(format!("\"{word}\"").bytes());
                    rest = &rest[word.len()..];
                    continue;
                }
            }
            _ => {}
        }
        if values > MAX_VALUES {
            return Err(format!("holds more than {MAX_VALUES} values"));
        }
        strict.extend_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
    Ok(strict)
}

/// The length of the string literal that opens `text`, or all of it if the literal never ends.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}
