//! Rows of text, aligned.

/// Lines of a label and its value, with the values aligned.
pub(crate) fn labelled(rows: Vec<(&str, String)>) -> String {
    table(rows.into_iter().map(|(label, value)| [label.to_owned(), value]))
}

/// Columns aligned on the left, two spaces apart.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    // Not `{:width$}`, which panics beyond 65,535.
    let padded = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count());
    let line = |row: &[String; N]| row.iter().zip(widths).map(padded).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
