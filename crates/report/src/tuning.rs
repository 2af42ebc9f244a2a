//! The options of `tune`: speed against memory.

use batchfit_backend::Run;
use batchfit_estimate::{TunedOption, Tuning};
use maud::{Markup, html};

use crate::HtmlReport;
use crate::chart::{Axis, Chart, Mark, Stroke};
use crate::parts;
use crate::units::{bytes, rate, seconds};

/// So many are listed under the chart, which has them all.
const LISTED: usize = 5;

impl HtmlReport {
    /// Each option's speed against its memory, and the fastest with their flags; or what would make something fit.
    pub fn tuning(tuning: &Tuning) -> Self {
        let device =
            tuning.device.as_ref().map_or(format!("in {}", bytes(tuning.capacity_bytes)), |it| format!("on {it}"));
        let verdict = match tuning.options.first() {
            Some(fastest) => {
                parts::verdict(Some(true), format!("Fastest {device}: {}", fastest.description()), figures(fastest))
            }
            None => {
                parts::verdict(Some(false), format!("Nothing fits {device}"), "Not with the changes that are allowed.")
            }
        };
        let body = html! { (verdict) (parts::warnings(&tuning.warnings)) (section(tuning, None)) };
        let times = match tuning.options.iter().any(|option| option.measured) {
            true => Some("measured where they are marked so, and the others scaled to those".to_owned()),
            false => tuning.timing.map(|timing| timing.to_string()),
        };
        let facts = [("Run", Some(tuning.run.to_string())), ("Memory", Some("estimated".to_owned())), ("Times", times)];
        Self::new("tune", &tuning.model, body, parts::known(facts))
    }
}

/// In the calculator, `shown` is the run of its form, and each option has a button that makes the form its own.
pub(crate) fn section(tuning: &Tuning, shown: Option<&Run>) -> Markup {
    let item = |title: String, option: &TunedOption, more: &[String]| {
        html! {
            li {
                div {
                    p .sentence { (title) }
                    p .muted { (figures(option)) }
                    @for cost in &option.gives_up { p .muted.sentence { (cost) "." } }
                    @if shown.is_none() { code .muted { (option.flags.join(" ")) } }
                }
                @if let Some(shown) = shown {
                    button type="button" data-set=(fields(shown, option, more)) aria-label={ "Apply " (title) } { "Apply" }
                }
            }
        }
    };
    html! {
        @if tuning.options.is_empty() {
            section #changes {
                h2 { "What would make it fit" }
                @if tuning.remedies.is_empty() { p { "No single change would. Try a shorter length, or a larger card and more GPUs together." } }
                ul .changes { @for remedy in &tuning.remedies {
                    @let others: Vec<_> = remedy.option.changes.iter().filter(|it| !remedy.description.contains(*it)).cloned().collect();
                    @let title = if others.is_empty() { remedy.description.clone() } else { format!("{}; {}", remedy.description, others.join(", ")) };
                    (item(title, &remedy.option, &remedy.flags))
                } }
            }
        } @else {
            section #options {
                h2 { "The fastest settings that fit" }
                (chart(tuning))
                ul .changes { @for option in tuning.options.iter().take(LISTED) { (item(option.description(), option, &[])) } }
            }
        }
    }
}

fn figures(option: &TunedOption) -> String {
    let TunedOption { batch, accumulation, .. } = option;
    let accumulated = if *accumulation > 1 { format!(", accumulated {accumulation} times") } else { String::new() };
    format!(
        "Batch {batch}{accumulated}: {}, and {} samples a second ({} a step{}).",
        bytes(option.required_bytes),
        rate(option.samples_per_second),
        seconds(option.step_seconds),
        if option.measured { ", measured" } else { "" }
    )
}

/// The fields in which `option` differs from the run that is `shown`, as a query. `more` may name another card.
fn fields(shown: &Run, option: &TunedOption, more: &[String]) -> String {
    let (before, after) = (shown.given(), option.run.given());
    let set =
        after.iter().filter(|setting| !before.contains(setting)).map(|(name, value)| (*name, Run::as_flag(value)));
    let unset = before.iter().filter(|(name, _)| after.iter().all(|(other, _)| other != name));
    let steps = Some(option.accumulation).filter(|&steps| steps > 1);
    let steps = steps.map(|steps| steps.to_string()).unwrap_or_default();
    let batch = [("batch", option.batch.to_string()), ("accumulation", steps)];
    let card = more.get(1).filter(|_| more[0] == "--gpu").map(|id| ("gpu", id.clone()));
    let fields = set.chain(unset.map(|(name, _)| (*name, String::new()))).chain(card).chain(batch);
    fields.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}

fn chart(tuning: &Tuning) -> Markup {
    let (capacity, fastest) = (tuning.capacity_bytes as f64, &tuning.options[0]);
    let top = fastest.samples_per_second;
    let mut chart = Chart::new(Axis::bytes("Memory", capacity), Axis::linear("Samples a second", top));
    chart.line(Stroke::Limit, "The device", &[(capacity, 0.0), (capacity, f64::INFINITY)]);
    // The fastest are drawn last, and so on top.
    for (place, option) in tuning.options.iter().enumerate().rev() {
        let (mark, name) = match (place, option.gives_up.is_empty()) {
            (0, _) => (Mark::Diamond, "The fastest"),
            (_, true) => (Mark::Dot, "The same result"),
            (_, false) => (Mark::Cross, "Changes the result"),
        };
        let tip = format!("{}. {}", option.description(), figures(option));
        chart.mark(mark, name, (option.required_bytes as f64, option.samples_per_second), &tip);
    }
    chart.draw("Each option's speed against its memory; the list that follows has the fastest")
}
