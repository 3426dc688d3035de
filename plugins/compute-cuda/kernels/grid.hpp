// How a kernel's items are spread over a grid.
//
// A kernel is a plain struct that is called once for each item, by one thread or by one warp. It
// uses no shared memory and no atomics, so its result doesn't depend on the order of the items, and
// the same source runs on the host. The files of this folder are C++17, which is nvcc's dialect.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define FD_HD __host__ __device__ __forceinline__
#else
#define FD_HD inline
#endif
#ifdef __CUDA_ARCH__
#define FD_UNROLL _Pragma("unroll 8")
#else
#define FD_UNROLL
#endif

namespace fd::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

template <class T>
FD_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

FD_HD int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Divides `index` by `size` and returns the remainder. A GPU is far quicker at it in 32 bits.
FD_HD int64_t peel(int64_t& index, int64_t size) {
  const int64_t whole = index;
  index = (whole | size) >> 32 == 0
              ? int64_t{static_cast<uint32_t>(whole) / static_cast<uint32_t>(size)}
              : whole / size;
  return whole - index * size;
}

// The 32 lanes that share an item. All of them must reach each call. On the host one thread plays
// them in turn.
struct Warp {
  int lane;

  template <class Body>
  FD_HD void each(Body body) const {
#ifdef __CUDA_ARCH__
    body(lane);
#else
    for (int i = 0; i < kWarp; ++i) body(i);
#endif
  }

  // Joins the lanes' parts in a fixed tree, and gives every lane the result.
  template <class Part, class Join>
  FD_HD auto reduce(Part part, Join join) const {
#ifdef __CUDA_ARCH__
    auto value = part(lane);
    for (int d = kWarp / 2; d > 0; d /= 2) value = join(value, __shfl_down_sync(~0U, value, d));
    return __shfl_sync(~0U, value, 0);
#else
    decltype(part(0)) values[kWarp];
    for (int i = 0; i < kWarp; ++i) values[i] = part(i);
    for (int d = kWarp / 2; d > 0; d /= 2) {
      for (int i = 0; i < d; ++i) values[i] = join(values[i], values[i + d]);
    }
    return values[0];
#endif
  }

  template <class Part>
  FD_HD auto sum(Part part) const {
    return reduce(part, [](auto a, auto b) { return a + b; });
  }

  // Bit i is lane i's answer.
  template <class Test>
  FD_HD uint32_t ballot(Test test) const {
#ifdef __CUDA_ARCH__
    return __ballot_sync(~0U, test(lane));
#else
    uint32_t mask = 0;
    for (int i = 0; i < kWarp; ++i) mask |= test(i) ? 1U << i : 0U;
    return mask;
#endif
  }
};

// What one of a grid's `threads` threads does. Kernel::kThreads, 1 or kWarp, share an item.
template <class Kernel>
FD_HD void run_thread(const Kernel& kernel, int64_t items, int64_t thread, int64_t threads) {
  if constexpr (Kernel::kThreads == 1) {
    for (int64_t item = thread; item < items; item += threads) kernel(item);
  } else {
    const Warp warp{static_cast<int>(thread % kWarp)};
#ifndef __CUDA_ARCH__
    if (warp.lane != 0) return;
#endif
    for (int64_t item = thread / kWarp; item < items; item += threads / kWarp) kernel(item, warp);
  }
}

}  // namespace fd::cuda
