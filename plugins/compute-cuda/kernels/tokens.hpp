// Kernels that take indices: embeddings and cross-entropy.
#pragma once

#include "grid.hpp"

namespace fd::cuda {

struct Embed {
  static constexpr int kThreads = 1;
  const int32_t* indices;
  const float* table;
  float* y;
  int64_t rows, width;

  FD_HD void operator()(int64_t item) const {
    int64_t position = item;
    const int64_t column = peel(position, width);
    const int64_t row = indices[position];
    y[item] = row >= 0 && row < rows ? table[row * width + column] : NAN;
  }
};

// An item is 32 columns of one row of the table. It searches the indices for that row, 32 at a
// time, and so adds the gradients in their order, which scattering with atomics would not.
struct EmbedGrad {
  static constexpr int kThreads = kWarp;
  const int32_t* indices;
  const float* dy;
  float* dtable;
  int64_t positions, width;
  bool accumulate;

  FD_HD void operator()(int64_t row, Warp warp) const {
    const int64_t first = peel(row, ceil_div(width, kWarp)) * kWarp;
    warp.each([&](int lane) {
      const int64_t column = first + lane;
      const bool mine = column < width;
      float sum = mine && accumulate ? dtable[row * width + column] : 0.0F;
      for (int64_t base = 0; base < positions; base += kWarp) {
        const uint32_t hits =
            warp.ballot([&](int i) { return base + i < positions && indices[base + i] == row; });
        if (hits == 0 || !mine) continue;
        FD_UNROLL
        for (int i = 0; i < kWarp; ++i) {
          sum += (hits >> i & 1U) != 0 ? dy[(base + i) * width + column] : 0.0F;
        }
      }
      if (mine) dtable[row * width + column] = sum;
    });
  }
};

// An item is a row. A lane touches only its own columns, so `dlogits` may be `logits`.
struct CrossEntropy {
  static constexpr int kThreads = kWarp;
  const float* logits;
  const int32_t* labels;
  float* dlogits;  // Or null.
  float* scores;   // [2][rows]: the losses, and 1 where the guess was right.
  int64_t rows, classes;
  float scale;

  FD_HD void operator()(int64_t row, Warp warp) const {
    const float* x = logits + row * classes;
    const int64_t label = labels[row];
    const bool known = label >= 0 && label < classes;
    const auto larger = [](float a, float b) { return b > a ? b : a; };
    const float top = warp.reduce(
        [&](int lane) {
          float mine = -INFINITY;
          for (int64_t c = lane; c < classes; c += kWarp) mine = larger(mine, x[c]);
          return mine;
        },
        larger);
    const int64_t guess = warp.reduce(
        [&](int lane) {
          int64_t c = lane;
          while (c < classes && x[c] != top) c += kWarp;
          return c;
        },
        [](int64_t a, int64_t b) { return lesser(a, b); });
    const float total = warp.sum([&](int lane) {
      float mine = 0;
      for (int64_t c = lane; c < classes; c += kWarp) mine += expf(x[c] - top);
      return mine;
    });
    warp.each([&](int lane) {
      if (lane == (known ? label % kWarp : 0)) {
        scores[row] = known ? logf(total) - (x[label] - top) : NAN;
        scores[rows + row] = known && guess == label ? 1.0F : 0.0F;
      }
      if (dlogits == nullptr) return;
      for (int64_t c = lane; c < classes; c += kWarp) {
        dlogits[row * classes + c] =
            (expf(x[c] - top) / total - (c == label ? 1.0F : 0.0F)) * scale;
      }
    });
  }
};

}  // namespace fd::cuda
