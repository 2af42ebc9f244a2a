//! What was read, what was assumed, and how the sizes were found, for people.

use batchfit::{Effect, Estimate, Layout, Resolution, ResolvedConfig, Setting, Source, Strategy, Verdict};
use batchfit_report::units;

use super::find;
use super::text::{labelled, table};

pub(crate) fn of_config(config: &ResolvedConfig) -> String {
    let mut rows = Vec::new();
    if config.layout != Layout::Other {
        rows.push(("layout", config.layout.to_string()));
    }
    rows.extend(config.defaults.clone().map(|release| ("defaults of", release)));
    for (label, source) in [("read", Source::Read), ("given", Source::Given), ("assumed", Source::Assumed)] {
        let settings = config.settings.iter().filter(|setting| setting.source == source && setting.name != "strategy");
        rows.extend(listed(label, settings.map(setting)));
    }
    rows.extend(listed("counted", config.counted.iter().cloned()));
    for (label, effect) in [("left out", Effect::Saves), ("harmless", Effect::DeclaredHarmless)] {
        let keys: Vec<_> =
            config.accounted.iter().filter(|key| key.effect == effect).map(|key| key.key.as_str()).collect();
        if !keys.is_empty() {
            rows.push((label, keys.join(", ")));
        }
    }
    rows.extend(config.run.as_ref().map(|run| ("run", run.to_string())));
    rows.push(strategy(config.strategy, &config.reason));
    let found = [("training", &config.training), ("evaluation", &config.evaluation)];
    rows.extend(found.into_iter().filter_map(|(label, resolution)| Some((label, evidence(resolution.as_ref()?)?))));
    rows.extend(config.accumulation.map(|accumulation| ("effective batch", accumulation.to_string())));
    rows.extend(listed("set", config.edits.iter().map(|edit| format!("{} = {}", edit.key, edit.value))));
    let ending = unanswered(config).map(|failed| format!("\n\n{}\nThe config is left as it was.", no_answer(failed)));
    labelled(rows) + &ending.unwrap_or_default()
}

pub(crate) fn of_size(resolution: &Resolution) -> String {
    let mut rows = vec![strategy(resolution.strategy, &resolution.reason)];
    let Some(evidence) = evidence(resolution) else {
        return format!("{}\n\n{}", labelled(rows), no_answer(resolution));
    };
    rows.extend(resolution.run.as_ref().map(|run| ("run", run.to_string())));
    rows.push(("batch size", evidence));
    rows.extend(resolution.accumulation.map(|accumulation| ("effective batch", accumulation.to_string())));
    labelled(rows)
}

pub(crate) fn unanswered(config: &ResolvedConfig) -> Option<&Resolution> {
    config.training.iter().chain(&config.evaluation).find(|resolution| resolution.batch_size.is_none())
}

fn strategy(ran: Option<Strategy>, reason: &str) -> (&'static str, String) {
    ("strategy", format!("{}: {reason}", ran.map_or("none".to_owned(), |ran| ran.to_string())))
}

/// Rows of which only the first has the label.
fn listed(label: &str, values: impl Iterator<Item = String>) -> impl Iterator<Item = (&str, String)> {
    values.enumerate().map(move |(index, value)| (if index == 0 { label } else { "" }, value))
}

fn setting(setting: &Setting) -> String {
    let key = setting.key.as_ref().filter(|key| *key != setting.name).map(|key| format!("  ({key})"));
    format!("{} = {}{}", setting.name, setting.value, key.unwrap_or_default())
}

fn evidence(resolution: &Resolution) -> Option<String> {
    let how = match (&resolution.estimate, &resolution.report) {
        (Some(estimate), _) => format!("estimated for {}: {}", estimate.framework, need(estimate)),
        (_, Some(report)) => format!(
            "{} by {}{}",
            if report.confirmed { "measured and confirmed" } else { "measured" },
            report.framework.as_deref().unwrap_or("the training command"),
            report.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default(),
        ),
        _ => resolution.reason.clone(),
    };
    Some(format!("{}  ({how})", resolution.batch_size?))
}

fn need(estimate: &Estimate) -> String {
    format!(
        "{} of {} in {}",
        units::bytes(estimate.peak_bytes.saturating_add(estimate.overhead_bytes)),
        units::bytes(estimate.capacity_bytes.unwrap_or(0)),
        estimate.device.as_deref().unwrap_or("the device"),
    )
}

fn no_answer(resolution: &Resolution) -> String {
    match (&resolution.estimate, &resolution.report) {
        _ if resolution.was_interrupted() => "Interrupted.".to_owned(),
        (Some(estimate), _) if estimate.fits == Some(false) => {
            let row = |change: &batchfit::Change| [format!("  {}", change.description), change.flags.join(" ")];
            let changes = table(estimate.changes.iter().map(row));
            let advice = if changes.is_empty() {
                "Try a larger card.".into()
            } else {
                format!("Each of these would fit:\n{changes}")
            };
            let spare =
                if estimate.verdict == Some(Verdict::Tight) { ", which leaves less than --headroom" } else { "" };
            format!("Nothing fits: a batch of {} takes {}{spare}. {advice}", estimate.batch, need(estimate))
        }
        (_, Some(report)) if report.largest.is_none() => find::no_answer(report).unwrap_or_default(),
        (None, None) => format!("Nothing fits: {}.", resolution.reason),
        _ => "Nothing fits among the sizes that are allowed. Check --min, --multiple-of and --effective-batch."
            .to_owned(),
    }
}
