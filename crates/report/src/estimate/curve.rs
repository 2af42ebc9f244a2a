//! The largest batch at each length, with the run's own point.

use batchfit_estimate::Estimate;
use maud::{Markup, html};

use crate::chart::{Axis, Chart, Mark, Stroke};
use crate::parts;

pub(super) fn section(estimate: &Estimate) -> Markup {
    let Some((length, most)) = estimate.seq_len.zip(estimate.max_batch).filter(|_| !estimate.curve.is_empty()) else {
        return html! {};
    };
    let mut limits: Vec<_> = estimate.curve.iter().map(|point| (point.seq_len, point.max_batch)).collect();
    limits.push((length, most));
    limits.sort_unstable();
    limits.dedup();
    let fitting: Vec<_> = limits.iter().copied().filter(|&(_, batch)| batch > 0).collect();
    let rows = html! { @for (length, batch) in &limits { tr { td .figure { (length) } td .figure { (batch) } } } };
    html! {
        section #curve {
            h2 { "Batch against length" }
            @if fitting.is_empty() {
                p .muted { "Not even one sample fits at length " (limits[0].0) "." }
            } @else {
                (chart(&fitting, (length, estimate.batch), estimate.batch <= most))
                details #curve-figures {
                    summary { "The curve's figures" }
                    (parts::table("The curve's figures", &["#Length", "#Largest batch"], rows))
                }
            }
        }
    }
}

fn chart(limits: &[(u64, u64)], run: (u64, u64), fits: bool) -> Markup {
    let all = || limits.iter().chain([&run]);
    let mut chart = Chart::new(
        Axis::logarithmic("Length", all().map(|point| point.0)),
        Axis::logarithmic("Batch", all().map(|point| point.1).chain([1])),
    );
    let point = |&(length, batch): &(u64, u64)| (length as f64, batch as f64);
    let points: Vec<_> = limits.iter().map(point).collect();
    chart.area("Fits", &points);
    chart.line(Stroke::Solid, "", &points);
    for limit @ (length, batch) in limits {
        chart.mark(Mark::Dot, "Largest batch", point(limit), &format!("batch {batch} at length {length}"));
    }
    let name = format!("This run: {} × {}", run.1, run.0);
    chart.mark(Mark::Diamond, &name, point(&run), &name);
    chart.draw(&format!(
        "The largest batch at each length. {name}, which {}",
        if fits { "fits" } else { "does not fit" }
    ))
}
