//! Turns examples' lengths and a memory limit into batches.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! A [`Planner`] fills a [`Limit`] with examples of similar lengths. Its [`Plan`] gives an [`Epoch`] of batches for any
//! epoch number, and a [`Fallback`] that splits a batch which runs out of memory anyway.
//!
//! ```
//! use batchfit_plan::{Lengths, Limit, Planner};
//!
//! let lengths = Lengths::new(vec![100, 20, 25, 50, 20, 45, 25]);
//! let plan = Planner::new(Limit::max_tokens(100)).plan(&lengths)?;
//! assert_eq!(plan.steps(), 3);
//! for batch in plan.epoch(0).batches() {
//!     assert!(batch.rows.len() as u32 * batch.seq_len <= 100);
//! }
//! # Ok::<(), batchfit_plan::PlanError>(())
//! ```

mod abreast;
mod capacity;
mod draft;
mod effective;
mod epoch;
mod error;
mod fallback;
mod fit;
mod group;
mod lengths;
mod limit;
mod mix;
mod pack;
mod packing;
mod plan;
mod planner;
mod profile;
mod ranks;
mod summary;
mod table;

pub use epoch::{Batch, Batches, Epoch, PlanDocument};
pub use error::{LongExample, PlanError};
pub use fallback::{Fallback, Part};
pub use fit::Fit;
pub use lengths::Lengths;
pub use limit::Limit;
pub use plan::Plan;
pub use planner::{Planner, TooLong};
pub use profile::{Profile, ProfileDocument, ProfilePoint, ProfileTrial};
pub use summary::{FixedBatch, HistogramBar, PlanSummary};
