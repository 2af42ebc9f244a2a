"""One process's use of one simulated card: PyTorch's caching allocator, and a context that grows.

What the process holds is written to the folder that nvml.c reads, so that the driver and other processes see it.
"""

import os
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
FIRST_CONTEXT = 96 * MIB
# CUDA loads each kernel when it is first used, and cuBLAS at the first product of matrices.
KERNEL, BLAS = MIB, 32 * MIB


def rounded(size, unit):
    return -(-size // unit) * unit


@dataclass(eq=False)
class Block:
    segment: list
    size: int
    is_free: bool = True


class Full(Exception):
    pass


class Allocator:
    def __init__(self, folder, line, total):
        self.folder, self.line, self.total = Path(folder), line, total
        # Small tensors and large ones have segments of their own.
        self.segments = {True: [], False: []}
        self.context = self.reserved = self.peak = 0
        self.fraction = 1.0
        self.kernels = set()

    def others(self):
        held = 0
        for path in self.folder.glob(f"held-{self.line}-*"):
            try:
                _, pid, mib, _ = map(int, path.read_text().split())
                os.kill(pid, 0)
            except (FileNotFoundError, ProcessLookupError):
                continue
            held += mib * MIB * (pid != os.getpid())
        return held

    def free(self):
        return max(self.total - self.others() - self.context - self.reserved, 0)

    def allocated(self):
        segments = (segment for each in self.segments.values() for segment in each)
        return sum(block.size for segment in segments for block in segment if not block.is_free)

    def open(self):
        if not self.context:
            if (self.folder / "exclusive").exists() and self.others():
                raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
            self.grow_context(FIRST_CONTEXT)

    def load_kernel(self, name):
        self.open()
        kernel = "blas" if name.endswith("mm") else name
        if kernel not in self.kernels:
            self.grow_context(BLAS if kernel == "blas" else KERNEL)
            self.kernels.add(kernel)

    def grow_context(self, size):
        if size > self.free():
            raise RuntimeError("CUDA error: out of memory")
        self.context += size
        self.tell_driver()

    def allocate(self, size):
        size = rounded(size, 512)
        is_small = size <= MIB
        blocks = (block for segment in self.segments[is_small] for block in segment)
        fitting = [block for block in blocks if block.is_free and block.size >= size]
        block = min(fitting, key=lambda block: block.size) if fitting else self.reserve(size, is_small)
        if block.size - size > (0 if is_small else MIB):
            block.segment.insert(block.segment.index(block) + 1, Block(block.segment, block.size - size))
            block.size = size
        block.is_free = False
        return block

    def reserve(self, size, is_small):
        size = 2 * MIB if is_small else 20 * MIB if size < 10 * MIB else rounded(size, 2 * MIB)
        if size > self.room():
            self.empty_cache()
        if size > self.room():
            raise Full(f"CUDA out of memory. Tried to allocate {size / MIB:.2f} MiB.")
        segment = []
        segment.append(Block(segment, size))
        self.segments[is_small].append(segment)
        self.reserved += size
        self.peak = max(self.peak, self.reserved)
        self.tell_driver()
        return segment[0]

    def room(self):
        return min(self.free(), self.total * self.fraction - self.reserved)

    def release(self, block):
        block.is_free, segment = True, block.segment
        at = segment.index(block)
        for left in (at, at - 1):
            if 0 <= left < len(segment) - 1 and segment[left].is_free and segment[left + 1].is_free:
                segment[left].size += segment.pop(left + 1).size

    def empty_cache(self):
        for segments in self.segments.values():
            segments[:] = [segment for segment in segments if not all(block.is_free for block in segment)]
        self.reserved = sum(block.size for each in self.segments.values() for segment in each for block in segment)
        if self.context:
            self.tell_driver()

    def tell_driver(self):
        draft = self.folder / f"draft-{os.getpid()}"
        draft.write_text(f"{self.line} {os.getpid()} {(self.context + self.reserved) // MIB} 0")
        draft.replace(self.folder / f"held-{self.line}-{os.getpid()}")
