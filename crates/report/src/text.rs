//! Text from elsewhere, the same in the terminal and on a page.

/// Workloads' messages and models' names are text: their colours and control characters must not drive a terminal.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).chars().filter(|&c| !c.is_control() || matches!(c, '\n' | '\t')).collect()
}
