//! The options of `tune`, for people.

use batchfit::{TunedKey, TunedOption, Tuning};
use batchfit_report::units::{bytes, rate, seconds};

use super::text::{labelled, table};

const LISTED: usize = 8;

pub(crate) fn of(tuning: &Tuning, edits: &[TunedKey]) -> String {
    let device = tuning.device.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let mut heading = vec![
        ("model", tuning.model.clone()),
        ("run", tuning.run.to_string()),
        ("device", format!("{}{device}", bytes(tuning.capacity_bytes))),
    ];
    heading.extend(tuning.effective_batch.map(|batch| ("effective batch", batch.to_string())));
    let rest = if tuning.options.is_empty() { remedies(tuning) } else { options(tuning, edits) };
    format!("{}\n\n{rest}", labelled(heading))
}

fn options(tuning: &Tuning, edits: &[TunedKey]) -> String {
    // The run as it was given shows what the others gain, wherever it stands.
    let is_shown = |(place, option): &(usize, &TunedOption)| *place < LISTED || option.changes.is_empty();
    let shown: Vec<_> = tuning.options.iter().enumerate().filter(is_shown).collect();
    let row = |&(place, option): &(usize, &TunedOption)| {
        let speed = rate(option.samples_per_second) + if option.measured { " measured" } else { "" };
        let (time, memory) = (seconds(option.step_seconds), bytes(option.required_bytes));
        [(place + 1).to_string(), speed, time, batch(option), memory, option.description()]
    };
    let header = ["", "samples/s", "step", "batch", "memory", "with"].map(str::to_owned);

    let times = match tuning.options.iter().any(|option| option.measured) {
        true => Some("measured, or scaled to those that are".to_owned()),
        false => tuning.timing.map(|timing| timing.to_string()),
    };
    let mut facts = Vec::from_iter(times.map(|times| ("times", times)));
    if shown.len() < tuning.options.len() {
        facts.push(("options", format!("{} fit; --json has each with its flags", tuning.options.len())));
    }
    for cost in shown.iter().flat_map(|(_, option)| &option.gives_up) {
        if !facts.iter().any(|(_, known)| known == cost) {
            facts.push(("gives up", cost.clone()));
        }
    }
    facts.push(("fastest", flags(&tuning.options[0])));
    facts.extend(edits.iter().map(|edit| ("set", format!("{} = {}", edit.key, edit.value))));
    format!("{}\n\n{}", table([header].into_iter().chain(shown.iter().map(row))), labelled(facts))
}

fn remedies(tuning: &Tuning) -> String {
    if tuning.remedies.is_empty() {
        return "Nothing fits, and no single change would mend that. Try a shorter length, or a larger card and --gpus \
                together."
            .to_owned();
    }
    let row = |remedy: &batchfit::Remedy| {
        let option = &remedy.option;
        let result = format!("batch {}, {} samples/s", batch(option), rate(option.samples_per_second));
        [format!("  {}", remedy.description), remedy.flags.join(" "), result]
    };
    let costs: String = tuning.remedies[0]
        .option
        .gives_up
        .iter()
        .map(|cost| format!("\nThe first gives up something: {cost}."))
        .collect();
    format!("Nothing fits. With each of these, something would:\n{}{costs}", table(tuning.remedies.iter().map(row)))
}

/// The micro-batch, times the accumulation.
fn batch(option: &TunedOption) -> String {
    if option.accumulation > 1 {
        format!("{} × {}", option.batch, option.accumulation)
    } else {
        option.batch.to_string()
    }
}

fn flags(option: &TunedOption) -> String {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_join(option.flags.iter().map(String::as_str)).unwrap_or_default()
}
