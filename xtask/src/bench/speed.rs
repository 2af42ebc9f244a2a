//! What a search costs with the defaults, beside other tools, and what the command costs to build.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::search;
use crate::tools;

const OURS: &str = "batchfit";

#[derive(clap::Args)]
pub(crate) struct Speed {
    /// How many times to run each tool and the build
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Only these of distilgpt2, encoder, resnet18 and t5-small
    #[arg(long, value_delimiter = ',')]
    models: Vec<String>,
    /// Leave out the cold release builds
    #[arg(long)]
    no_build: bool,
}

pub(super) fn run(shell: &Shell, args: &Speed) -> Result<()> {
    let (site, python) = (tools::installed_wheel(shell, tools::Profile::Release)?, tools::python_with(shell, "speed")?);
    let (runs, models) = (args.runs.to_string(), &args.models);
    let compare = cmd!(shell, "{python} -B xtask/scripts/speed/compare.py {runs} {models...}");
    let models: Vec<Value> = serde_json::from_str(&compare.env("PYTHONPATH", site).read()?)?;
    print_targets(&models);
    row("Mean trials on the simulated devices", "5.5", [format!("{:.2}", search::mean_trials()?)]);
    let build = if args.no_build { "skipped".into() } else { format!("{:.0}", build_seconds(shell, args.runs)?) };
    row("CPU seconds of a cold release build", "", [build]);
    print_answers(&models);
    Ok(())
}

fn print_targets(models: &[Value]) {
    let each = |name, target, cell: &dyn Fn(&Value) -> String| row(name, target, models.iter().map(cell));
    let ratio = |model: &Value, tool: &str| format!("{:.2}", number(&model["tools"][tool]["ratio"]));
    each("", "Target", &|model| model["model"].as_str().unwrap_or_default().to_owned());
    each("Time with our defaults, over batch-finder's", "1.0", &|model| ratio(model, OURS));
    each("Time for the same work", "0.3", &|model| ratio(model, "same work"));
    each("Trials before confirmation", "3.5", &|model| format!("{:.1}", number(&model["trials"])));
    each("Confirmations", "1.5", &|model| format!("{:.1}", number(&model["confirmations"])));
    each("Spread of five equal searches", "10%", &|model| {
        let sizes = || list(&model["sizes"]).iter().map(number);
        let (least, most) = (sizes().fold(f64::MAX, f64::min), sizes().fold(0.0, f64::max));
        format!("{:.0}%, {least} to {most}", 100.0 * (most - least) / most)
    });
    each("Peak of 20 real steps at the largest", "80 to 100%", &|model| peaks(&model["tools"][OURS]));
}

/// Each tool's time and answer, and what became of training at that size.
fn print_answers(models: &[Value]) {
    println!();
    for tool in [OURS, "batch-finder", "Lightning", "accelerate"] {
        let cell = |model: &Value| {
            let result = &model["tools"][tool];
            let answer = match result["size"].as_u64() {
                Some(0) | None => "no answer".to_owned(),
                Some(size) => format!("{size}: {}", peaks(result)),
            };
            format!("{:.0} s, {answer}", number(&result["seconds"]))
        };
        row(&format!("{tool}: time, answer, peak in training"), "", models.iter().map(cell));
    }
}

fn peaks(result: &Value) -> String {
    let peak = |training: &Value| match training["survives"].as_bool() {
        Some(true) => format!("{:.0}%", 100.0 * number(&training["peak"])),
        _ => "fails".to_owned(),
    };
    list(&result["trainings"]).iter().map(peak).collect::<Vec<_>>().join(" ")
}

/// The median of so many builds, each into an empty folder.
fn build_seconds(shell: &Shell, runs: u8) -> Result<f64> {
    // The shell's `times` prints its own user and system time, and then its children's, each as `1m2.5s`.
    const SCRIPT: &str = r#"cargo build --quiet --release --locked --package batchfit-cli --target-dir "$0" && times"#;
    let build = |_| -> Result<f64> {
        let folder = tempfile::tempdir_in(tools::cache()?)?;
        let path = folder.path();
        let times = cmd!(shell, "sh -c {SCRIPT} {path}").read()?;
        let seconds = |time: &str| -> Result<f64> {
            let (minutes, seconds) = time.trim_end_matches('s').split_once('m').context("`times` printed no time")?;
            Ok(60.0 * minutes.parse::<f64>()? + seconds.parse::<f64>()?)
        };
        times.split_whitespace().map(seconds).sum()
    };
    let mut seconds = (0..runs).map(build).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}

fn row(name: &str, target: &str, cells: impl IntoIterator<Item = String>) {
    println!(
        "{name:<46}{target:<12}{}",
        cells.into_iter().map(|cell| format!("{cell:<24}")).collect::<String>().trim_end()
    );
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
