// Replaces operator new to count each thread's allocations. Include it in one file of a program.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <new>

namespace fd::test {

inline thread_local int64_t allocations = 0;

inline void* counted(void* data) {
  ++allocations;
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

}  // namespace fd::test

void* operator new(size_t bytes) { return fd::test::counted(std::malloc(bytes)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<size_t>(alignment);
  return fd::test::counted(std::aligned_alloc(unit, (bytes + unit - 1) / unit * unit));
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t) noexcept { std::free(data); }
void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
