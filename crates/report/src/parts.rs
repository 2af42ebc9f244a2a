//! The pieces that every result is made of.

use batchfit_backend::Mode;
use maud::{Markup, Render, html};

use crate::text::printable;
use crate::units;

/// A label and its value.
pub(crate) type Fact = (&'static str, String);

/// A figure as people read it, marked with its exact value and its key in the JSON.
pub(crate) fn figure(key: &str, value: u64, text: impl Render) -> Markup {
    html! { data data-key=(key) value=(value) { (text) } }
}

pub(crate) fn number(key: &str, value: u64) -> Markup {
    figure(key, value, value)
}

pub(crate) fn size(key: &str, bytes: u64) -> Markup {
    figure(key, bytes, units::bytes(bytes))
}

/// The answer in a sentence. `good` is unknown where there is nothing to judge by.
pub(crate) fn verdict(good: Option<bool>, headline: impl Render, detail: impl Render) -> Markup {
    let (class, sign) = good.map_or(("", "i"), sign);
    html! {
        div .verdict.(class) {
            span .sign aria-hidden="true" { (sign) }
            div { h2 #verdict { (headline) } p { (detail) } }
        }
    }
}

/// A word with a colour and a sign, so that the colour is never alone.
pub(crate) fn badge(good: bool, word: &str) -> Markup {
    let (class, sign) = sign(good);
    html! { span .badge.(class) { span aria-hidden="true" { (sign) "\u{a0}" } (word) } }
}

fn sign(good: bool) -> (&'static str, &'static str) {
    if good { ("good", "✓") } else { ("bad", "✕") }
}

/// One headline figure. Tiles stand in a `dl.tiles`.
pub(crate) fn tile(label: &str, value: impl Render, note: impl Render) -> Markup {
    html! { div { dt { (label) } dd .value { (value) } dd .muted { (note) } } }
}

pub(crate) fn warnings<'a>(warnings: impl IntoIterator<Item = &'a String>) -> Markup {
    html! { @for warning in warnings { p .warning { b { "Note: " } (printable(warning)) } } }
}

/// A table that scrolls sideways by itself on a narrow screen. Headings that start with `#` stand over figures.
pub(crate) fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div .scroll role="group" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th scope="col" .figure[heading.starts_with('#')] { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub(crate) fn known(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<Fact> {
    facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

pub(crate) fn measured(framework: Option<&str>, mode: Mode) -> (&'static str, Option<String>) {
    let how = framework.map_or("by running your program".to_owned(), |name| format!("in mode {mode}, with {name}"));
    ("Measured", Some(how))
}

pub(crate) fn in_flight(concurrency: u64) -> (&'static str, Option<String>) {
    ("In flight", (concurrency > 1).then(|| format!("{concurrency} batches at once; each peak counts them all")))
}

pub(crate) fn facts(facts: &[Fact]) -> Markup {
    html! {
        section {
            h2 { "Where the figures come from" }
            dl .facts { @for (label, value) in facts { dt { (label) } dd { (printable(value)) } } }
        }
    }
}
