// No C++ exception may reach Rust: each function returns null, or the text of its failure.
#pragma once

#include <exception>
#include <string>

// The text lasts until this thread's next call.
template <typename Work>
const char* guard(Work&& work) noexcept {
  static thread_local std::string failure;
  try {
    try {
      work();
      return nullptr;
    } catch (const std::exception& error) {
      failure = error.what();
      return failure.c_str();
    }
  } catch (const std::bad_alloc&) {
    return "std::bad_alloc";
  } catch (...) {
    return "libtorch failed without a message";
  }
}
