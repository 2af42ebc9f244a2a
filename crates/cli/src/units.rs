//! Sizes, durations and shares, as people type and read them.

use std::time::Duration;

use batchfit_report::units::COUNT_SCALES;
pub(crate) use batchfit_report::units::{bytes, count, percent};
use bytesize::ByteSize;

pub(crate) fn parse_bytes(text: &str) -> Result<u64, String> {
    const HINT: &str = "write a size with its unit, such as 24GiB, 80GB or 512MiB";
    let text = text.trim();
    // `--memory 24` means gigabytes to whoever typed it, but which kind?
    if text.parse::<f64>().is_ok_and(|bare| bare.is_nan() || (bare != 0.0 && bare < 100_000.0)) {
        return Err(HINT.to_owned());
    }
    // Too large a figure is parsed as the largest there is.
    text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes < u64::MAX).ok_or(HINT.to_owned())
}

/// A size above zero, such as `24GiB`.
pub fn parse_budget(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?)
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| "a budget must be above 0, such as 4GiB".to_owned())
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    parsed.ok_or_else(|| "write a duration such as 90s, 2m or 1h30m".to_owned())
}

pub(crate) fn parse_share(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    share.ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| "write a share such as 10% or 0.1".to_owned())
}

/// A count such as `7B` or `125m`.
pub(crate) fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim().replace(['_', ' '], "").to_ascii_uppercase();
    let scaled =
        COUNT_SCALES.iter().find_map(|(scale, suffix)| Some((text.strip_suffix(&suffix.to_uppercase())?, *scale)));
    let (figure, scale) = scaled.unwrap_or((&text, 1.0));
    let count =
        figure.parse::<f64>().ok().map(|figure| (figure * scale).round()).filter(|count| (1.0..1e18).contains(count));
    count.map(|count| count as u64).ok_or_else(|| "write a count such as 7B, 1.5B or 125M".to_owned())
}

/// The names in a list that was split at its commas, such as `q_proj, v_proj,`.
pub(crate) fn names(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
}

/// `NAME=N`.
pub(crate) fn parse_assignment(text: &str) -> Result<(String, u64), String> {
    let parsed =
        text.split_once('=').and_then(|(name, value)| Some((name.trim().to_owned(), value.trim().parse().ok()?)));
    parsed.ok_or_else(|| "write an axis and a whole number, such as batch_size=8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        let good = [("24GiB", 24 << 30), ("80GB", 80_000_000_000), (" 512 mib ", 512 << 20), ("1.5gib", 3 << 29)];
        for (text, expected) in good.into_iter().chain([("4294967296", 4 << 30), ("0", 0)]) {
            assert_eq!(parse_bytes(text), Ok(expected), "{text}");
        }
        for text in ["24", "1.5", "-1GiB", "GiB", "1,5GiB", "4 gigs", "", "nan", "inf", "1e30", "99999999999999GiB"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_and_shares_read_as_people_type_them() {
        for (text, seconds) in [("90s", 90.0), ("2M", 120.0), ("1.5s", 1.5), ("30", 30.0), ("1h 30min", 5400.0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        assert!(["-1", "soon", "nan", "1e400"].iter().all(|text| parse_duration(text).is_err()));
        assert!(["10%", "0.1", " 10 % "].iter().all(|text| parse_share(text) == Ok(0.1)));
        assert!(["10", "-1%", "nan", "%"].iter().all(|text| parse_share(text).is_err()));
    }
}
