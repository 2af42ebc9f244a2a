//! Keeps glibc's heap from holding on to freed tensors.

/// The variable that fixes the size from which glibc maps each block apart.
pub const MMAP_THRESHOLD_VARIABLE: &str = "MALLOC_MMAP_THRESHOLD_";
/// glibc starts from this threshold. Left alone, it raises it to 32 MiB, and keeps smaller blocks once they are freed.
pub const MMAP_THRESHOLD_BYTES: i32 = 128 << 10;

/// From now on this process gives each large block back to the system when it is freed. Returns whether that holds for
/// what Rust allocates: not with another allocator, or where the user has chosen a threshold.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn give_back_freed_blocks() -> bool {
    /// Larger than any block that glibc leaves on its heap by itself. It is never written, so it takes no memory.
    const PROBE_BYTES: i32 = 64 << 20;

    if let Some(chosen) = std::env::var_os(MMAP_THRESHOLD_VARIABLE)
        && chosen != *MMAP_THRESHOLD_BYTES.to_string()
    {
        return false;
    }
    // SAFETY: these take and return plain integers, and lock the heap themselves. Neither std nor rustix offers them.
    let is_set = unsafe {
        let is_set = [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD].map(|it| libc::mallopt(it, MMAP_THRESHOLD_BYTES));
        libc::malloc_trim(0);
        is_set == [1, 1]
    };
    let in_use = || {
        // SAFETY: as above. Its successor needs glibc 2.33, and a difference does not mind that these counts wrap.
        let counts = unsafe { libc::mallinfo() };
        counts.uordblks.wrapping_add(counts.hblkhd)
    };
    let before = in_use();
    let mut probe = Vec::<u8>::new();
    let is_reserved = std::hint::black_box(&mut probe).try_reserve_exact(PROBE_BYTES as usize).is_ok();
    is_set && is_reserved && in_use().wrapping_sub(before) > PROBE_BYTES / 2
}

/// Only glibc has the setting.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn give_back_freed_blocks() -> bool {
    false
}
