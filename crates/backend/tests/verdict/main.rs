//! The reader of failure text, on single lines and on whole logs.

mod accesses;
mod endings;
mod logs;

use batchfit_backend::verdict::{self, Cause, Reader};

fn outcome(text: &str) -> Option<(Cause, bool)> {
    verdict::read(text).map(|verdict| (verdict.cause, verdict.suspected))
}

fn labelled_lines() -> Vec<(&'static str, Option<(Cause, bool)>)> {
    let mut expected = None;
    let mut rows = Vec::new();
    for line in include_str!("lines.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some(heading) = line.strip_prefix("== ") else {
            rows.push((line, expected));
            continue;
        };
        let cause = match heading.trim_start_matches("suspected ") {
            "out of memory" => Some(Cause::OutOfMemory),
            "size limit" => Some(Cause::SizeLimit),
            "too small" => Some(Cause::TooSmall),
            "error" => Some(Cause::Error),
            "nothing" => None,
            other => panic!("unknown heading {other}"),
        };
        expected = cause.map(|cause| (cause, heading.starts_with("suspected")));
    }
    rows
}

#[test]
fn each_line_gets_its_outcome_whatever_surrounds_it() {
    let dressings =
        [("", ""), ("[rank1]: ", "\r\n"), ("2025-01-02 03:04:05 ", "\n"), (" 10%|# |\r\x1b[1;31m", "\x1b[0m")];
    let mut wrong = Vec::new();
    for (line, expected) in labelled_lines() {
        for (before, after) in dressings {
            let text = format!("{before}{line}{after}");
            if outcome(&text) != expected {
                wrong.push(format!("{text:?}: {:?}, not {expected:?}", outcome(&text)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_harmless_line_masks_a_later_failure() {
    for (line, _) in labelled_lines().into_iter().filter(|(_, expected)| expected.is_none()) {
        assert_eq!(outcome(&format!("{line}\nMemoryError")), Some((Cause::OutOfMemory, false)), "{line}");
    }
}

#[test]
fn the_line_is_quoted_without_colours() {
    let verdict = verdict::read("ok\r\n  \x1b[31mCUDA out of \x1b[1mmemory\x1b[0m\r\n").unwrap();
    assert_eq!(verdict.line, "CUDA out of memory");
}

#[test]
fn a_very_long_line_is_cut_around_its_cause() {
    let padding = "é█ ".repeat(50_000);
    let verdict = verdict::read(&format!("{padding}CUDA out of memory {padding}")).unwrap();
    assert!(verdict.line.contains("CUDA out of memory") && verdict.line.len() < 1100);
}

#[test]
fn a_reader_streams_on_another_thread_and_stays_small() {
    let mut reader = Reader::default();
    let read = move || {
        for step in 0..5_000 {
            reader.push_line(&format!("step {step} loss 0.5 memory 100 MiB"));
        }
        assert_eq!(reader.verdict(), None);
        assert!(format!("{reader:?}").len() < 1000);
        reader.push_line("memory allocation of 64 bytes failed\n");
        reader.verdict()
    };
    assert_eq!(std::thread::spawn(read).join().unwrap().unwrap().cause, Cause::OutOfMemory);
}
