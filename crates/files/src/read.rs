//! Reads what may be huge or endless, as any editor saved it.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Stops one byte past `limit`, which is enough to refuse an endless input.
pub fn read_capped(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    // A pipe that the shell set up has a writer. Opening any other could wait for ever.
    let is_from_the_shell = ["/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|pipe| path.starts_with(pipe));
    let file = if is_from_the_shell { File::open(path)? } else { open_regular(path)?.0 };
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// An ordinary file, and its size.
pub fn open_regular(path: &Path) -> io::Result<(File, u64)> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is a folder, a pipe or a device, not a file"));
    }
    Ok((File::open(path)?, metadata.len()))
}

/// UTF-8 or UTF-16 as text, with any byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    // Without a byte-order mark, UTF-16 shows as a zero beside the first, ASCII, character.
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return str::from_utf8(bytes).ok().map(Cow::Borrowed),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).ok().map(Cow::Owned)
}
