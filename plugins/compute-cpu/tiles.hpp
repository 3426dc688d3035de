// A matrix product whose left side is read in place through tables of offsets. That serves what a
// BLAS does slowly: small and thin products, where it spends its time packing both sides, and
// convolutions, for which it needs every window copied out.
#pragma once

#include <cstdint>
#include <span>

namespace fd::cpu {

using Offsets = std::span<const int64_t>;

// The right side, as strips of a few vectors' width, each stored row after row.
struct Panels {
  const float* data;
  int64_t depth;
  int64_t columns;
};

// Packs the matrix whose element (k, n) is data[rows[k] + n * column_stride]. The result lasts
// until this thread packs again.
Panels pack_panels(const float* data, Offsets rows, int64_t columns, int64_t column_stride);

// Element (m, k) is data[rows[m] + depth[k]].
struct Gathered {
  const float* data;
  Offsets rows;
  Offsets depth;
};

// Element (m, n) is data[rows[m] + n * column_stride].
struct Scattered {
  float* data;
  const int64_t* rows;
  int64_t column_stride;
  const float* column_bias = nullptr;
  const float* row_bias = nullptr;
  bool accumulate = false;
  bool relu = false;
};

void tiled_product(const Gathered& a, const Panels& b, const Scattered& c);

}  // namespace fd::cpu
