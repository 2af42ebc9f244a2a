//! A thread and one request for each connection, such that neither idle nor large ones keep the next from its answer.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::http::{Request, Response};

/// Under the 256 open files that macOS allows a process.
const MAX_CONNECTIONS: usize = 192;
/// A form without a config is far smaller.
const SMALL_BODY_BYTES: usize = 16 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(2);

/// A request, and where its response goes.
type Job = (Request, SyncSender<Response>);

/// The connections whose request has not arrived yet, the oldest first.
#[derive(Default)]
struct Idle(Mutex<BTreeMap<u64, Arc<TcpStream>>>);

impl Idle {
    fn streams(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<TcpStream>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The newest are spared, because their requests may be on the way.
    fn close_oldest(&self) {
        let mut streams = self.streams();
        if streams.len() > MAX_CONNECTIONS / 4
            && let Some((_, stream)) = streams.pop_first()
        {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

/// Answers for ever.
pub(super) fn serve(listener: &TcpListener, respond: impl Fn(&mut Request) -> Result<Response, Response> + Sync) {
    let respond = |mut request: Request| respond(&mut request).unwrap_or_else(|refusal| refusal);
    // Each connection holds a clone of `open`.
    let (open, idle, (large, jobs)) = (Arc::new(()), Idle::default(), mpsc::channel::<Job>());
    thread::scope(|scope| {
        // One thread reads all large bodies, and not just one at a time: an allocator keeps freed memory for each thread.
        scope.spawn(|| jobs.into_iter().for_each(|(request, reply)| drop(reply.send(respond(request)))));
        for number in 0.. {
            // Beyond the limit, connections wait in the listener's queue.
            let accepted = (Arc::strong_count(&open) <= MAX_CONNECTIONS).then(|| listener.accept());
            let Some(Ok((stream, _))) = accepted else {
                idle.close_oldest();
                thread::sleep(ACCEPT_RETRY);
                continue;
            };
            let (stream, counted, idle, large) = (Arc::new(stream), Arc::clone(&open), &idle, &large);
            idle.streams().insert(number, Arc::clone(&stream));
            // A client that has gone, or a thread that cannot start, costs only that connection.
            let started = thread::Builder::new().spawn_scoped(scope, move || {
                let (_counted, request) = (counted, Request::read(&stream));
                idle.streams().remove(&number);
                let _ = request.and_then(|request| converse(&stream, request, respond, large));
            });
            if started.is_err() {
                idle.streams().remove(&number);
            }
        }
    })
}

fn converse(
    stream: &Arc<TcpStream>,
    request: Result<Request, Response>,
    respond: impl Fn(Request) -> Response,
    large: &Sender<Job>,
) -> io::Result<()> {
    let with_body = !request.as_ref().is_ok_and(|request| request.method == "HEAD");
    let response = match request {
        Ok(request) if request.body_length().is_ok_and(|length| length > SMALL_BODY_BYTES) => {
            let (reply, response) = mpsc::sync_channel(1);
            large.send((request, reply)).map_err(|_| io::ErrorKind::BrokenPipe)?;
            response.recv().map_err(io::Error::other)?
        }
        Ok(request) => respond(request),
        Err(refusal) => refusal,
    };
    response.send(stream, with_body)
}
