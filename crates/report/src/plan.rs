//! A plan.

use std::collections::BTreeMap;

use batchfit_plan::{Batch, Epoch, Lengths, PlanSummary};
use maud::{Markup, html};

use crate::HtmlReport;
use crate::chart::{Axis, Chart, Mark};
use crate::parts::{self, number, tile};
use crate::profile::lengths;
use crate::units::{count, percent};

const MOST_BINS: u32 = 48;
/// Batches closer than this part of a doubling share a mark, which keeps the page small for any number of them.
const CELLS_A_DOUBLING: f64 = 12.0;

impl HtmlReport {
    /// The steps and the padding beside a fixed batch's, the examples' `lengths`, and the batches' sizes.
    pub fn plan(epoch: &Epoch, lengths: &Lengths) -> Self {
        let summary = epoch.summary();
        let body = html! {
            (answer(summary))
            (parts::warnings(&summary.warnings))
            section #lengths {
                h2 { "Lengths" }
                @if let Some(targets) = lengths.target() {
                    (histogram("Source length", lengths.source()))
                    (histogram("Target length", targets))
                } @else {
                    (histogram("Length", lengths.source()))
                }
            }
            section #batches { h2 { "Batch sizes" } (sizes(epoch)) (table(summary)) }
        };
        let facts = vec![
            ("Limit", summary.limit.clone()),
            ("Epoch", format!("{}, with seed {}", summary.epoch, summary.seed)),
            ("Ranks", summary.world_size.to_string()),
        ];
        Self::new("plan", &format!("Batches for {} examples", summary.examples), body, facts)
    }
}

fn answer(summary: &PlanSummary) -> Markup {
    let &PlanSummary { steps, world_size, fixed, .. } = summary;
    let ranks = if world_size > 1 { format!(" on each of {world_size} ranks") } else { String::new() };
    let (one, several, title) = match summary.effective_batch {
        Some(_) => ("batch", "batches", "Batches"),
        None => ("step", "steps", "Steps"),
    };
    let headline = format!("An epoch takes {steps} {}{ranks}", if steps == 1 { one } else { several });
    let gain = fixed.steps as f64 / steps as f64;
    let detail = format!("A fixed batch of {} takes {}, {gain:.1}× as many.", fixed.batch_size, fixed.steps);
    html! {
        (parts::verdict(Some(true), headline, detail))
        dl .tiles {
            @if let Some(examples) = summary.effective_batch {
                (tile("Optimizer steps", summary.optimizer_steps, format!("of {examples} examples")))
            }
            (tile(title, number("steps", steps as u64), format!("{} with a fixed batch", fixed.steps)))
            (tile("Padding", percent(summary.padding), format!("{} with a fixed batch", percent(fixed.padding))))
            (tile("Examples", number("examples", summary.examples as u64), format!("of {} tokens", count(summary.tokens))))
            @if !summary.too_long.is_empty() { (tile("Too long", summary.too_long.len(), "left out or truncated")) }
        }
    }
}

fn histogram(title: &str, lengths: &[u32]) -> Markup {
    let (Some(&shortest), Some(&longest)) = (lengths.iter().min(), lengths.iter().max()) else { return html! {} };
    let width = longest / MOST_BINS + 1;
    let mut bins = vec![0_u64; (longest / width) as usize + 1];
    lengths.iter().for_each(|length| bins[(length / width) as usize] += 1);
    let (width, fullest) = (u64::from(width), bins.iter().copied().max().unwrap_or(0));
    let mut chart = Chart::new(Axis::whole(title, width * bins.len() as u64), Axis::whole("Examples", fullest));
    for (from, &examples) in (0..).map(|bin| bin * width).zip(&bins).filter(|(_, examples)| **examples > 0) {
        let tip = format!("{examples} of length {from} to {}", from + width - 1);
        chart.column((from as f64, (from + width) as f64), examples as f64, &tip);
    }
    let mean = lengths.iter().copied().map(f64::from).sum::<f64>() / lengths.len() as f64;
    let range = format!("{title}: from {shortest} to {longest}, and {mean:.0} on average.");
    html! { (chart.draw(&range)) p .muted { (range) } }
}

fn sizes(epoch: &Epoch) -> Markup {
    let point = |batch: Batch| (u64::from(batch.seq_len) + u64::from(batch.target_len), batch.rows.len() as u64);
    let cell = |value: u64| ((value as f64).log2() * CELLS_A_DOUBLING).round() as u32;
    let mut cells = BTreeMap::new();
    cells.extend(epoch.batches().map(point).map(|(length, size)| ((cell(length), cell(size)), (length, size))));
    let fixed = epoch.summary().fixed.batch_size as u64;
    let has_target = epoch.batches().any(|batch| batch.target_len > 0);
    let title = if has_target { "Padded length, source and target together" } else { "Padded length" };
    let mut chart = Chart::new(
        Axis::logarithmic(title, cells.values().map(|point| point.0)),
        Axis::logarithmic("Examples in the batch", cells.values().map(|point| point.1).chain([fixed])),
    );
    chart.level(&format!("A fixed batch: {fixed}"), fixed as f64);
    for &(length, size) in cells.values() {
        chart.mark(Mark::Dot, "A batch", (length as f64, size as f64), &format!("{size} at length {length}"));
    }
    chart.draw("Each batch's size against its length; the table that follows sums them up")
}

fn table(summary: &PlanSummary) -> Markup {
    let rows = html! {
        @for bar in &summary.histogram {
            tr {
                td .figure { (bar.smallest) @if bar.largest > bar.smallest { "–" (bar.largest) } }
                td .figure { (lengths(bar.seq_len, bar.target_len)) }
                td .figure { (bar.batches) }
                td .figure { (bar.examples) }
            }
        }
    };
    parts::table("Batches by size", &["#Batch size", "#Longest", "#Batches", "#Examples"], rows)
}
