//! Keeps a service's requests inside the memory that a profile measured.

mod cut;

use std::fmt;
use std::sync::Arc;

use asyncband::blocking::FutureExt;
use asyncband::semaphore::{OwnedSemaphorePermit, Semaphore};
use batchfit_backend::Pool;
use batchfit_plan::Profile;

pub use self::cut::{GateBatch, GateError};

/// A batch that fills the profile's limit holds so many of the semaphore's permits.
const PERMITS_IN_LIMIT: usize = 1 << 16;

/// Admits a batch when its memory fits beside that of the batches in flight.
///
/// Batches are admitted in the order in which they asked, so small ones cannot starve a large one. A clone is the same
/// gate. It works from threads and from any async runtime, and starts no thread itself.
///
/// ```no_run
/// # fn embed(_: &[usize], _: u32) {}
/// use batchfit::{Gate, ProfileFile};
///
/// let gate = Gate::new(&ProfileFile::new("profile.json").load()?);
///
/// // For each request, with the length of each of its examples in tokens:
/// for batch in gate.cut(&[12, 480, 35])? {
///     let _permit = gate.admit(&batch);
///     embed(&batch.rows, batch.seq_len);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Gate {
    profile: Arc<Profile>,
    threshold: f64,
    room: Arc<Semaphore>,
}

/// The memory of one batch. Dropping it gives that back, also on a panic, so hold it until the batch's tensors are freed.
#[derive(Debug)]
#[must_use = "the memory is given back as soon as the permit is dropped"]
pub struct Permit {
    _held: OwnedSemaphorePermit,
}

impl Gate {
    /// A gate for the model that `profile` measured. Make one for each device, and share it.
    ///
    /// Where the limit is the host's memory, this also has glibc give large blocks back to the system as they are freed,
    /// for the whole process. Otherwise each thread's heap would keep its largest batch, outside any permit.
    pub fn new(profile: &Profile) -> Self {
        let is_on_host = profile.pool.as_deref().is_none_or(|pool| pool == Pool::HOST);
        let heap_is_steady = is_on_host && batchfit_memory::give_back_freed_blocks();
        let threshold = if heap_is_steady { profile.threshold_on_a_steady_heap() } else { profile.threshold };
        let limits = usize::try_from(profile.concurrency.max(1)).unwrap_or(usize::MAX);
        let room = Semaphore::new(limits.saturating_mul(PERMITS_IN_LIMIT));
        Self { profile: Arc::new(profile.clone()), threshold, room: Arc::new(room) }
    }

    /// The batches for a request whose examples have these `lengths`: one if it fits whole, and otherwise several of
    /// similar lengths. For an encoder-decoder, each target counts as the longest that was measured.
    ///
    /// # Errors
    ///
    /// When an example does not fit even alone.
    pub fn cut(&self, lengths: &[u32]) -> Result<Vec<GateBatch>, GateError> {
        let longest_target = self.profile.target_len.unwrap_or(0);
        let shapes: Vec<_> = lengths.iter().map(|&source| (source, longest_target)).collect();
        cut::into_batches(&self.profile, self.threshold, &shapes)
    }

    /// [`cut`](Self::cut), for the lengths of each source and its target. A decoder-only model reads them as one sequence.
    ///
    /// # Errors
    ///
    /// When an example does not fit even alone.
    pub fn cut_pairs(&self, lengths: &[(u32, u32)]) -> Result<Vec<GateBatch>, GateError> {
        if self.profile.target_len.is_some() {
            return cut::into_batches(&self.profile, self.threshold, lengths);
        }
        self.cut(&lengths.iter().map(|&(source, target)| source.saturating_add(target)).collect::<Vec<_>>())
    }

    /// Blocks until `batch` fits. Drop one permit before asking for the next: whoever waits while holding one may wait
    /// for ever.
    pub fn admit(&self, batch: &GateBatch) -> Permit {
        self.admit_async(batch).block_on()
    }

    /// [`admit`](Self::admit) for async code. Dropping the future gives up its place.
    pub fn admit_async(&self, batch: &GateBatch) -> impl Future<Output = Permit> + Send + use<> {
        let held = Arc::clone(&self.room).acquire_owned(permits_for(batch));
        async { Permit { _held: held.await } }
    }

    /// A permit if `batch` fits now and nothing waits before it, for a service that turns work away when it is full.
    pub fn try_admit(&self, batch: &GateBatch) -> Option<Permit> {
        self.room.try_acquire_owned(permits_for(batch)).map(|held| Permit { _held: held })
    }
}

fn permits_for(batch: &GateBatch) -> usize {
    ((batch.load * PERMITS_IN_LIMIT as f64).ceil() as usize).clamp(1, PERMITS_IN_LIMIT)
}

impl fmt::Debug for Gate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Gate");
        fields.field("model", &self.profile.model).field("threshold", &self.threshold).finish_non_exhaustive()
    }
}
