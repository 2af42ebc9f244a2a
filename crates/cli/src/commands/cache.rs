//! `batchfit cache`.

use std::time::{Duration, SystemTime};

use batchfit::{Cache, CacheEntry};
use batchfit_report::units;
use serde_json::json;

use crate::context::Context;
use crate::error::Error;
use crate::output::Answer;
use crate::output::json::versioned;
use crate::output::text::table;

const EXAMPLES: &str = "\
Examples:
  batchfit cache list                       what find and resolve start from
  batchfit cache clear                      forget all of it
  BATCHFIT_CACHE_DIR=.cache batchfit find   keep the cache elsewhere";

/// List or clear the remembered results
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the remembered results, the newest first
    #[command(after_help = "Example:\n  batchfit cache list --json")]
    List,
    /// Forget them all
    #[command(after_help = "Example:\n  batchfit cache clear")]
    Clear,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let cache = Cache::new();
    let folder = cache.folder().map(|folder| folder.display().to_string());
    let place = folder.as_deref().unwrap_or("the cache, which has no folder; set BATCHFIT_CACHE_DIR");
    let (fields, summary) = match args.action {
        Action::List => {
            let entries = cache.list();
            let heading = ["largest", "workload", "mode", "inputs", "with", "memory", "last run"].map(str::to_owned);
            let summary = match entries.is_empty() {
                true => format!("Nothing is remembered in {place}."),
                false => table([heading].into_iter().chain(entries.iter().map(row))),
            };
            (json!({ "folder": folder, "entries": entries }), summary)
        }
        Action::Clear => {
            let refuse = |error| Error::bad_input(format!("cannot clear {place}: {error}; check its permissions"));
            let removed = cache.clear().map_err(refuse)?;
            (json!({ "folder": folder, "removed": removed }), format!("Results removed from {place}: {removed}"))
        }
    };
    Ok(Answer::new(context, &versioned(fields), summary))
}

fn row(entry: &CacheEntry) -> [String; 7] {
    const YEAR_9999: u64 = 253_402_300_799;
    let pool = entry.memory.iter().min_by_key(|pool| pool.name == batchfit::Pool::HOST);
    let saved_at = SystemTime::UNIX_EPOCH + Duration::from_secs(entry.saved_at.min(YEAR_9999));
    [
        entry.largest.map_or("none".to_owned(), |size| size.to_string()),
        entry.workload.clone(),
        entry.mode.to_string(),
        entry.shapes.clone().unwrap_or_default(),
        entry.framework.clone().unwrap_or_default(),
        pool.map(|pool| format!("{} of {}", units::capacity(pool), pool.name)).unwrap_or_default(),
        humantime::format_rfc3339_seconds(saved_at).to_string(),
    ]
}
