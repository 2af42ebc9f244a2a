//! An estimate, for people.

use batchfit::{CardFit, Estimate, Mode, ModuleBytes, Phase, Report, Verdict};
use batchfit_report::how_estimated;
use batchfit_report::text::printable;
use batchfit_report::units::{bytes, count, percent, seconds};

use super::text::{labelled, table};

const BAR_WIDTH: f64 = 40.0;
const MODULES_SHOWN: usize = 8;

pub(crate) fn of(estimate: &Estimate) -> String {
    let sections = [
        Some(heading(estimate)),
        Some(itemised(estimate)),
        modules(estimate),
        Some(answer(estimate)),
        curve(estimate),
        changes(estimate),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// The figures of an estimate beside those of a search of the same run.
pub(crate) fn beside(estimate: &Estimate, report: &Report) -> String {
    let size = |size: Option<u64>| size.map_or("none".to_owned(), |size| size.to_string());
    let confirmation = report.confirmation();
    let peak = confirmation.and_then(|trial| Some(format!(", peak {}", bytes(trial.peak_bytes?)))).unwrap_or_default();
    let place = [("with", &report.framework), ("on", &report.device)];
    let place: String = place.iter().filter_map(|(word, name)| Some(format!(" {word} {}", name.as_ref()?))).collect();
    let mut rows = vec![
        ("estimated", format!("{}  (the largest batch that leaves the headroom)", size(estimate.max_batch))),
        (
            "measured",
            format!(
                "{}  (recommended{peak}; the largest is {}){place}",
                size(report.recommended),
                size(report.largest)
            ),
        ),
    ];
    if report.device.as_deref() == Some("cpu") {
        rows.push((
            "",
            "An estimate is for a GPU. On a CPU the budget also holds Python, and other kernels run.".into(),
        ));
    }
    labelled(rows)
}

pub(crate) fn of_cards(cards: &[CardFit]) -> String {
    let row = |CardFit { card, fits, max_batch, .. }: &CardFit| {
        let fits = if *fits { "yes" } else { "no" };
        [card.name.to_owned(), bytes(card.usable_bytes), max_batch.to_string(), fits.to_owned()]
    };
    let header = ["card", "usable", "largest batch", "fits"].map(str::to_owned);
    table(std::iter::once(header).chain(cards.iter().map(row)))
}

fn heading(estimate: &Estimate) -> String {
    let Estimate { model, family, mode, run, batch, gpus, .. } = estimate;
    let mut model = format!("{model} ({family}), {} parameters", count(estimate.parameters));
    if *mode == Mode::Train && estimate.trainable_parameters != estimate.parameters {
        model += &format!(", {} trained", count(estimate.trainable_parameters));
    }
    let length = estimate
        .seq_len
        .zip(estimate.tokens_per_batch)
        .map(|(length, all)| format!(" × length {length} = {all} tokens"));
    let each = if *gpus > 1 { format!(", on each of {gpus} GPUs") } else { String::new() };
    let mut rows = vec![
        ("model", model),
        ("run", run.to_string()),
        ("batch", format!("{batch}{}{each}", length.unwrap_or_default())),
        ("estimated", how_estimated(estimate)),
    ];
    rows.extend(estimate.approximation.clone().map(|assumed| ("approximate", assumed)));
    labelled(rows)
}

fn itemised(estimate: &Estimate) -> String {
    let (parts, total) = (estimate.breakdown, estimate.peak_bytes.saturating_add(estimate.overhead_bytes));
    let full_bar = total.max(estimate.capacity_bytes.unwrap_or(0)) as f64;
    let cells = |size: u64| (size as f64 / full_bar * BAR_WIDTH).round() as usize;
    let row = |name: &str, size: u64, bar: String| [name.to_owned(), format!("{:>10}", bytes(size)), bar];
    let parts = [
        ("weights", parts.weights),
        ("gradients", parts.gradients),
        ("optimizer", parts.optimizer),
        ("activations", parts.activations),
        ("logits", parts.logits),
        ("KV cache", parts.kv_cache),
        ("overhead", parts.overhead),
    ];
    // Each bar starts where the one above it ends, so that together they are the total's.
    let mut before = 0;
    let mut rows = Vec::new();
    for (name, size) in parts {
        if name == "gradients" && size < estimate.gradient_bytes / 100 && estimate.gpus == 1 {
            rows.push(row(
                name,
                size,
                format!("(they grow to {} as the activations go)", bytes(estimate.gradient_bytes)),
            ));
        }
        if size as f64 <= full_bar / 1e5 || rows.last().is_some_and(|last| last[0] == name) {
            continue;
        }
        let (start, end) = (cells(before), cells(before.saturating_add(size)));
        rows.push(row(
            name,
            size,
            " ".repeat(start) + &if end > start { "█".repeat(end - start) } else { "▏".to_owned() },
        ));
        before = before.saturating_add(size);
    }
    let when = match (estimate.mode, estimate.peak_phase) {
        (Mode::Train, Phase::Backward) => " at the peak, in backward",
        (Mode::Train, Phase::Optimizer) => " at the peak, in the optimizer's step",
        (Mode::Train, _) => " at the peak, in forward",
        _ => "",
    };
    rows.push(row("total", total, "█".repeat(cells(total)) + when));
    if let Some(capacity) = estimate.capacity_bytes {
        let name = estimate.device.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        rows.push(row("device", capacity, "░".repeat(cells(capacity)) + &name));
    }
    table(rows)
}

fn modules(estimate: &Estimate) -> Option<String> {
    let (largest, rest) = estimate.modules.split_at(estimate.modules.len().min(MODULES_SHOWN));
    let figure = |size: u64| format!("{:>10}", if size > 0 { bytes(size) } else { String::new() });
    let row = |name: String, modules: &[ModuleBytes]| {
        let sum = |part: fn(&ModuleBytes) -> u64| modules.iter().map(part).sum::<u64>();
        let (all, weights) = (sum(|it| it.bytes), sum(|it| it.breakdown.weights));
        let training = sum(|it| it.breakdown.gradients + it.breakdown.optimizer);
        [name, figure(all), figure(weights), figure(all - weights - training), figure(training)]
    };
    let heading = ["module", "  the peak", "   weights", "   tensors", "gradients and state"].map(str::to_owned);
    let rows = largest.chunks(1).map(|one| row(printable(&one[0].name).to_string(), one));
    let rest = (!rest.is_empty()).then(|| row(format!("{} more", rest.len()), rest));
    (!largest.is_empty()).then(|| table([heading].into_iter().chain(rows).chain(rest)))
}

fn answer(estimate: &Estimate) -> String {
    let mut rows = Vec::new();
    if let (Some(verdict), Some(used), Some(headroom)) = (estimate.verdict, estimate.utilization, estimate.headroom) {
        let word = match verdict {
            Verdict::Fits => "yes",
            Verdict::Tight => "tight",
            Verdict::No => "no",
        };
        rows.push((
            "fits",
            format!("{word}: {} of the device, with {} to be left free", percent(used), percent(headroom)),
        ));
    }
    if estimate.mode != Mode::Serve {
        rows.push(("reserved", format!("{}  (by the allocator, where there is room)", bytes(estimate.reserved_bytes))));
    }
    rows.extend(estimate.kv_tokens.map(|tokens| ("KV tokens", tokens.to_string())));
    let powers = estimate.powers_of_two.iter().rev().take(4).map(u64::to_string).collect::<Vec<_>>().join(", ");
    rows.push(match estimate.max_batch {
        None => ("largest batch", "unknown: give --gpu NAME or --memory SIZE".to_owned()),
        Some(0) => ("largest batch", "none: not even one sample fits".to_owned()),
        Some(most) if estimate.mode == Mode::Serve => ("largest batch", format!("{most} whole sequences at once")),
        Some(most) => ("largest batch", format!("{most}  (powers of two: {powers})")),
    });
    let longest = estimate.max_seq_len.filter(|&length| length > 0);
    rows.extend(longest.map(|length| ("longest input", format!("{length} at batch {}", estimate.batch))));
    rows.extend(estimate.batching_bytes.filter(|&left| left > 0).map(|left| ("left for batching", bytes(left))));
    rows.push(("each sample", bytes(estimate.bytes_per_sample)));
    let step = estimate.step_seconds.zip(estimate.timing);
    rows.extend(step.map(|(time, timing)| ("step time", format!("{}  ({timing})", seconds(time)))));
    rows.extend(estimate.accumulation.map(|accumulation| ("effective batch", accumulation.to_string())));
    rows.extend(estimate.learning_rate.map(|rate| ("learning rate", format!("{rate:.3e}"))));
    labelled(rows)
}

fn curve(estimate: &Estimate) -> Option<String> {
    estimate.curve.first().filter(|point| point.max_batch > 0)?;
    let (mut lengths, mut batches) = ("length       ".to_owned(), "largest batch".to_owned());
    for point in &estimate.curve {
        let width = point.seq_len.max(point.max_batch).to_string().len() + 2;
        lengths += &format!("{:>width$}", point.seq_len);
        batches += &format!("{:>width$}", point.max_batch);
    }
    Some(format!("{lengths}\n{batches}"))
}

fn changes(estimate: &Estimate) -> Option<String> {
    estimate.fits.filter(|fits| !fits)?;
    let problem = if estimate.verdict == Some(Verdict::Tight) {
        "It would complete, but not leave the headroom"
    } else {
        "It does not fit"
    };
    if estimate.changes.is_empty() && estimate.method == batchfit::Method::Trace {
        return Some(format!(
            "{problem}, on this card or any other. Try --precision bf16, --checkpointing or --lora-rank."
        ));
    }
    if estimate.changes.is_empty() {
        return Some(format!(
            "{problem}, and no single change would mend that. Try a larger card and --gpus together."
        ));
    }
    let row = |change: &batchfit::Change| {
        [format!("  {}", change.description), change.flags.join(" "), format!("largest batch {}", change.max_batch)]
    };
    Some(format!(
        "{problem}. Each of these would fit, the cheapest first:\n{}",
        table(estimate.changes.iter().map(row))
    ))
}
