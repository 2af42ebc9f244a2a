//! The page, before its script has asked for a result.

use batchfit_estimate::Card;
use batchfit_model::ModelConfig;
use batchfit_report::calculator::STYLE;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::fields::{self, Control, Field};
use crate::http::MAX_BODY_BYTES;

const FIRST_PRESET: &str = "llama-3.1-8b";
/// On this the first preset trains with every field left empty.
const FIRST_CARD: &str = "h200";
/// A name, and the modes that it stands for.
const TABS: [(&str, &str); 3] = [("Training", "train"), ("Inference", "infer|generate"), ("Serving", "serve")];

pub(super) fn html() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "batchfit · memory calculator" }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("calculator.css"))) }
                script type="module" src="calculator.js" {}
            }
            body .calculator {
                header {
                    h1 { "batchfit " span .muted { "memory calculator" } }
                    div role="tablist" aria-label="Kind of run" { @for (name, modes) in TABS {
                        button #(name) type="button" role="tab" aria-controls="panel" data-modes=(modes) { (name) }
                    } }
                }
                noscript { p .warning { "This page needs JavaScript. batchfit estimate gives the same figures." } }
                main {
                    div #panel role="tabpanel" {
                        (form())
                        div .stack {
                            p #unknown .warning hidden {}
                            p #loading .warning hidden {}
                            p #problem .warning hidden {}
                            div #result .stack tabindex="-1" role="region" aria-label="Result" aria-busy="true" {}
                        }
                    }
                }
                p #status role="status" {}
            }
        }
    }
}

fn form() -> Markup {
    let sources = [("preset", "Preset"), ("hub", "Hub"), ("config", "File"), ("params", "Count")];
    let modes = [("train", ""), ("infer", "One pass"), ("generate", "Generation"), ("serve", "")];
    html! {
        form .stack autocomplete="off" data-max-bytes=(MAX_BODY_BYTES) {
            div .field data-field="mode" { p .error {} p .note {} }
            section {
                h2 { "Model" }
                (choice("source", "Where the model comes from", &sources))
                (grid(fields::MODEL))
            }
            section {
                h2 { "Device" }
                (choice("device", "How the device is given", &[("gpu", "Card"), ("memory", "Memory size")]))
                (grid(fields::DEVICE))
            }
            section {
                h2 { "Run" }
                div data-when="mode=infer|generate" { (choice("mode", "Kind of inference", &modes)) }
                (grid(fields::RUN))
                details { summary { "More settings" } (grid(fields::MORE)) }
            }
        }
    }
}

/// Radio buttons in a row. One without a label is chosen by other means.
fn choice(name: &str, label: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        div .choice role="radiogroup" aria-label=(label) { @for (index, (value, label)) in options.iter().enumerate() {
            label hidden[label.is_empty()] { input type="radio" name=(name) value=(value) checked[index == 0]; (label) }
        } }
    }
}

fn grid(fields: &[Field]) -> Markup {
    html! { div .fields { @for each in fields { (field(each)) } } }
}

fn field(&Field { name, label, control, when }: &Field) -> Markup {
    let id = if control == Control::Presets { "preset" } else { name };
    let error = format!("{id}-error");
    let select = |default: Option<&str>, options: Markup| {
        html! { select #(id) name=(name) data-default=[default] aria-describedby=(error) { (options) } }
    };
    let input = match control {
        Control::Text(placeholder) | Control::Whole(placeholder) => html! {
            input #(id) type="text" name=(name) placeholder=(placeholder) aria-describedby=(error) spellcheck="false"
                autocapitalize="none" inputmode=[matches!(control, Control::Whole(_)).then_some("numeric")];
        },
        Control::Check => html! { input #(id) type="checkbox" name=(name) aria-describedby=(error); },
        Control::File => html! {
            input #(id) type="file" accept=".json,application/json" aria-describedby=(error);
            input type="hidden" name=(name);
            output #config-name .muted {}
        },
        Control::Select(values) => select(
            values.first().copied(),
            html! { @for value in values {
                option value=(value) { @if value.is_empty() { "automatic" } @else { (value) } }
            } },
        ),
        Control::Presets => select(
            None,
            html! { @for preset in ModelConfig::presets() {
                option selected[preset == FIRST_PRESET] { (preset) }
            } },
        ),
        Control::Cards => select(
            None,
            html! { @for card in Card::all() {
                option value=(card.id()) selected[card.id() == FIRST_CARD] { (card.name) }
            } },
        ),
    };
    let wide = matches!(name, "model" | "config" | "params");
    html! {
        div .field.wide[wide].check[control == Control::Check] data-field=(name) data-when=[when] {
            label for=(id) { (label) }
            (input)
            p #(error) .error {}
            p .note.muted {}
        }
    }
}
