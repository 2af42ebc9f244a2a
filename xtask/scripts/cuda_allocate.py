"""Holds SIZE x 16 MiB of the first GPU for a moment, through the driver alone: `cuda_allocate.py SIZE`."""

import ctypes
import sys
import time


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p()
            driver.cuGetErrorName(code, ctypes.byref(name))
            sys.exit(f"RuntimeError: {function} failed: {(name.value or b'unknown').decode()}")

    context, pointer, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(int(sys.argv[1]) << 24)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(pointer), size)
    call("cuMemsetD8_v2", pointer, 1, size)
    call("cuCtxSynchronize")
    time.sleep(0.3)


if __name__ == "__main__":
    main()
