//! A profile.

mod charts;

use batchfit_backend::Purpose;
use batchfit_plan::{Profile, ProfileTrial};
use maud::{Markup, html};

use crate::HtmlReport;
use crate::parts::{self, Fact, tile};
use crate::units::{bytes, percent};

impl HtmlReport {
    /// The fitted limit at each length, each trial's peak against that fit, and every trial.
    pub fn profile(profile: &Profile) -> Self {
        let body = html! {
            (answer(profile))
            (parts::warnings(&profile.warnings))
            section #curve {
                h2 { "Batch against length" }
                (charts::limits(profile))
                (curve(profile))
            }
            (charts::peaks(profile))
            section #trials { h2 { "Trials, in order" } (trials(&profile.trials)) }
        };
        Self::new("profile", profile.model.as_deref().unwrap_or("Your program"), body, facts(profile))
    }
}

fn answer(profile: &Profile) -> Markup {
    let curve = profile.curve();
    let (Some(short), Some(long)) = (curve.first(), curve.last()) else { return html! {} };
    let (shortest, longest) = (lengths(short.seq_len, short.target_len), lengths(long.seq_len, long.target_len));
    let headline = format!("The limit is batch {} at length {longest}", long.max_batch);
    let proof = format!(
        "It is a fit. At the longest and the shortest lengths, the {} of it that a plan fills {} in a fresh process.",
        percent(profile.threshold),
        if profile.confirmed { "passed" } else { "was not confirmed" },
    );
    let seconds: f64 = profile.trials.iter().map(|trial| trial.seconds).sum();
    html! {
        (parts::verdict(profile.confirmed.then_some(true), headline, proof))
        dl .tiles {
            (tile("Batch when longest", long.max_batch, format!("at length {longest}")))
            (tile("Batch when shortest", short.max_batch, format!("at length {shortest}")))
            @if profile.pool.is_some() {
                (tile("Fixed memory", bytes(profile.fit.fixed as u64), "whatever the batch"))
            }
            (tile("Trials", profile.trials.len(), format!("in {seconds:.1} s")))
        }
    }
}

/// Source lengths down, and target lengths across.
fn curve(profile: &Profile) -> Markup {
    let curve = profile.curve();
    let by_source: Vec<_> = curve.chunk_by(|a, b| a.seq_len == b.seq_len).collect();
    let targets = by_source.first().into_iter().copied().flatten().map(|point| match point.target_len {
        Some(length) => format!("#Target {length}"),
        None => "#Largest batch".to_owned(),
    });
    let headings: Vec<_> = std::iter::once(format!("#{}", source_name(profile))).chain(targets).collect();
    let rows = html! {
        @for row in by_source {
            tr { th .figure scope="row" { (row[0].seq_len) } @for point in row { td .figure { (point.max_batch) } } }
        }
    };
    parts::table("The largest batch by the fit", &Vec::from_iter(headings.iter().map(String::as_str)), rows)
}

fn trials(trials: &[ProfileTrial]) -> Markup {
    let rows = html! {
        @for trial in trials {
            tr {
                td .figure { (trial.size) }
                td .figure { (lengths(trial.seq_len, trial.target_len)) }
                td {
                    (parts::badge(fits(trial), &trial.outcome.replace('_', " ")))
                    @if trial.purpose == Purpose::Confirm { span .muted { " confirmation" } }
                }
                td .figure { (trial.peak_bytes.map_or("–".to_owned(), bytes)) }
            }
        }
    };
    parts::table("Trials", &["#Batch", "#Length", "Outcome", "#Peak"], rows)
}

fn facts(profile: &Profile) -> Vec<Fact> {
    let memory = profile.pool.as_ref().map(|pool| format!("{} of {pool}", bytes(profile.fit.capacity as u64)));
    parts::known([
        ("Model", profile.model.clone()),
        parts::measured(profile.framework.as_deref(), profile.mode),
        parts::in_flight(profile.concurrency),
        ("Device", profile.device.clone()),
        ("Memory", memory),
    ])
}

fn fits(trial: &ProfileTrial) -> bool {
    trial.outcome == "fits"
}

fn source_name(profile: &Profile) -> &'static str {
    if profile.target_len.is_some() { "Source length" } else { "Length" }
}

pub(crate) fn lengths(source: u32, target: Option<u32>) -> String {
    target.map_or(source.to_string(), |target| format!("{source}\u{a0}+\u{a0}{target}"))
}
