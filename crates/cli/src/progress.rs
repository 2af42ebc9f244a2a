//! What is shown while a search runs: a line for each trial, and on a terminal a live line below them.

use std::cell::RefCell;
use std::time::Duration;

use batchfit::{Description, Event, Purpose, ShapeSpec, Trial, TrialRecord};
use indicatif::{ProgressBar, ProgressStyle};

use crate::waiting::Waiting;
use crate::{caller, output, units};

pub(crate) const LOADING: &str = "the model to load";

pub(crate) struct Progress {
    /// Draws nothing unless stderr is a terminal.
    live: ProgressBar,
    known: RefCell<String>,
    /// Stands in for the live line where that is not drawn.
    waiting: RefCell<Option<Waiting>>,
}

impl Progress {
    pub(crate) fn start() -> Self {
        let live = if caller::current().is_some() { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        let live = live.with_message("loading");
        if !live.is_hidden() {
            live.set_style(ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").unwrap_or(live.style()));
            live.enable_steady_tick(Duration::from_millis(120));
        }
        let progress = Self { live, known: RefCell::default(), waiting: RefCell::default() };
        progress.wait_for(LOADING.to_owned());
        progress
    }

    fn wait_for(&self, what: String) {
        self.waiting.replace(self.live.is_hidden().then(|| Waiting::begin(what)));
    }

    pub(crate) fn show(&self, event: &Event<'_>) {
        match event {
            Event::Ready { description, shapes, .. } => self.print(&setting(description, *shapes)),
            Event::Trying(trial) => {
                let verb = if trial.purpose == Purpose::Confirm { "confirming" } else { "trying" };
                self.live.set_message(format!("{verb} {}{}", trial.size, self.known.borrow()));
                self.wait_for(awaited(trial));
            }
            Event::Tried { trial, largest, smallest_failed, .. } => {
                let bound = |size: &Option<u64>| size.map_or("?".to_owned(), |size| size.to_string());
                let bounds = format!("{}..{}", bound(largest), bound(smallest_failed));
                self.known.replace(format!(" · limit in {bounds} · {}: {}", trial.size, outcome(trial)));
                self.print(&row(trial, &bounds));
            }
            _ => {}
        }
    }

    fn print(&self, text: &str) {
        self.live.suspend(|| output::progress(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.finish_and_clear();
    }
}

pub(crate) fn awaited(trial: &Trial) -> String {
    format!("the {} at size {}", if trial.purpose == Purpose::Confirm { "confirmation" } else { "trial" }, trial.size)
}

fn setting(description: &Description, shapes: Option<&ShapeSpec>) -> String {
    let parameters = description.parameters.map(|count| format!("{} parameters", units::count(count)));
    let model = description.model.iter().cloned().chain(parameters).collect::<Vec<_>>().join(", ");
    let rows = [
        ("model", model),
        ("inputs", shapes.map(ShapeSpec::to_string).unwrap_or_default()),
        ("memory", description.memory.iter().map(units::pool).collect::<Vec<_>>().join("; ")),
    ];
    let rows: Vec<_> = rows.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    format!("{}\n\n{:>15}  {:<13}  {:>16}  {:>7}  limit in", output::labelled(rows), "size", "outcome", "peak", "time")
}

fn outcome(trial: &TrialRecord) -> String {
    trial.outcome.name().replace('_', " ")
}

fn row(trial: &TrialRecord, bounds: &str) -> String {
    let purpose = if trial.purpose == Purpose::Confirm { "confirm" } else { "try" };
    let peak = peak_cell(trial.peak_bytes, trial.peak_share);
    let (size, outcome, seconds) = (trial.size, outcome(trial), trial.seconds);
    format!("{purpose:<7}{size:>8}  {outcome:<13}  {peak:>16}  {seconds:>5.1} s  {bounds}")
}

pub(crate) fn peak_cell(bytes: Option<u64>, share: Option<f64>) -> String {
    let cell = |(bytes, share)| format!("{} {:>4}", units::bytes(bytes), units::percent(share));
    bytes.zip(share).map(cell).unwrap_or_default()
}
