//! A search's trials as pictures.

use batchfit::{Report, TrialRecord};
use batchfit_report::units;

use super::text::table;

const COLUMNS: usize = 56;
const ROWS: usize = 8;
const BAR_WIDTH: f64 = 30.0;

/// The peak against the size. A failure has no peak, and stands on the line of the capacity.
pub(crate) fn peaks(report: &Report) -> Option<String> {
    let pass =
        report.trials.iter().filter(|trial| trial.fits()).filter_map(|trial| trial.peak_share).reduce(f64::max)?;
    // Readings that never leave the bottom row are of some other memory than the one that ran out.
    if report.trials.len() < 2 || pass * (ROWS as f64) < 0.5 {
        return None;
    }
    let widest = report.trials.iter().map(|trial| trial.size).max()?;
    let mut grid = vec![[' '; COLUMNS]; ROWS + 1];
    grid[0] = ['┄'; COLUMNS];
    let mut marks: Vec<_> = report.trials.iter().filter_map(|trial| Some((trial.size, mark(report, trial)?))).collect();
    // Where two fall on one cell, the later mark shows.
    marks.sort_by_key(|(_, (symbol, _))| "●×◆".find(*symbol));
    for (size, (symbol, share)) in marks {
        let column = (size as f64 / widest as f64 * (COLUMNS - 1) as f64).round() as usize;
        grid[((1.0 - share) * ROWS as f64).ceil() as usize][column] = symbol;
    }
    let line = |(row, cells): (usize, &[char; COLUMNS])| {
        let label = if row % (ROWS / 2) == 0 { units::percent(1.0 - row as f64 / ROWS as f64) } else { String::new() };
        format!("{label:>4} ┤{}", String::from_iter(cells)).trim_end().to_owned()
    };
    let lines: Vec<_> = grid.iter().enumerate().map(line).collect();
    Some(format!(
        "peak against {}   ● fits  ◆ recommended  × failed\n{}\n     └{}\n      0{widest:>width$}",
        report.axis.as_deref().unwrap_or("size"),
        lines.join("\n"),
        "─".repeat(COLUMNS),
        width = COLUMNS - 1
    ))
}

fn mark(report: &Report, trial: &TrialRecord) -> Option<(char, f64)> {
    if trial.outcome.failure().is_some() {
        return Some(('×', 1.0));
    }
    Some((if Some(trial.size) == report.recommended { '◆' } else { '●' }, trial.peak_share?))
}

/// Samples per second at each size that was timed, with the noise of its steps.
pub(crate) fn throughput(report: &Report) -> Option<String> {
    let best = report.throughput.iter().map(|point| point.samples_per_second).reduce(f64::max)?;
    let rows = report.throughput.iter().map(|point| {
        let share = point.samples_per_second / best;
        let noise = point.noise.map(|noise| format!("± {:.1}%", noise * 100.0)).unwrap_or_default();
        let chosen = if Some(point.size) == report.recommended { " ◆" } else { "" };
        let bar = format!("{} {}{chosen}", "█".repeat((share * BAR_WIDTH).round() as usize), units::percent(share));
        [format!("{:>8}", point.size), format!("{:>10.1}", point.samples_per_second), noise, bar]
    });
    let header = ["    size", " samples/s", "noise", "of the best"].map(str::to_owned);
    Some(table(std::iter::once(header).chain(rows)))
}
