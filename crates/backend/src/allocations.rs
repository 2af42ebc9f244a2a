//! What a trial allocated, from which the search forecasts other sizes.

use serde::{Deserialize, Serialize};

/// Every allocation and release of one trial in one pool, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocations {
    /// The [`Pool`](crate::Pool)'s name.
    pub pool: String,
    /// Whether they come from glibc's `malloc`.
    pub are_glibcs: bool,
    /// Whether every step was like the others, and drew nothing at random that could choose a shape or a path.
    pub are_regular: bool,
    /// The bytes of each, negative for a release, and whether they are in proportion to the trial's size.
    pub changes: Vec<(i64, bool)>,
}
