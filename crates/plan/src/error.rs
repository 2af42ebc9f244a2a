//! Why there is no plan.

use serde::Serialize;

const LISTED: usize = 10;

/// Why there is no plan. Each message names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// A setting is out of range, or does not suit the lengths.
    #[error("{0}")]
    Settings(String),
    /// The text is not a profile that this version reads.
    #[error("{0}")]
    Profile(String),
    /// These examples do not fit even alone.
    #[error("{}", too_long(.0))]
    TooLong(Vec<LongExample>),
}

/// An example that does not fit even alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LongExample {
    /// Its row in the data, from 0.
    pub row: usize,
    /// The length of its source.
    pub source: u32,
    /// The length of its target, if it has one.
    pub target: Option<u32>,
    /// The length to cut its source to, if it is truncated. In one sequence, that is of source and target together.
    pub seq_len: Option<u32>,
    /// The length to cut its target to, if it is truncated and the target stands apart.
    pub target_len: Option<u32>,
}

fn too_long(examples: &[LongExample]) -> String {
    format!(
        "{}. Set too-long to skip or truncate, or raise the limit",
        list(examples, if examples.len() == 1 { "does not fit even alone" } else { "do not fit even alone" })
    )
}

/// Such as "2 examples are left out: row 3 (900 tokens), row 7 (950 tokens)".
pub(crate) fn list(examples: &[LongExample], predicate: &str) -> String {
    let name = |example: &LongExample| {
        let target = example.target.map(|length| format!(" + {length}")).unwrap_or_default();
        format!("row {} ({}{target} tokens)", example.row, example.source)
    };
    let named = examples.iter().take(LISTED).map(name).collect::<Vec<_>>().join(", ");
    let (count, plural) = (examples.len(), if examples.len() == 1 { "" } else { "s" });
    let more = if count > LISTED { format!(" and {} more", count - LISTED) } else { String::new() };
    format!("{count} example{plural} {predicate}: {named}{more}")
}
