//! Reports of a GPU's illegal memory access. The lines are model-labelled.

use batchfit_backend::verdict::{self, Cause, illegal_access};

use crate::logs::{BUG, on_rank, raised};

#[test]
fn the_line_that_reports_one_is_found_and_is_still_an_error() {
    for line in [
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "RuntimeError: Triton Error [CUDA]: an illegal memory access was encountered",
        "Error: DriverError(CUDA_ERROR_ILLEGAL_ADDRESS)",
        "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorIllegalAddress",
        "RuntimeError: hipErrorIllegalAddress",
        "Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f00. Reason: Page not present.",
        "Queue aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
        "Caused GPU Address Fault Error (0000000b:kIOGPUCommandBufferCallbackErrorPageFault)",
    ] {
        let log = format!("step 1\r\n{}\r\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1", raised(line));
        assert_eq!(illegal_access(line), Some(line));
        assert_eq!(illegal_access(&log), Some(line));
        assert_eq!(verdict::read(&log).unwrap().cause, Cause::Error, "{line}");
    }
}

#[test]
fn other_faults_and_mere_mentions_are_not() {
    let quoted = raised(&format!("  File \"a.py\", line 2, in check\n    expect(e, cudaErrorIllegalAddress)\n{BUG}"));
    for text in [
        "Segmentation fault (core dumped)",
        "Illegal instruction (core dumped)",
        "Windows fatal exception: access violation",
        "RuntimeError: CUDA error: device-side assert triggered",
        "RuntimeError: CUDA error: an illegal instruction was encountered",
        "AttributeError: module 'cuda' has no attribute 'cudaErrorIllegalAddress'",
        "If you see CUDA_ERROR_ILLEGAL_ADDRESS, update the driver.",
        "    raise RuntimeError(\"an illegal memory access was encountered\")",
        &quoted,
        &on_rank(1, &quoted),
    ] {
        assert_eq!(illegal_access(text), None, "{text}");
    }
}
