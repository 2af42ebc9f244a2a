//! Splits a child's output into lines, in bounded memory whatever it writes.

use std::io::{BufRead, BufReader, ErrorKind, Read};

/// A longer line is passed on in pieces. No reply may be longer than half of this.
pub(crate) const LONGEST_LINE: usize = 2 << 20;

/// How a line ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Newline,
    /// The line was too long, or the output ended in the middle of it.
    Cut,
}

/// Calls `each` for every line until the end of `output`. A carriage return ends a line too, for progress bars.
pub(crate) fn for_each_line(output: impl Read, mut each: impl FnMut(&str, End)) {
    let mut output = BufReader::with_capacity(1 << 16, output);
    let mut line = Vec::new();
    loop {
        let chunk = match output.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok([]) | Err(_) => return each(&String::from_utf8_lossy(&line), End::Cut),
            Ok(chunk) => chunk,
        };
        let newline = chunk.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        line.extend_from_slice(&chunk[..newline.unwrap_or(chunk.len())]);
        let consumed = newline.map_or(chunk.len(), |at| at + 1);
        output.consume(consumed);
        if newline.is_some() {
            each(&String::from_utf8_lossy(&line), End::Newline);
            line.clear();
        } else if line.len() >= LONGEST_LINE {
            // The second half stays, because a reply may have begun in it.
            each(&String::from_utf8_lossy(&line[..LONGEST_LINE / 2]), End::Cut);
            line.drain(..LONGEST_LINE / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(output: &[u8]) -> Vec<(String, End)> {
        let mut lines = Vec::new();
        for_each_line(output, |line, end| lines.push((line.to_owned(), end)));
        lines
    }

    #[test]
    fn splits_at_either_line_end_and_replaces_bad_bytes() {
        let expected = [("a", End::Newline), ("b\u{fffd}", End::Newline), ("c", End::Cut)];
        assert_eq!(lines(b"a\rb\xff\nc"), expected.map(|(line, end)| (line.to_owned(), end)));
    }

    #[test]
    fn the_end_of_an_endless_line_stays_whole() {
        for length in [LONGEST_LINE - 3, LONGEST_LINE, 3 * LONGEST_LINE + 1] {
            let lines = lines((".".repeat(length) + "the reply\n").as_bytes());
            assert!(lines.iter().all(|(line, _)| line.len() < 2 * LONGEST_LINE));
            assert!(lines.iter().any(|(line, end)| line.ends_with("the reply") && *end == End::Newline));
        }
    }
}
