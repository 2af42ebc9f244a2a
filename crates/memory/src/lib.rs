//! Capacity and use of host and GPU memory.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! This crate measures; it never decides what fits.
//!
//! ```
//! let host = batchfit_memory::HostMemory::read();
//! println!("{} bytes are available, bound by {}", host.available_bytes, host.bound_by);
//! ```

mod cgroup;
mod glibc;
mod gpu;
mod heap;
mod host;
mod mappings;
mod platform;
mod process;

pub use glibc::{MMAP_THRESHOLD_BYTES, MMAP_THRESHOLD_VARIABLE, give_back_freed_blocks};
pub use gpu::{Gpu, GpuError, GpuReading, GpuUsage, gpus, gpus_under};
pub use heap::{CountingAllocator, freed_since_heap_peak, reset_heap_peak};
pub use host::{HostBound, HostMemory};
pub use mappings::{Shares, code_bytes, forget_file_reads, other_vendors_gpu, weights_read_bytes};
pub use process::{ProcessMemory, data_limit_for, reset_peak, resident_without_data_files};
