//! The speed against the size.

use batchfit_search::Report;
use maud::{Markup, html};

use super::axis_name;
use crate::chart::{Axis, Chart, Mark, Stroke};
use crate::parts;
use crate::units::percent;

pub(super) fn section(report: &Report) -> Markup {
    let timed = &report.throughput;
    let Some(best) = timed.iter().map(|point| point.samples_per_second).reduce(f64::max) else { return html! {} };
    let highest = timed.iter().map(|point| point.samples_per_second * (1.0 + point.noise.unwrap_or(0.0)));
    let mut chart = Chart::new(
        Axis::logarithmic(axis_name(report), timed.iter().map(|point| point.size)),
        Axis::linear("Samples per second", highest.fold(best, f64::max)),
    );
    let points: Vec<_> = timed.iter().map(|point| (point.size as f64, point.samples_per_second)).collect();
    chart.line(Stroke::Solid, "", &points);
    for (point, &(size, speed)) in timed.iter().zip(&points) {
        point.noise.into_iter().for_each(|noise| chart.whisker(size, speed * (1.0 - noise), speed * (1.0 + noise)));
        let chosen = Some(point.size) == report.recommended;
        let (mark, name) = if chosen { (Mark::Diamond, "Recommended") } else { (Mark::Dot, "Timed") };
        chart.mark(mark, name, (size, speed), &format!("{size}: {speed:.1} samples per second"));
    }
    let rows = html! {
        @for point in timed {
            tr {
                td .figure { (point.size) }
                td .figure { (format!("{:.1}", point.samples_per_second)) }
                td .figure { @if let Some(noise) = point.noise { (format!("± {:.1}%", noise * 100.0)) } @else { "–" } }
                td .figure { (percent(point.samples_per_second / best)) }
            }
        }
    };
    html! {
        section #throughput {
            h2 { "Throughput against size" }
            (chart.draw("Samples per second at each size that was timed; the table that follows has the figures"))
            (parts::table("Throughput", &["#Size", "#Samples/s", "#Noise", "#Of the best"], rows))
        }
    }
}
