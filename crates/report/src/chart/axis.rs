//! Scales and their ticks.

use crate::units;

/// What a phone has room to label.
const MOST_STEPS: f64 = 5.0;
/// Keeps the marks at either end of a logarithmic axis off the frame, as a share of its length.
const LOG_MARGIN: f64 = 0.04;

pub(crate) struct Axis {
    pub(super) title: String,
    pub(super) ticks: Vec<(f64, String)>,
    /// The ends: of the values, or of their logarithms.
    range: (f64, f64),
    logarithmic: bool,
}

impl Axis {
    /// From 0 to `most` or a little more, in round steps.
    pub(crate) fn linear(title: &str, most: f64) -> Self {
        let least_step = most.max(1e-9) / MOST_STEPS;
        let power = 10_f64.powf(least_step.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|&step| step >= least_step);
        let decimals = (-power.log10()).round().max(0.0) as usize;
        Self::stepped(title, most, step.unwrap_or(10.0 * power), |value| match value {
            0.0 => "0".to_owned(),
            1e5.. => units::count(value as u64).replace(".0", ""),
            _ => format!("{value:.decimals$}"),
        })
    }

    /// As `linear`, with ticks only at whole numbers.
    pub(crate) fn whole(title: &str, most: u64) -> Self {
        Self::linear(title, (most as f64).max(MOST_STEPS))
    }

    pub(crate) fn bytes(title: &str, most: f64) -> Self {
        let step = (most / (MOST_STEPS + 1.0)).max(1.0).log2().ceil().exp2();
        Self::stepped(title, most, step, |value| if value == 0.0 { "0".to_owned() } else { units::bytes(value as u64) })
    }

    /// Spans `values` and the powers of two around them.
    pub(crate) fn logarithmic(title: &str, values: impl IntoIterator<Item = u64> + Clone) -> Self {
        let power = |value: Option<u64>| (value.unwrap_or(1).max(1) as f64).log2();
        let low = power(values.clone().into_iter().min()).floor();
        let high = power(values.into_iter().max()).ceil();
        let (low, high) = if low == high { ((low - 1.0).max(0.0), high + 1.0) } else { (low, high) };
        let label = |power: u32| match power {
            ..14 => (1_u64 << power).to_string(),
            _ => format!("{}{}", 1 << (power % 10), ["K", "M", "G", "T", "P", "E"][power as usize / 10 - 1]),
        };
        let powers = (low as u32..=high as u32).step_by(((high - low) / MOST_STEPS).ceil() as usize);
        let margin = (high - low) * LOG_MARGIN;
        Self {
            title: title.to_owned(),
            ticks: powers.map(|power| (f64::from(power).exp2(), label(power))).collect(),
            range: (low - margin, high + margin),
            logarithmic: true,
        }
    }

    /// A row for each name, at 1, 2 and so on.
    pub(crate) fn rows(title: &str, names: &[&str]) -> Self {
        let ticks = (1..).zip(names).map(|(row, name)| (f64::from(row), (*name).to_owned())).collect();
        Self { title: title.to_owned(), ticks, range: (0.5, names.len() as f64 + 0.5), logarithmic: false }
    }

    fn stepped(title: &str, most: f64, step: f64, label: impl Fn(f64) -> String) -> Self {
        let end = most.max(step) * 1.05;
        let values = (0..).map(|index| f64::from(index) * step).take_while(|&value| value <= end);
        let ticks = values.map(|value| (value, label(value))).collect();
        Self { title: title.to_owned(), ticks, range: (0.0, end), logarithmic: false }
    }

    /// How far along the axis `value` lies, from 0 to 100.
    pub(super) fn place(&self, value: f64) -> f64 {
        let (value, (low, high)) = (if self.logarithmic { value.log2() } else { value }, self.range);
        ((value - low) / (high - low) * 100.0).clamp(0.0, 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> String {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_and_few() {
        assert_eq!(labels(&Axis::whole("", 1920)), "0, 500, 1000, 1500, 2000");
        assert_eq!(labels(&Axis::whole("", 1)), "0, 1, 2, 3, 4, 5");
        assert_eq!(labels(&Axis::linear("", 0.07)), "0, 0.02, 0.04, 0.06");
        assert_eq!(labels(&Axis::whole("", 2_000_000)), "0, 500k, 1M, 1.5M, 2M");
        assert_eq!(labels(&Axis::bytes("", 16.0 * f64::from(1 << 30))), "0, 4 GiB, 8 GiB, 12 GiB, 16 GiB");
        assert_eq!(labels(&Axis::logarithmic("", [128, 131_072])), "128, 512, 2048, 8192, 32K, 128K");
    }

    #[test]
    fn every_value_has_a_place_on_any_axis() {
        for most in [0, 1, 3, 1 << 40, u64::MAX] {
            for axis in [Axis::whole("", most), Axis::bytes("", most as f64), Axis::logarithmic("", [0, most])] {
                assert!((2..=7).contains(&axis.ticks.len()), "{most}: {}", labels(&axis));
                assert!([0, most].iter().all(|&value| (0.0..=100.0).contains(&axis.place(value as f64))));
            }
        }
    }
}
