//! `batchfit serve`.

mod answer;
mod fields;
mod http;
mod key;
mod page;
mod routes;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;
use std::{env, thread};

use serde_json::json;

use crate::answers::versioned;
use crate::error::{Error, Status};
use crate::units::parse_whole;
use crate::{output, signals};

/// The same from run to run, so that a saved link works again.
const DEFAULT_PORT: u16 = 8642;
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
Examples:
  batchfit serve                      open the calculator in your browser
  batchfit serve --port 0 --json      pick a free port, and print the address for a script";

/// Open a memory calculator in your browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The port on 127.0.0.1; 0 picks a free one [default: 8642 if it is free]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u16>)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<Status, Error> {
    let interrupt = signals::interrupt()?;
    let (listener, port) = listen(args.port).map_err(|error| {
        let port = args.port.unwrap_or_default();
        Error::bad_input(format!("cannot listen on 127.0.0.1:{port}: {error}. Give another --port, or 0 for any"))
    })?;
    let site = routes::Site::new()
        .map_err(|error| Error::bad_input(format!("cannot get a random key from the system: {error}")))?;
    let url = format!("http://127.0.0.1:{port}{}", site.keyed_path());
    let opening_url = format!("http://127.0.0.1:{port}{}", site.opening_path());
    thread::spawn(move || http::serve(&listener, |request| site.respond(request)));

    if json {
        // On one line, because a reader cannot wait for the output to end.
        output::result(json!(versioned(json!({ "url": url, "port": port }))))?;
    } else {
        output::result(&url)?;
        output::progress("The calculator is at this address, whose key unlocks your hub token. Ctrl-C ends it.");
    }
    if !json && !args.no_open && io::stdout().is_terminal() && has_desktop() {
        // Some openers return only when the browser does. If there is none, the address has been printed.
        thread::spawn(move || open::that(opening_url));
    }
    while !interrupt.is_raised() {
        thread::sleep(INTERRUPT_POLL);
    }
    Ok(Status::Interrupted)
}

fn listen(port: Option<u16>) -> io::Result<(TcpListener, u16)> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = port.map_or_else(|| bind(DEFAULT_PORT).or_else(|_| bind(0)), bind)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

/// Without one, `xdg-open` would start a text browser in this terminal.
fn has_desktop() -> bool {
    cfg!(any(windows, target_os = "macos"))
        || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some())
}
