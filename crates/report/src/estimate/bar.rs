//! The memory at the peak, stacked against the device.

use batchfit_backend::Mode;
use batchfit_estimate::{Breakdown, Estimate, Phase};
use maud::{Markup, html};

use super::total_bytes;
use crate::chart::percentage;
use crate::parts::size;
use crate::units::{bytes, percent};

/// One kind of memory, as a stretch of the bar and a row of the list below it.
pub(super) struct Segment {
    /// Its key in the JSON, and the class of its colour.
    key: &'static str,
    pub name: &'static str,
    /// An SVG path in a tile of 8 × 8, so that segments can be told apart without their colours.
    texture: &'static str,
    pub bytes: u64,
}

pub(super) fn section(estimate: &Estimate) -> Markup {
    let (segments, total) = (segments(estimate.breakdown, estimate), total_bytes(estimate));
    let full = total.max(estimate.capacity_bytes.unwrap_or(0)).max(1) as f64;
    let place = |bytes: f64| bytes / full * 100.0;
    let starts = segments.iter().scan(0.0, |end, segment| Some(std::mem::replace(end, *end + segment.bytes as f64)));
    html! {
        section {
            h2 { "Memory at the peak" }
            svg .bar role="img" aria-label={ (bytes(total)) " in all, itemised in the list that follows" } {
                defs { @for segment in &segments {
                    pattern id={ "fill-" (segment.key) } width="8" height="8" patternUnits="userSpaceOnUse" {
                        rect class=(segment.key) width="8" height="8" {}
                        path .texture d=(segment.texture) {}
                    }
                } }
                @if let Some(capacity) = estimate.capacity_bytes {
                    rect .track y="24" height="40" width=(percentage(place(capacity as f64))) {}
                }
                @for (segment, start) in segments.iter().zip(starts) {
                    rect .part x=(percentage(place(start))) y="24" height="40" fill=(segment.fill())
                        width=(percentage(place(segment.bytes as f64))) { title { (segment.name) ": " (bytes(segment.bytes)) } }
                }
                @if let Some((capacity, headroom)) = estimate.capacity_bytes.zip(estimate.headroom) {
                    @let limit = capacity as f64 * (1.0 - headroom);
                    (flag("stroke limit", place(limit), (24, 86), 83, &format!("limit {}", bytes(limit as u64))))
                    (flag("frame strong", place(capacity as f64), (2, 64), 14, &format!("device {}", bytes(capacity))))
                }
            }
            ul .parts { @for segment in &segments {
                li {
                    svg .key aria-hidden="true" { rect width="100%" height="100%" rx="3" fill=(segment.fill()) {} }
                    span { (segment.name) }
                    (size(&format!("breakdown.{}", segment.key), segment.bytes))
                    span .muted {
                        @if segment.bytes < total / 100 { "<1%" } @else { (percent(segment.bytes as f64 / total as f64)) }
                    }
                }
            } }
            p .muted { (note(estimate)) }
        }
    }
}

/// A vertical line, with its label on the side that has more room.
fn flag(class: &str, place: f64, (top, bottom): (u32, u32), baseline: u32, label: &str) -> Markup {
    let (x, (anchor, shift)) = (percentage(place), if place > 50.0 { ("end", -6) } else { ("start", 6) });
    html! {
        line class=(class) x1=(x) x2=(x) y1=(top) y2=(bottom) {}
        text x=(x) dx=(shift) y=(baseline) text-anchor=(anchor) { (label) }
    }
}

pub(super) fn segments(held: Breakdown, estimate: &Estimate) -> Vec<Segment> {
    let all = [
        ("weights", "Weights", "", held.weights),
        ("gradients", "Gradients", "M0,8 8,0", held.gradients),
        ("optimizer", "Optimizer", "M3,4 5,4", held.optimizer),
        ("activations", "Activations", "M0,0 8,8", held.activations),
        ("logits", "Logits", "M4,0 4,8", held.logits),
        ("kv_cache", "KV cache", "M0,4 8,4", held.kv_cache),
        ("overhead", "Overhead", "M0,0 8,8 M0,8 8,0", held.overhead),
    ];
    let segments = all.map(|(key, name, texture, bytes)| Segment { key, name, texture, bytes });
    // A few stray bytes, such as the loss's own gradient, are not worth a row.
    segments.into_iter().filter(|segment| segment.bytes > total_bytes(estimate) / 100_000).collect()
}

impl Segment {
    pub(super) fn fill(&self) -> String {
        format!("url(#fill-{})", self.key)
    }
}

fn note(estimate: &Estimate) -> String {
    let when = match (estimate.mode, estimate.peak_phase) {
        (Mode::Train, Phase::Backward) => "The peak is in backward. ",
        (Mode::Train, Phase::Optimizer) => "The peak is in the optimizer's step. ",
        (Mode::Train, _) => "The peak is in forward. ",
        (Mode::Serve, _) if estimate.fits == Some(true) => "A server fills its whole share with KV cache. ",
        _ => "",
    };
    let few_yet = estimate.breakdown.gradients < estimate.gradient_bytes / 100 && estimate.gpus == 1;
    let gradients =
        few_yet.then(|| format!("Gradients grow to {} as the activations go. ", bytes(estimate.gradient_bytes)));
    format!("{when}{}Overhead allows for the GPU's context and fragmentation.", gradients.unwrap_or_default())
}
