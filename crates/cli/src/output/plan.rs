//! A plan, for people.

use batchfit::{HistogramBar, PlanSummary};
use batchfit_report::units;

use super::text::{labelled, table};

const BAR_WIDTH: usize = 30;

/// What `batchfit plan` prints.
pub fn describe_plan(summary: &PlanSummary) -> String {
    let PlanSummary { examples, steps, world_size, fixed, .. } = summary;
    let ranks = if *world_size > 1 { format!(" on each of {world_size} ranks") } else { String::new() };
    let gain = fixed.steps as f64 / *steps as f64;
    let mut facts = vec![
        ("limit", summary.limit.clone()),
        ("examples", format!("{examples}, of {} tokens", units::count(summary.tokens))),
        (
            if summary.effective_batch.is_some() { "batches" } else { "steps" },
            format!(
                "{steps}{ranks}  (a fixed batch of {} takes {}, {gain:.1}× as many)",
                fixed.batch_size, fixed.steps
            ),
        ),
        (
            "padding",
            format!("{}  (a fixed batch has {})", units::percent(summary.padding), units::percent(fixed.padding)),
        ),
    ];
    if let Some(examples) = summary.effective_batch {
        facts.insert(2, ("steps", format!("{}, of {examples} examples", summary.optimizer_steps)));
    }
    facts.extend(summary.run.as_ref().map(|run| ("run", run.to_string())));
    format!("{}\n\n{}", histogram(&summary.histogram), labelled(facts))
}

fn histogram(bars: &[HistogramBar]) -> String {
    let most = bars.iter().map(|bar| bar.batches).max().unwrap_or(1);
    let row = |bar: &HistogramBar| {
        let largest = if bar.largest > bar.smallest { format!("-{}", bar.largest) } else { String::new() };
        let target = bar.target_len.map(|length| format!(" + {length}")).unwrap_or_default();
        let drawn = "█".repeat((bar.batches * BAR_WIDTH).div_ceil(most));
        [format!("{}{largest}", bar.smallest), format!("{}{target}", bar.seq_len), bar.batches.to_string(), drawn]
    };
    table([["batch size", "longest", "batches", ""].map(str::to_owned)].into_iter().chain(bars.iter().map(row)))
}
