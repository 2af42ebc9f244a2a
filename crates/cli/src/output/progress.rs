//! What is shown while trials run: a line for each, and on a terminal a live line below them.

use std::time::Duration;

use batchfit::{Description, Event, PhaseTime, ProfileTrial, Purpose, ShapeSpec, TrialRecord};
use batchfit_report::text::printable;
use batchfit_report::units;
use indicatif::{ProgressBar, ProgressStyle};

use super::text::labelled;
use super::waiting::Waiting;
use crate::context::{Context, Listener};

pub(crate) struct Progress {
    listener: Listener,
    /// Draws nothing unless stderr is a terminal.
    live: ProgressBar,
    /// Stands in for the live line where that is not drawn.
    waiting: Option<Waiting>,
    /// The bounds and the last outcome, for the live line.
    known: String,
    has_heading: bool,
}

impl Progress {
    pub(crate) fn start(context: &Context<'_>) -> Self {
        let live = if context.is_typed() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        if !live.is_hidden() {
            live.set_style(ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").unwrap_or(live.style()));
            live.enable_steady_tick(Duration::from_millis(120));
        }
        let listener = context.progress.clone();
        let mut progress = Self { listener, live, waiting: None, known: String::new(), has_heading: false };
        progress.wait_for("loading".to_owned(), "the model to load".to_owned());
        progress
    }

    pub(crate) fn show(&mut self, event: &Event<'_>) {
        match event {
            Event::Ready { description, shapes, .. } => {
                self.print(&format!("{}\n", setting(description, *shapes)));
                self.has_heading = false;
            }
            Event::Trying(trial) => {
                let is_confirmation = trial.purpose == Purpose::Confirm;
                let (verb, noun) = if is_confirmation { ("confirming", "confirmation") } else { ("trying", "trial") };
                self.wait_for(
                    format!("{verb} {}{}", trial.size, self.known),
                    format!("the {noun} at size {}", trial.size),
                );
            }
            Event::Tried { trial, largest, smallest_failed, .. } => {
                let bound = |size: &Option<u64>| size.map_or("?".to_owned(), |size| size.to_string());
                let bounds = format!("{}..{}", bound(largest), bound(smallest_failed));
                self.known =
                    format!(" · limit in {bounds} · {}: {}", trial.size, trial.outcome.name().replace('_', " "));
                let heading = format!("{:>15}  {:<13}  {:>16}  {:>7}  limit in", "size", "outcome", "peak", "time");
                self.print_row(&heading, &search_row(trial, &bounds));
            }
            Event::Profiled(trial) => {
                let heading =
                    format!("{:>15}  {:>13}  {:<13}  {:>16}  {:>7}", "batch", "length", "outcome", "peak", "time");
                self.print_row(&heading, &profile_row(trial));
            }
            Event::Timed(phases) => self.print(&phases_row(phases)),
            _ => {}
        }
    }

    fn wait_for(&mut self, live_line: String, what: String) {
        self.live.set_message(live_line);
        self.waiting = self.live.is_hidden().then(|| Waiting::begin(what, &self.listener));
    }

    fn print_row(&mut self, heading: &str, row: &str) {
        if !std::mem::replace(&mut self.has_heading, true) {
            self.print(heading);
        }
        self.print(row);
    }

    fn print(&self, text: &str) {
        self.live.suspend(|| (self.listener)(&printable(text)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.finish_and_clear();
    }
}

fn setting(description: &Description, shapes: Option<&ShapeSpec>) -> String {
    let parameters = description.parameters.map(|count| format!("{} parameters", units::count(count)));
    let model = description.model.iter().cloned().chain(parameters).collect::<Vec<_>>().join(", ");
    let rows = [
        ("model", model),
        ("inputs", shapes.map(ShapeSpec::to_string).unwrap_or_default()),
        ("memory", description.memory.iter().map(units::pool).collect::<Vec<_>>().join("; ")),
    ];
    labelled(rows.into_iter().filter(|(_, value)| !value.is_empty()).collect())
}

fn search_row(trial: &TrialRecord, bounds: &str) -> String {
    let purpose = if trial.purpose == Purpose::Confirm { "confirm" } else { "try" };
    let result = result_cells(trial.outcome.name(), trial.peak_bytes, trial.peak_share, trial.seconds);
    format!("{purpose:<7}{:>8}  {result}  {bounds}", trial.size)
}

fn profile_row(trial: &ProfileTrial) -> String {
    let purpose = if trial.purpose == Purpose::Confirm { "check" } else { "try" };
    let lengths =
        format!("{}{}", trial.seq_len, trial.target_len.map(|length| format!(" + {length}")).unwrap_or_default());
    let result = result_cells(&trial.outcome, trial.peak_bytes, trial.peak_share, trial.seconds);
    format!("{purpose:<7}{:>8}  {lengths:>13}  {result}", trial.size)
}

fn phases_row(phases: &[PhaseTime]) -> String {
    let times: Vec<_> = phases.iter().map(|phase| format!("{} {:.2} s", phase.name, phase.seconds)).collect();
    format!("  {}", times.join(", "))
}

fn result_cells(outcome: &str, peak_bytes: Option<u64>, share: Option<f64>, seconds: f64) -> String {
    let share = share.map(units::percent).unwrap_or_default();
    let peak = peak_bytes.map(|bytes| format!("{} {share:>4}", units::bytes(bytes)));
    format!("{:<13}  {:>16}  {seconds:>5.1} s", outcome.replace('_', " "), peak.unwrap_or_default())
}
