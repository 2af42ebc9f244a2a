//! A profile, for people.

use batchfit::Profile;
use batchfit_report::units;

/// The largest batch for each source length, and across for each target length.
pub(crate) fn of(profile: &Profile) -> String {
    let curve = profile.curve();
    let rows: Vec<_> = curve.chunk_by(|a, b| a.seq_len == b.seq_len).collect();
    let line = |first: &dyn ToString, cells: Vec<String>| {
        cells.iter().fold(format!("{:>7}", first.to_string()), |line, cell| format!("{line} {cell:>9}"))
    };
    let heads = rows[0].iter().map(|point| point.target_len.map_or("batch".to_owned(), |length| length.to_string()));
    let body =
        rows.iter().map(|row| line(&row[0].seq_len, row.iter().map(|point| point.max_batch.to_string()).collect()));
    let table = [line(&"seq_len", heads.collect())].into_iter().chain(body).collect::<Vec<_>>().join("\n");
    let in_flight = match profile.concurrency {
        0 | 1 => String::new(),
        count => format!(", for each of {count} in flight"),
    };
    let across = if profile.target_len.is_some() { ", with target_len across" } else { "" };

    let facts = [("of", &profile.model), ("with", &profile.framework), ("on", &profile.device)];
    let facts: String = facts.iter().filter_map(|(word, fact)| Some(format!(" {word} {}", fact.as_ref()?))).collect();
    let run = profile.run.as_ref().map(|run| format!("run  {run}\n")).unwrap_or_default();
    let checked = if profile.confirmed { "passed" } else { "did not pass" };
    format!(
        "\nThe largest batch by the fit{in_flight}{across}:\n\n{table}\n\n{run}Fitted to {} trials{facts}.\nAt the longest and the shortest \
         lengths, the {} of it that a plan fills {checked} in a fresh process.",
        profile.trials.len(),
        units::percent(profile.threshold),
    )
}
