//! The memory calculator: a page, and the server on loopback that answers its form.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.

mod answer;
mod connections;
mod fields;
mod http;
mod key;
mod models;
mod page;
mod routes;
mod typed;
mod wording;

use std::net::{Ipv4Addr, TcpListener};
use std::{io, thread};

pub use self::answer::CommandLine;
pub use self::fields::choices;

/// The same from run to run, so that a saved link works again.
const DEFAULT_PORT: u16 = 8642;

/// A calculator that is being served, for as long as this process lives.
#[derive(Clone, Debug)]
pub struct Server {
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// Its address, with the key that unlocks the hub token.
    pub url: String,
    /// An address that leads to [`url`](Self::url) once, to start a browser with.
    pub opening_url: String,
}

impl Server {
    /// Listens on `port`, or else on the usual one if that is free, or else on any. `Flags` reads the form.
    pub fn start<Flags: CommandLine + 'static>(port: Option<u16>) -> io::Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = port.map_or_else(|| bind(DEFAULT_PORT).or_else(|_| bind(0)), bind)?;
        let port = listener.local_addr()?.port();
        let site =
            routes::Site::new().map_err(|error| io::Error::other(format!("no random key is to be had: {error}")))?;
        let [url, opening_url] =
            [site.keyed_path(), site.opening_path()].map(|path| format!("http://127.0.0.1:{port}{path}"));
        thread::Builder::new()
            .spawn(move || connections::serve(&listener, move |request| site.respond::<Flags>(request)))?;
        Ok(Self { port, url, opening_url })
    }
}
