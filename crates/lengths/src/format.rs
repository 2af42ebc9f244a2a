//! The formats of files of lengths.

use batchfit_run::named;

named! {
    /// How a file holds its examples.
    LengthsFormat, "format" {
        /// Told from the content, and for text to tokenize from the file's extension too.
        #[default]
        Auto = "auto",
        /// A table whose cells are separated by commas, semicolons, bars or spaces.
        Csv = "csv",
        /// A table whose cells are separated by tabs.
        Tsv = "tsv",
        /// One JSON value a line.
        Jsonl = "jsonl" | "ndjson" | "json-lines",
        /// One example a line.
        Text = "text" | "txt" | "plain",
    }
}
