//! Safe calls into the C++ files of `native/`.
#![allow(unsafe_code)]

pub(crate) mod memory;
pub(crate) mod script;

use std::ffi::{CStr, c_char};

use tch::{Result, TchError};

/// What a C++ function returns: null, or a C string that lasts until this thread's next call.
#[repr(transparent)]
#[must_use]
struct Status(*const c_char);

impl Status {
    fn check(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: only `guard` in guard.h makes a status, and each is checked before the next call.
        Err(TchError::Torch(unsafe { text(self.0) }))
    }
}

/// # Safety
///
/// `pointer` must be a live C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

unsafe extern "C" {
    safe fn batchfit_torch_version() -> *const c_char;
}

/// The version in libtorch's headers, such as `2.15.0`.
pub(crate) fn version() -> String {
    // SAFETY: it is a string literal.
    unsafe { text(batchfit_torch_version()) }
}
