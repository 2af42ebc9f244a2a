//! Draws batchfit's results as HTML pages that need no script, font or other file.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! ```
//! use batchfit_estimate::Estimator;
//! use batchfit_model::Model;
//! use batchfit_report::HtmlReport;
//!
//! let (model, estimator) = (Model::load("gpt2")?, Estimator::new().with_gpu("t4".parse()?));
//! let report = HtmlReport::estimate(&estimator.run(&model)?, &estimator.compare_cards(&model)?);
//! assert!(report.to_string().contains("Fits on T4"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[doc(hidden)]
pub mod calculator;
mod chart;
mod command;
mod document;
mod estimate;
mod file;
mod parts;
mod plan;
mod profile;
mod search;
#[doc(hidden)]
pub mod text;
mod tuning;
#[doc(hidden)]
pub mod units;

pub use document::HtmlReport;
pub use estimate::how_estimated;
pub use file::HtmlReportError;
