// The gradient of a small filter, such as a first layer's. As a matrix product it has a few hundred
// results and a million terms each, and so offers little to share out but the sums themselves.
#pragma once

#include "pooling.hpp"
#include "reductions.hpp"

namespace fd::cuda {

// An item is one weight and every `parts`-th row of dy, which lies row-major, as x does.
// Neighbouring warps take the same rows for different weights, and so find them in the cache.
struct FilterSums {
  static constexpr int kThreads = kWarp;
  const float* x;
  const float* dy;
  Nchw in, out, filter, filter_strides;
  int32_t stride_h, stride_w, pad_h, pad_w;
  int64_t channels;  // As in ChannelSums: the number of weights.
  int64_t parts;
  Totals totals;

  FD_HD void operator()(int64_t part, Warp warp) const {
    const Nchw weight = Tiles{filter, 1, false}.at(peel(part, channels));
    const double sum = warp.sum([&](int lane) {
      double mine = 0;
      for (int64_t row = part; row < out.n * out.h; row += parts) {
        int64_t image = row;
        const int64_t h = peel(image, out.h);
        const int64_t from = h * stride_h + weight.h - pad_h;
        if (from < 0 || from >= in.h) continue;
        mine += dot(x + ((image * in.c + weight.c) * in.h + from) * in.w,
                    dy + ((image * out.c + weight.n) * out.h + h) * out.w, weight.w - pad_w, lane);
      }
      return mine;
    });
    const int64_t at = weight.n * filter_strides.n + weight.c * filter_strides.c +
                       weight.h * filter_strides.h + weight.w * filter_strides.w;
    warp.each([&](int lane) {
      if (lane == 0) totals.put(at * parts + part, sum);
    });
  }

  // A lane's share of one row. Four columns at a time keep eight loads in flight.
  [[nodiscard]] FD_HD float dot(const float* inputs, const float* grads, int64_t shift,
                                int lane) const {
    float sum = 0;
    for (int64_t first = lane; first < out.w; first += int64_t{4} * kWarp) {
      FD_UNROLL
      for (int64_t k = 0; k < 4; ++k) {
        const int64_t w = first + k * kWarp;
        const int64_t from = w * stride_w + shift;
        const bool inside = w < out.w && from >= 0 && from < in.w;
        sum += (inside ? inputs[from] : 0.0F) * (inside ? grads[w] : 0.0F);
      }
    }
    return sum;
  }
};

}  // namespace fd::cuda
