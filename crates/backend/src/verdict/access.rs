//! Finds the report that a GPU kernel touched memory that is not its own.

use super::context;
use super::matcher::Candidates;
use super::text::{Pattern, any_of, without_colours};
use super::traceback::{LineKind, Tracebacks};

#[rustfmt::skip]
static ILLEGAL_ACCESS: Pattern = Pattern::new(any_of!(
    // CUDA and HIP, and so Triton, XLA and the rest that pass their words on.
    r"illegal memory access was encountered|(cuda|hip)_?error_?illegal_?address",
    r"\b(cuda|hip|gpu)\b.{0,40}illegal (memory access|address)",
    // NVIDIA's debugger, sanitizer and kernel driver.
    r"warp illegal address|invalid __global__ (read|write)|\bxid\b.{0,120}mmu fault",
    // ROCm's runtime and kernel driver.
    r"memory access fault by gpu|hsa_status_error_memory_(aperture_violation|fault)|amdgpu.{0,60}page fault",
    // Metal, and Intel's runtime.
    r"gpu (address|page) fault|commandbuffer(callback)?errorpagefault|segmentation fault from gpu",
));

pub(super) fn first_line(text: &str) -> Option<&str> {
    let mut tracebacks = Tracebacks::default();
    text.split(['\n', '\r']).find_map(|raw| {
        let line = without_colours(raw);
        let line = line.trim_end();
        if line.is_empty()
            || matches!(tracebacks.follow(line, Candidates::of(line).may_be_exception()), LineKind::Frame)
        {
            return None;
        }
        let starts = ILLEGAL_ACCESS.regex().find_iter(line.as_bytes()).map(|found| found.start());
        context::first_report(line, starts).map(|_| raw.trim())
    })
}
