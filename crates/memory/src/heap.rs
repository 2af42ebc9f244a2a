//! Counts what a Rust program allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, counted. It is optional, and makes a search on the CPU surer.
///
/// The kernel's readings count zeroed memory only once it is written, which may depend on the data. With this allocator
/// a trial's peak counts a step's buffers as soon as they are allocated, however briefly they live.
///
/// ```
/// # use batchfit_memory as batchfit;
/// #[global_allocator]
/// static ALLOCATOR: batchfit::CountingAllocator = batchfit::CountingAllocator::new();
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CountingAllocator;

impl CountingAllocator {
    /// The allocator, for a `#[global_allocator]` static.
    pub const fn new() -> Self {
        Self
    }
}

/// Starts a new peak.
pub fn reset_heap_peak() {
    PEAK.store(LIVE.load(Relaxed), Relaxed);
}

/// How far the heap is below its peak since [`reset_heap_peak`]. `None` unless [`CountingAllocator`] is the global allocator.
pub fn freed_since_heap_peak() -> Option<u64> {
    let (live, peak) = (LIVE.load(Relaxed), PEAK.load(Relaxed));
    (peak > 0).then(|| peak.saturating_sub(live) as u64)
}

fn counted(pointer: *mut u8, old_size: usize, new_size: usize) -> *mut u8 {
    if !pointer.is_null() {
        let change = new_size.wrapping_sub(old_size);
        PEAK.fetch_max(LIVE.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
    }
    pointer
}

#[allow(unsafe_code)]
// SAFETY: every call goes unchanged to the system's allocator, and counting does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is the same.
        counted(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        counted(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`; `pointer` came from `System`.
        counted(unsafe { System.realloc(pointer, layout, new_size) }, layout.size(), new_size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
