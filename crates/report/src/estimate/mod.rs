//! An estimate.

mod bar;
mod curve;
mod modules;

use batchfit_backend::Mode;
use batchfit_estimate::{CardFit, Estimate, Method, Tuning, Verdict};
use maud::{Markup, html};

use crate::parts::{self, Fact, number, size, tile};
use crate::units::{bytes, count, percent, seconds};
use crate::{HtmlReport, tuning};

impl HtmlReport {
    /// The memory against the device, the batch against the length, and what would make the run fit. `cards` is from
    /// [`compare_cards`](batchfit_estimate::Estimator::compare_cards), or empty.
    pub fn estimate(estimate: &Estimate, cards: &[CardFit]) -> Self {
        let view = View { estimate, tuning: None, cards, interactive: false };
        Self::new("estimate", &estimate.model, html! { (view.answer()) (view.cards()) }, view.facts())
    }
}

pub(crate) struct View<'a> {
    pub estimate: &'a Estimate,
    /// With this, the suggestions are its options, and not the estimate's own changes.
    pub tuning: Option<&'a Tuning>,
    pub cards: &'a [CardFit],
    /// Whether the calculator's script is there to answer a click.
    pub interactive: bool,
}

impl View<'_> {
    pub(crate) fn answer(&self) -> Markup {
        let estimate = self.estimate;
        let options = self.tuning.map(|tuning| tuning::section(tuning, Some(&estimate.run)));
        // What would make it fit comes first, and what would make it faster comes last.
        let (remedies, faster) = match estimate.fits {
            Some(false) => (options.or_else(|| Some(self.changes())), None),
            _ => (None, options),
        };
        html! {
            (self.verdict())
            (self.tiles())
            (parts::warnings(estimate.approximation.iter().chain(&estimate.warnings)))
            (remedies.unwrap_or_default())
            (bar::section(estimate))
            (modules::section(estimate))
            (curve::section(estimate))
            (faster.unwrap_or_default())
        }
    }

    fn verdict(&self) -> Markup {
        let estimate = self.estimate;
        let total = size("total_bytes", total_bytes(estimate));
        let run = html! {
            "Batch " (number("batch", estimate.batch))
            @if let Some(length) = estimate.seq_len { " × length " (number("seq_len", length)) }
            @match (estimate.gpus, estimate.mode) {
                (1, _) => ": an estimated ",
                (gpus, Mode::Train) => { ", on each of " (gpus) " GPUs: an estimated " },
                (gpus, _) => { ", shared by " (gpus) " GPUs: on each, an estimated " },
            }
        };
        let (Some(verdict), Some(capacity)) = (estimate.verdict, estimate.capacity_bytes) else {
            let detail = html! { (run) (total) ". Name a card or a memory size for the largest batch." };
            return parts::verdict(
                None,
                format!("Needs {}, in {}", bytes(total_bytes(estimate)), estimate.precision),
                detail,
            );
        };
        let device = estimate.device.as_ref().map_or(format!("in {}", bytes(capacity)), |name| format!("on {name}"));
        let detail = html! {
            (run) (total) " of " (size("capacity_bytes", capacity))
            " (" (percent(estimate.utilization.unwrap_or_default())) "), with "
            (percent(estimate.headroom.unwrap_or_default())) " to be left free."
        };
        let headline = match verdict {
            Verdict::Fits => "Fits",
            Verdict::Tight => "A tight fit",
            Verdict::No => "Does not fit",
        };
        parts::verdict(
            Some(verdict == Verdict::Fits),
            format!("{headline} {device}, in {}", estimate.precision),
            detail,
        )
    }

    fn tiles(&self) -> Markup {
        let estimate = self.estimate;
        let powers: Vec<_> = estimate.powers_of_two.iter().rev().take(4).map(u64::to_string).collect();
        html! {
            dl .tiles {
                @if let Some(most) = estimate.max_batch {
                    (tile("Largest batch", number("max_batch", most), html! {
                        @if most == 0 { "not even one sample fits" }
                        @else { "powers of two: " span #powers { (powers.join(", ")) } }
                    }))
                }
                @if let Some(length) = estimate.max_seq_len.filter(|&length| length > 0) {
                    (tile("Longest input", number("max_seq_len", length), format!("at batch {}", estimate.batch)))
                }
                @if let Some(tokens) = estimate.kv_tokens {
                    (tile("KV tokens", number("kv_tokens", tokens), "in the pool, for all requests"))
                }
                (tile("Each sample", size("bytes_per_sample", estimate.bytes_per_sample), html! {
                    @match estimate.batching_bytes {
                        Some(0) => "with no room left",
                        Some(left) => { "of " (size("batching_bytes", left)) " left" },
                        None => {},
                    }
                }))
                @if estimate.mode != Mode::Serve {
                    (tile("Reserved", size("reserved_bytes", estimate.reserved_bytes), "by the allocator, given room"))
                }
                @if let (Some(time), Some(timing)) = (estimate.step_seconds, estimate.timing) {
                    (tile("Step time", seconds(time), timing.to_string()))
                }
                @if let Some(way) = estimate.accumulation {
                    (tile("Accumulation", number("accumulation.steps", way.steps), way.to_string()))
                }
                @if let Some(rate) = estimate.learning_rate {
                    (tile("Learning rate", format!("{rate:.3e}"), "scaled linearly"))
                }
            }
        }
    }

    fn changes(&self) -> Markup {
        html! {
            section #changes {
                h2 { "What would make it fit" }
                @if self.estimate.changes.is_empty() {
                    p { "No single change would. Try a larger card and more GPUs together." }
                } @else {
                    p .muted { "Any one of these, the cheapest first." }
                }
                ul .changes { @for change in &self.estimate.changes {
                    li {
                        div {
                            p .sentence { (change.description) }
                            @if !self.interactive { code .muted { (change.flags.join(" ")) } }
                        }
                        span .muted { "largest batch " (change.max_batch) }
                        @if self.interactive {
                            button type="button" data-set=(as_query(&change.flags)) aria-label={ "Apply " (change.description) } { "Apply" }
                        }
                    }
                } }
            }
        }
    }

    pub(crate) fn cards(&self) -> Markup {
        let (fitting, small): (Vec<_>, Vec<_>) = self.cards.iter().partition(|card| card.fits);
        html! {
            @if !self.cards.is_empty() {
                section #cards {
                    h2 { "Which cards fit" }
                    p .muted { (fitting.len()) " of " (self.cards.len()) " known cards fit this run"
                        @if self.estimate.gpus > 1 { ", with " (self.estimate.gpus) " of them" } "." }
                    @if !fitting.is_empty() { (self.card_table("Cards that fit", &fitting)) }
                    @if !small.is_empty() {
                        details #small-cards {
                            summary { "Cards that are too small" }
                            (self.card_table("Cards that are too small", &small))
                        }
                    }
                }
            }
        }
    }

    fn card_table(&self, label: &str, cards: &[&CardFit]) -> Markup {
        let is_served = self.estimate.mode == Mode::Serve;
        let rows = html! {
            @for CardFit { card, fits, max_batch, gpus_needed, .. } in cards {
                tr aria-current=[(self.estimate.device.as_deref() == Some(card.name)).then_some("true")] {
                    th scope="row" {
                        @if self.interactive {
                            button .link type="button" data-set={ "gpu=" (card.id()) } { (card.name) }
                        } @else { (card.name) }
                    }
                    td .figure { (bytes(card.usable_bytes)) }
                    td .figure { (max_batch) }
                    @if is_served { td .figure { (gpus_needed.map_or("–".to_owned(), |gpus| gpus.to_string())) } }
                    td { (parts::badge(*fits, if *fits { "yes" } else { "no" })) }
                }
            }
        };
        let needed = is_served.then_some("#GPUs needed");
        let header: Vec<_> = ["Card", "#Usable", "#Largest batch"].into_iter().chain(needed).chain(["Fits"]).collect();
        parts::table(label, &header, rows)
    }

    pub(crate) fn facts(&self) -> Vec<Fact> {
        let Estimate { model, family, mode, precision, .. } = self.estimate;
        let (all, trained) = (self.estimate.parameters, self.estimate.trainable_parameters);
        let trained = (*mode == Mode::Train && trained != all).then(|| format!(", {} trained", count(trained)));
        let device = self.estimate.capacity_bytes.map(|capacity| match &self.estimate.device {
            Some(name) => format!("{name}, {} usable", bytes(capacity)),
            None => bytes(capacity),
        });
        let mut facts = vec![
            ("Model", format!("{model} ({family}), {} parameters{}", count(all), trained.unwrap_or_default())),
            ("Run", format!("{mode} in {precision}")),
            ("Estimated", how_estimated(self.estimate)),
        ];
        facts.extend(device.map(|device| ("Device", device)));
        facts
    }
}

/// Where an estimate's figures are from, in words.
pub fn how_estimated(estimate: &Estimate) -> String {
    match estimate.method {
        Method::Trace => format!("from a trace of its own code in {}; no real step was run", estimate.framework),
        _ => format!("for {}; nothing was run", estimate.framework),
    }
}

fn total_bytes(estimate: &Estimate) -> u64 {
    estimate.peak_bytes.saturating_add(estimate.overhead_bytes)
}

/// `--batch 4 --checkpointing` as `batch=4&checkpointing=true`.
fn as_query(flags: &[String]) -> String {
    let field = |words: &[String]| format!("{}={}", &words[0][2..], words.get(1).map_or("true", String::as_str));
    flags.chunk_by(|_, next| !next.starts_with("--")).map(field).collect::<Vec<_>>().join("&")
}
