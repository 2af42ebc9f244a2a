// The statistics of libtorch's allocators, which tch does not expose. Needs no CUDA or Metal headers.

#include <ATen/detail/MPSHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/version.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#ifndef _WIN32
#include <dlfcn.h>
#endif

#include "guard.h"

struct Usage {
  uint64_t current;
  uint64_t peak;
};

namespace {

// Sizes are kept in a table, not in a header, because oneDNN hands blocks from before the installation to `release`.
class CountingAllocator final : public c10::Allocator {
 public:
  // Never destroyed: tensors may outlive `main`.
  static CountingAllocator& installed() {
    static CountingAllocator* const allocator = [] {
      auto* made = new CountingAllocator;
      c10::SetCPUAllocator(made);
      return made;
    }();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    c10::DataPtr block(data, data, &release, c10::Device(c10::kCPU));
    if (data != nullptr) {
      std::lock_guard lock(mutex_);
      sizes_[data] = bytes;
      usage_.current += bytes;
      usage_.peak = std::max(usage_.peak, usage_.current);
    }
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  Usage usage() {
    std::lock_guard lock(mutex_);
    return usage_;
  }

  void reset_peak() {
    std::lock_guard lock(mutex_);
    usage_.peak = usage_.current;
  }

 private:
  static void release(void* data) {
    installed().forget(data);
    c10::free_cpu(data);
  }

  void forget(void* data) {
    std::lock_guard lock(mutex_);
    if (auto block = sizes_.extract(data)) {
      usage_.current -= block.mapped();
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  Usage usage_{};
};

c10::DeviceAllocator& cuda_allocator() { return *c10::getDeviceAllocator(c10::kCUDA); }

std::pair<size_t, size_t> free_and_total(c10::DeviceIndex index) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  return cuda_allocator().getMemoryInfo(index);
#elif !defined(_WIN32)
  // libtorch has already loaded the CUDA runtime.
  auto* read = reinterpret_cast<int (*)(size_t*, size_t*)>(dlsym(RTLD_DEFAULT, "cudaMemGetInfo"));
  c10::DeviceGuard current(c10::Device(c10::kCUDA, index));
  std::pair<size_t, size_t> bytes;
  TORCH_CHECK(read != nullptr && read(&bytes.first, &bytes.second) == 0, "cannot read the GPU's free memory");
  return bytes;
#else
  TORCH_CHECK(false, "on Windows, reading a GPU's free memory takes libtorch 2.10 or later");
#endif
}

}  // namespace

extern "C" {

const char* batchfit_torch_version() { return TORCH_VERSION; }

const char* batchfit_cpu_usage(Usage* usage) {
  return guard([&] { *usage = CountingAllocator::installed().usage(); });
}

const char* batchfit_cpu_reset() {
  return guard([] { CountingAllocator::installed().reset_peak(); });
}

const char* batchfit_cuda_reserved(int8_t index, Usage* usage) {
  return guard([&] {
    const auto stats = cuda_allocator().getDeviceStats(index);
    const auto& all = stats.reserved_bytes[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
    *usage = {static_cast<uint64_t>(all.current), static_cast<uint64_t>(all.peak)};
  });
}

const char* batchfit_cuda_memory(int8_t index, uint64_t* free_bytes, uint64_t* total_bytes) {
  return guard([&] { std::tie(*free_bytes, *total_bytes) = free_and_total(index); });
}

const char* batchfit_cuda_reset(int8_t index) {
  return guard([&] {
    // Otherwise emptying the cache would open a context on the first GPU.
    c10::DeviceGuard current(c10::Device(c10::kCUDA, index));
    cuda_allocator().emptyCache();
    cuda_allocator().resetPeakStats(index);
  });
}

const char* batchfit_metal_memory(uint64_t* held_bytes, uint64_t* recommended_bytes) {
  return guard([&] {
    *held_bytes = at::detail::getMPSHooks().getDriverAllocatedMemory();
    *recommended_bytes = at::detail::getMPSHooks().getRecommendedMaxMemory();
  });
}

const char* batchfit_metal_reset() {
  return guard([] { at::detail::getMPSHooks().emptyCache(); });
}
}
