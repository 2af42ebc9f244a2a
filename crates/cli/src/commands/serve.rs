//! `batchfit serve`.

use std::io::{self, IsTerminal};
use std::{env, thread};

use batchfit_calculator::Server;
use serde_json::json;

use super::estimate;
use crate::context::Context;
use crate::error::Error;
use crate::flags::values::parse_whole;
use crate::output::json::versioned;
use crate::output::{Answer, Printed};

const EXAMPLES: &str = "\
Examples:
  batchfit serve                      open the calculator in your browser
  batchfit serve --port 0 --json      pick a free port, and print the address for a script";

/// Open a memory calculator in your browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The port on 127.0.0.1; 0 picks a free one [default: 8642 if it is free]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u16>)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let Server { port, url, opening_url } = Server::start::<estimate::Args>(args.port).map_err(|error| {
        let port = args.port.unwrap_or_default();
        Error::bad_input(format!("cannot listen on 127.0.0.1:{port}: {error}. Give another --port, or 0 for any"))
    })?;
    let answer = |text| Answer { printed: Printed::Text(text), serves: true, ..Answer::default() };
    if context.json {
        // On one line, because a reader cannot wait for the output to end.
        return Ok(answer(json!(versioned(json!({ "url": url, "port": port }))).to_string()));
    }
    if !args.no_open && io::stdout().is_terminal() && has_desktop() {
        // Some openers return only when the browser does. If there is none, the address is printed all the same.
        thread::spawn(move || open::that(opening_url));
    }
    Ok(answer(url)
        .with_aside("The calculator is at the address below, whose key unlocks your hub token. Ctrl-C ends it."))
}

/// Without one, `xdg-open` would start a text browser in this terminal.
fn has_desktop() -> bool {
    cfg!(any(windows, target_os = "macos"))
        || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some())
}

#[cfg(test)]
mod tests {
    use batchfit::Run;
    use batchfit_calculator::choices;
    use clap::{CommandFactory, Parser};

    use super::*;

    #[test]
    fn the_form_has_a_field_for_each_flag_that_describes_a_run() {
        let command = estimate::Args::command();
        let flags: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
        assert!(Run::SETTINGS.iter().all(|name| flags.contains(&name.replace('_', "-").as_str())));
        let without_field = flags.into_iter().filter(|flag| choices().all(|(name, _)| name != *flag));
        let runs_code = "trace shapes check python trust-remote-code host-memory no-cache empty writable unguarded";
        assert!(without_field.eq(format!("require images task device list-gpus {runs_code} report").split(' ')));
    }

    #[test]
    fn every_option_is_a_value_that_its_flag_takes_and_the_first_is_the_default() {
        let settled = |flag: Option<String>| {
            let args = estimate::Args::parse_from(["estimate".to_owned(), "gpt2".to_owned()].into_iter().chain(flag));
            args.run.run().or(Run::estimate_defaults())
        };
        for (name, values) in choices() {
            for (index, value) in values.iter().enumerate().filter(|(_, value)| !value.is_empty()) {
                assert_eq!(settled(Some(format!("--{name}={value}"))) == settled(None), index == 0, "{value}");
            }
        }
    }
}
