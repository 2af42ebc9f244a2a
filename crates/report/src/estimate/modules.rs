//! Which modules hold a trace's peak, each with a bar in the colours of the one above.

use batchfit_estimate::{Estimate, ModuleBytes};
use maud::{Markup, html};

use super::bar::segments;
use crate::chart::percentage;
use crate::parts;
use crate::units::{bytes, percent};

const SHOWN: usize = 20;

pub(super) fn section(estimate: &Estimate) -> Markup {
    let Some(largest) = estimate.modules.first() else { return html! {} };
    let (shown, rest) = estimate.modules.split_at(estimate.modules.len().min(SHOWN));
    let rows = html! { @for module in shown {
        tr {
            th scope="row" { code { (module.name) } }
            td .figure { (bytes(module.bytes)) }
            td .figure { (percent(module.bytes as f64 / estimate.peak_bytes as f64)) }
            td .module-bar { (bar(module, largest.bytes, estimate)) }
        }
    } };
    html! {
        section #modules {
            h2 { "Where the peak is" }
            (parts::table("Modules", &["Module", "#Holds", "#Share", "Parts"], rows))
            p .muted {
                "Each holds its weights, their gradients and state, and the tensors that it made. "
                @if !rest.is_empty() { (rest.len()) " more hold " (bytes(rest.iter().map(|module| module.bytes).sum())) "." }
            }
        }
    }
}

fn bar(module: &ModuleBytes, full: u64, estimate: &Estimate) -> Markup {
    let segments = segments(module.breakdown, estimate);
    let place = |size: u64| percentage(size as f64 / full.max(1) as f64 * 100.0);
    let starts = segments.iter().scan(0, |end, segment| Some(std::mem::replace(end, *end + segment.bytes)));
    let words: Vec<_> = segments.iter().map(|segment| format!("{}: {}", segment.name, bytes(segment.bytes))).collect();
    html! {
        svg role="img" aria-label=(words.join(", ")) {
            @for ((segment, start), words) in segments.iter().zip(starts).zip(&words) {
                rect x=(place(start)) width=(place(segment.bytes)) height="100%" fill=(segment.fill()) { title { (words) } }
            }
        }
    }
}
