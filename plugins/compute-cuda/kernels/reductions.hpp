// Kernels that turn many elements into few. A long reduction takes two launches: the first leaves
// partial results, and the second joins them. The order depends on the shape alone.
#pragma once

#include "element.hpp"

namespace fd::cuda {

// Item p reduces every `parts`-th run of 32 elements, from run p on. There is one for each part.
template <class T>
struct Fold {
  static constexpr int kThreads = kWarp;
  const void* in;
  fd_dtype dtype;
  fd_op op;
  int64_t count, parts;
  T neutral;
  Result<T> result;

  FD_HD void operator()(int64_t part, Warp warp) const {
    const T value = warp.reduce(
        [&](int lane) {
          T mine = neutral;
          for (int64_t i = part * kWarp + lane; i < count; i += parts * kWarp) {
            mine = apply(op, mine, load<T>(in, dtype, i));
          }
          return mine;
        },
        [&](T a, T b) { return apply(op, a, b); });
    warp.each([&](int lane) {
      if (lane == 0) result.put(part, value);
    });
  }
};

// Where sums go: f32 or f64 elements.
struct Totals {
  void* data;
  fd_dtype dtype;
  bool accumulate;

  FD_HD void put(int64_t i, double sum) const {
    if (accumulate) sum += load<double>(data, dtype, i);
    if (dtype == FD_F64) {
      static_cast<double*>(data)[i] = sum;
    } else {
      static_cast<float*>(data)[i] = static_cast<float>(sum);
    }
  }
};

// Sums in[outer][channels][inner] for each channel. Item c * parts + p takes part p of channel c.
template <class T>
struct ChannelSums {
  static constexpr int kThreads = kWarp;
  const T* in;
  int64_t outer, channels, inner, parts;
  bool squares;
  Totals totals;

  FD_HD void operator()(int64_t item, Warp warp) const {
    int64_t channel = item;
    const int64_t part = peel(channel, parts);
    const double sum = warp.sum([&](int lane) {
      double mine = 0;
      FD_UNROLL
      for (int64_t term = part * kWarp + lane; term < outer * inner; term += parts * kWarp) {
        int64_t image = term;
        const int64_t within = peel(image, inner);
        const double value = in[(image * channels + channel) * inner + within];
        mine += squares ? value * value : value;
      }
      return mine;
    });
    warp.each([&](int lane) {
      if (lane == 0) totals.put(item, sum);
    });
  }
};

// The same for in[rows][channels], where neighbouring threads must take neighbouring channels.
struct ColumnSums {
  static constexpr int kThreads = 1;
  const float* in;
  int64_t rows, channels, parts;
  Totals totals;

  FD_HD void operator()(int64_t item) const {
    int64_t part = item;
    const int64_t channel = peel(part, channels);
    double sum = 0;
    FD_UNROLL
    for (int64_t row = part; row < rows; row += parts) sum += in[row * channels + channel];
    totals.put(channel * parts + part, sum);
  }
};

}  // namespace fd::cuda
