//! Charts in inline SVG.
//!
//! Plotting libraries draw at a fixed size in fixed colours. Here places are percentages and colours are classes, so
//! that a chart fits a phone with its text unscaled, and follows the light or dark theme.

mod axis;

pub(crate) use axis::Axis;
use maud::{Markup, html};

/// In percent of the height. One long example sets a fixed batch, so it must show beside thousands of short ones.
const LOWEST_COLUMN: f64 = 1.0;

pub(crate) type Point = (f64, f64);

/// Each has a shape of its own, as well as a colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    Dot,
    Cross,
    Diamond,
}

/// Each has a dash of its own, as well as a colour.
#[derive(Clone, Copy)]
pub(crate) enum Stroke {
    Solid,
    Dashed,
    Limit,
}

pub(crate) struct Chart {
    x: Axis,
    y: Axis,
    layers: Vec<Markup>,
    legend: Vec<(Markup, String)>,
}

impl Chart {
    pub(crate) fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, layers: Vec::new(), legend: Vec::new() }
    }

    pub(crate) fn line(&mut self, stroke: Stroke, name: &str, points: &[Point]) {
        self.layers.push(stretched(html! { polyline class=(stroke.class()) points=(self.path(points)) {} }));
        self.name(html! { line class=(stroke.class()) x1="0" x2="100%" y1="50%" y2="50%" {} }, name);
    }

    /// A line across the whole chart.
    pub(crate) fn level(&mut self, name: &str, y: f64) {
        self.line(Stroke::Limit, name, &[(0.0, y), (f64::INFINITY, y)]);
    }

    /// Shades what lies under a line.
    pub(crate) fn area(&mut self, name: &str, points: &[Point]) {
        let (Some(first), Some(last)) = (points.first(), points.last()) else { return };
        let outline = [&[(first.0, 0.0)], points, &[(last.0, 0.0)]].concat();
        self.layers.push(stretched(html! { polygon .area points=(self.path(&outline)) {} }));
        self.name(html! { rect .area width="100%" height="100%" {} }, name);
    }

    /// A vertical line through a mark, for its uncertainty.
    pub(crate) fn whisker(&mut self, x: f64, low: f64, high: f64) {
        self.layers.push(stretched(html! { polyline .whisker points=(self.path(&[(x, low), (x, high)])) {} }));
    }

    /// One bar of a histogram.
    pub(crate) fn column(&mut self, (from, to): (f64, f64), height: f64, tip: &str) {
        let (left, width) = (self.x.place(from), self.x.place(to) - self.x.place(from));
        let height = self.y.place(height).max(LOWEST_COLUMN);
        self.layers.push(html! {
            rect .column x=(percentage(left)) y=(percentage(100.0 - height)) width=(percentage(width))
                height=(percentage(height)) { title { (tip) } }
        });
    }

    /// `tip` shows under the pointer. `name` is for the legend, which lists it once.
    pub(crate) fn mark(&mut self, mark: Mark, name: &str, point: Point, tip: &str) {
        let (x, y) = self.place(point);
        self.layers.push(html! { svg .mark x=(percentage(x)) y=(percentage(y)) { title { (tip) } (mark.shape()) } });
        self.name(html! { svg x="50%" y="50%" { (mark.shape()) } }, name);
    }

    /// `summary` is what a screen reader says instead.
    pub(crate) fn draw(&self, summary: &str) -> Markup {
        html! {
            figure .chart {
                p .muted { (self.y.title) }
                svg .plot role="img" aria-label=(summary) {
                    @for (value, label) in &self.y.ticks {
                        @let y = percentage(100.0 - self.y.place(*value));
                        line .grid x1="0" x2="100%" y1=(y) y2=(y) {}
                        text x="-8" y=(y) dy="0.35em" text-anchor="end" { (label) }
                    }
                    @for (value, label) in &self.x.ticks {
                        @let x = percentage(self.x.place(*value));
                        line .grid x1=(x) x2=(x) y1="0" y2="100%" {}
                        text x=(x) y="100%" dy="1.5em" text-anchor="middle" { (label) }
                    }
                    line .frame x1="0" x2="100%" y1="100%" y2="100%" {}
                    @for layer in &self.layers { (layer) }
                }
                p .muted.x-title { (self.x.title) }
                @if !self.legend.is_empty() {
                    ul .legend { @for (key, name) in &self.legend { li { svg .key aria-hidden="true" { (key) } (name) } } }
                }
            }
        }
    }

    fn name(&mut self, key: Markup, name: &str) {
        if !name.is_empty() && self.legend.iter().all(|(_, known)| known != name) {
            self.legend.push((key, name.to_owned()));
        }
    }

    fn place(&self, (x, y): Point) -> Point {
        (self.x.place(x), 100.0 - self.y.place(y))
    }

    fn path(&self, points: &[Point]) -> String {
        let places = points.iter().map(|&point| self.place(point));
        places.map(|(x, y)| format!("{x:.2},{y:.2}")).collect::<Vec<_>>().join(" ")
    }
}

impl Mark {
    fn shape(self) -> Markup {
        match self {
            Self::Dot => html! { circle .dot r="4.5" {} },
            Self::Cross => html! { path .cross d="M-5,-5 5,5 M-5,5 5,-5" {} },
            Self::Diamond => html! { path .diamond d="M0,-9 9,0 0,9 -9,0Z" {} },
        }
    }
}

impl Stroke {
    fn class(self) -> &'static str {
        match self {
            Self::Solid => "stroke",
            Self::Dashed => "stroke dashed",
            Self::Limit => "stroke limit",
        }
    }
}

pub(crate) fn percentage(place: f64) -> String {
    format!("{place:.2}%")
}

/// Polylines take no percentages, so they get a square of 100 units that is stretched over the chart.
fn stretched(shape: Markup) -> Markup {
    html! { svg viewBox="0 0 100 100" preserveAspectRatio="none" { (shape) } }
}
