//! Flags' values, as people type them.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use batchfit_report::units::COUNT_SCALES;
use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, TypedValueParser};

pub(crate) fn parse_bytes(text: &str) -> Result<u64, String> {
    const ADVICE: &str = "write a size with its unit, such as 24GiB, 80GB or 512MiB";
    let text = &ungrouped(text);
    // `--memory 24` means gigabytes to whoever typed it, but which kind?
    if text.parse::<f64>().is_ok_and(|bare| bare.is_nan() || (bare != 0.0 && bare < 100_000.0)) {
        return Err(ADVICE.to_owned());
    }
    // Too large a figure is parsed as the largest there is.
    text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes < u64::MAX).ok_or(ADVICE.to_owned())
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

/// `4k` is refused, because it means 4096 of a length and 4000 of most else.
pub(crate) fn parse_whole<T: FromStr>(text: &str) -> Result<T, String> {
    let digits = ungrouped(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("write a whole number in full, such as 4096".to_owned());
    }
    digits.parse().map_err(|_| "this number is too large".to_owned())
}

pub(crate) fn parse_positive(text: &str) -> Result<u64, String> {
    Some(parse_whole(text)?).filter(|&number| number > 0).ok_or_else(|| "write a number from 1".to_owned())
}

/// Without the marks in `4_096` and `4,096`. Any other comma may be a decimal mark, so it stays and is refused.
fn ungrouped(text: &str) -> String {
    let digits = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count();
    let text = text.trim().replace('_', "");
    // `1,500 GB` may be either, so before a unit it takes two commas.
    let is_certain = text.ends_with(|c: char| c.is_ascii_digit()) || text.matches(',').count() > 1;
    if is_certain && text.split(',').skip(1).all(|group| digits(group) == 3) { text.replace(',', "") } else { text }
}

pub(crate) fn path_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(batchfit_files::expand_home)
}

/// Layers' names, between commas or spaces. `all` is LLaMA-Factory's word for peft's `all-linear`.
pub(crate) fn lora_targets(lists: &[String]) -> Vec<String> {
    let is_all = |name: &str| ["all", "all-linear", "all_linear"].iter().any(|all| name.eq_ignore_ascii_case(all));
    let names = lists.iter().flat_map(|list| batchfit::split_targets(list));
    names.map(|name| if is_all(&name) { "all-linear".to_owned() } else { name }).collect()
}

/// A count such as `7B` or `125m`.
pub(crate) fn parse_count(text: &str) -> Result<u64, String> {
    let text = ungrouped(text).replace(' ', "").to_ascii_uppercase();
    let scaled =
        COUNT_SCALES.iter().find_map(|(scale, suffix)| Some((text.strip_suffix(&suffix.to_uppercase())?, *scale)));
    let (figure, scale) = scaled.unwrap_or((&text, 1.0));
    let count =
        figure.parse::<f64>().ok().map(|figure| (figure * scale).round()).filter(|count| (1.0..1e18).contains(count));
    count.map(|count| count as u64).ok_or_else(|| "write a count such as 7B, 1.5B or 125M".to_owned())
}

/// The names in a list that was split at its commas, such as `source, target,`.
pub(crate) fn names(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
}

/// `NAME=N`.
pub(crate) fn parse_assignment(text: &str) -> Result<(String, u64), String> {
    let parsed =
        text.split_once('=').and_then(|(name, value)| Some((name.trim().to_owned(), parse_whole(value).ok()?)));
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
    fn numbers_and_lists_read_as_people_type_them() {
        assert!(["4096", " 4,096", "4_096"].iter().all(|text| parse_whole(text) == Ok(4096_u32)));
        assert!(["4k", "4,5", "4.096", "-1", "", "5000000000"].iter().all(|text| parse_whole::<u32>(text).is_err()));
        assert_eq!((parse_count("7,000,000,000"), parse_bytes("24_000MB")), (Ok(7_000_000_000), Ok(24_000_000_000)));
        assert!(parse_bytes("1,500 GB").is_err() && parse_count("1,500B").is_err());
        let typed = [" q_proj v_proj", "ALL", ""].map(String::from);
        assert_eq!(lora_targets(&typed), ["q_proj", "v_proj", "all-linear"]);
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
