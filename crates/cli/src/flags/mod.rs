//! Groups of flags, each of which sets one of the library's builders.

pub(crate) mod config;
pub(crate) mod distinct;
pub(crate) mod estimator;
pub(crate) mod files;
pub(crate) mod limit;
pub(crate) mod program;
pub(crate) mod report;
pub(crate) mod run;
pub(crate) mod search;
pub(crate) mod trace;
pub(crate) mod values;
pub(crate) mod workload;
