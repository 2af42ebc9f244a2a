//! Finds the first cause of a failure.
//!
//! On a GPU, Burn works in threads of its own. When memory runs out one of them panics, `sync` still succeeds, and a
//! later read fails in words that do not mention memory.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Once, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use burn::tensor::Tensor;

/// How the names of Burn's device threads begin.
const DEVICE_THREADS: [&str; 2] = ["DSU-", "DSD-"];
/// How a panic begins in any thread that calls wgpu.
const WGPU_ERROR: &str = "wgpu error";
/// How long a wait goes on before it looks for a panic that would leave it unanswered.
const PATIENCE: Duration = Duration::from_millis(100);

/// Burn's runtimes last as long as the process, so this is never cleared.
static FIRST_FAULT: OnceLock<String> = OnceLock::new();

/// Starts noting the panics of device threads. The panic hook that was there before still runs.
pub(crate) fn watch_device_threads() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let (message, thread) = (panic_message(info.payload()), thread::current());
            let name = thread.name().unwrap_or_default();
            if message.starts_with(WGPU_ERROR) || DEVICE_THREADS.iter().any(|prefix| name.starts_with(prefix)) {
                record_fault(message);
            }
            previous(info);
        }));
    });
}

/// Notes that GPUs can no longer be trusted in this process.
pub(crate) fn record_fault(message: String) {
    FIRST_FAULT.get_or_init(|| message);
}

/// What first made GPUs unusable in this process.
pub(crate) fn fault() -> Option<&'static str> {
    FIRST_FAULT.get().map(String::as_str)
}

/// Runs `work`, and turns a panic into its message, which is how Burn reports most errors.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(panic_message(&*payload)))
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    text.unwrap_or("Burn panicked without a message").to_owned()
}

/// Reads a tensor's one element, which proves that the device has finished all that it depends on.
pub(crate) fn read_back(scalar: Tensor<1>) -> Result<f32, String> {
    let data = wait(scalar.into_data_async())?.map_err(|error| error.to_string())?;
    data.iter::<f32>().next().ok_or_else(|| "the device sent no value back".to_owned())
}

/// Blocks on `future`, but gives up after a fault, because the thread that would have finished it may be gone.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> Result<T, String> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match (future.as_mut().poll(&mut Context::from_waker(&waker)), fault()) {
            (Poll::Ready(value), _) => return Ok(value),
            (Poll::Pending, Some(fault)) => return Err(fault.to_owned()),
            (Poll::Pending, None) => thread::park_timeout(PATIENCE),
        }
    }
}

/// Puts a failure that the adapter's `cap` on a buffer caused in words that name it, and leaves any other as it is.
pub(crate) fn name_buffer_cap(message: String, cap: u64) -> String {
    // A tensor that needs 64-bit indices breaks the shader before its refused buffer is noticed.
    let has_wide_index = message.contains("WGSL compilation failed") && message.contains("Accessing with index");
    match refused_buffer(&message) {
        Some(bytes) => past_buffer_cap(bytes, cap),
        None if has_wide_index => {
            format!("a tensor too large for 32-bit indices exceeds the adapter's maximum buffer size of {cap} bytes")
        }
        None => message,
    }
}

/// The size of the buffer that Burn refused, if `message` tells of one.
fn refused_buffer(message: &str) -> Option<u64> {
    let openings = ["can't allocate buffer of size: ", "BufferTooBig { size: "];
    let (_, rest) = openings.iter().find_map(|opening| message.split_once(opening))?;
    rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

/// Names the cap, in words that are judged a size limit.
pub(crate) fn past_buffer_cap(bytes: u64, cap: u64) -> String {
    format!("a tensor of {bytes} bytes exceeds the adapter's maximum buffer size of {cap} bytes")
}
