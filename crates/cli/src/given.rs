//! Hands optional flags to the library's builders.

pub(crate) use batchfit::Given;
