//! What an earlier search found. It only chooses which sizes to try, so a wrong one costs trials and nothing else.

use std::fmt;
use std::sync::Arc;

use batchfit_backend::Description;
use serde::{Deserialize, Serialize};

/// The end of an earlier search, for `batchfit::Cache` alone.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hint {
    pub passed: Option<u64>,
    pub failed: Option<u64>,
    /// The share of the fullest pool that each further sample took, if the readings rose. Creep and headroom are
    /// judged by it, and a search that only tries the two bounds cannot measure it again.
    pub slope: Option<f64>,
    /// What the size that passed took.
    pub peak_bytes: Option<u64>,
    /// The size that was confirmed, and the headroom that it was chosen for.
    pub confirmed: Option<(u64, f64)>,
    /// Whether the steps were seen to be alike, so that a confirmation may end once it has settled.
    pub is_regular: bool,
}

type Lookup = dyn Fn(&Description) -> Option<Hint> + Send + Sync;

/// Finds the hint once the backend has said what it is.
#[derive(Clone)]
pub(crate) struct HintLookup(pub Arc<Lookup>);

impl fmt::Debug for HintLookup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HintLookup")
    }
}
