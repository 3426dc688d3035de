#include "compute-cpu/tiles.hpp"

#include <algorithm>
#include <cstring>

#include "common/simd.hpp"
#include "compute-cpu/views.hpp"
#include "compute-cpu/workers.hpp"

namespace fd::cpu {
namespace {

// A tile's sums stay in registers: 12 of 16, or 24 where there are 32.
constexpr int kTileRows = 6;
constexpr int kShortTileRows = 4;
constexpr int tile_vectors([[maybe_unused]] int lanes) {
#if defined(__x86_64__)
  return lanes == 16 ? 4 : 2;
#else
  return 4;
#endif
}

constexpr int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

struct Tile {
  int64_t row, rows;
  int64_t column, columns;
};

// Stores a tile of any size and strides, from sums that lie `width` to a row.
FD_INLINE inline void store_elements(const float* sums, int64_t width, const Scattered& c,
                                     const Tile& tile) {
  const int64_t stride = c.column_stride;
  for (int64_t r = 0; r < tile.rows; ++r) {
    float* out = c.data + c.rows[tile.row + r] + tile.column * stride;
    const float* row = sums + r * width;
    if (c.accumulate) {
      for (int64_t n = 0; n < tile.columns; ++n) {
        const float value = row[n] + out[n * stride];
        out[n * stride] = c.relu ? rectified(value) : value;
      }
    } else if (stride == 1 && tile.columns >= 4) {
      // The last four may overlap those before them.
      for (int64_t n = 0; n < tile.columns; n += 4) {
        const int64_t at = std::min(n, tile.columns - 4);
        std::memcpy(out + at, row + at, 4 * sizeof(float));
      }
    } else {
      for (int64_t n = 0; n < tile.columns; ++n) out[n * stride] = row[n];
    }
  }
}

template <int Lanes, int Rows, int Vectors>
FD_INLINE inline void multiply_tile(const Gathered& a, const float* panel, const float* bias,
                                    const Scattered& c, const Tile& tile) {
  using Vector = typename Stored<Lanes>::Vector;
  // Rows past the end repeat the last one, and are not stored.
  const float* lines[Rows];
  Vector sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    const int64_t row = tile.row + std::min<int64_t>(r, tile.rows - 1);
    lines[r] = a.data + a.rows[row];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] =
          bias == nullptr ? Vector{} : reinterpret_cast<const Stored<Lanes>*>(bias)[v].value;
      if (c.row_bias != nullptr) sums[r][v] += c.row_bias[row];
    }
  }

  const auto* right = reinterpret_cast<const Stored<Lanes>*>(panel);
#pragma GCC unroll 2
  for (const int64_t offset : a.depth) {
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const float left = lines[r][offset];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += left * right[v].value;
    }
    right += Vectors;
  }

  const bool whole = c.column_stride == 1 && tile.columns == Lanes * Vectors && tile.rows == Rows;
  const bool add = whole && c.accumulate;
  const bool rectify = c.relu && (whole || !c.accumulate);
  float spilled[Rows][Lanes * Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    float* line = whole ? c.data + c.rows[tile.row + r] + tile.column : spilled[r];
    auto* out = reinterpret_cast<Stored<Lanes>*>(line);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      Vector value = sums[r][v];
      if (add) value += out[v].value;
      if (rectify) value = value < 0 ? Vector{} : value;
      out[v].value = value;
    }
  }
  if (!whole) store_elements(spilled[0], Lanes * Vectors, c, tile);
}

// Picks the narrowest tile that covers the columns.
template <int Lanes, int Rows, int Vectors = tile_vectors(Lanes)>
FD_INLINE inline void multiply_narrowest(const Gathered& a, const float* panel, const float* bias,
                                         const Scattered& c, const Tile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= Lanes * (Vectors - 1)) {
      return multiply_narrowest<Lanes, Rows, Vectors - 1>(a, panel, bias, c, tile);
    }
  }
  multiply_tile<Lanes, Rows, Vectors>(a, panel, bias, c, tile);
}

bool are_consecutive(Offsets offsets) {
  return std::ranges::adjacent_find(offsets, [](int64_t a, int64_t b) { return b != a + 1; }) ==
         offsets.end();
}

}  // namespace

Panels pack_panels(const float* data, Offsets rows, int64_t columns, int64_t column_stride) {
  thread_local Workspace<float> workspace;
  const auto depth = static_cast<int64_t>(rows.size());
  float* const packed = workspace.reserve(depth * round_up(columns, vector_lanes()));
  if (depth == 0) return {packed, depth, columns};
  const bool transposed = column_stride != 1 && are_consecutive(rows);

  vectorised([=](auto lanes) FD_INLINE {
    constexpr int64_t kWidth = lanes * tile_vectors(lanes);
    const int64_t streamed = column_stride == 1 ? columns / kWidth * kWidth : 0;
    // A few rows at a time: the reads run along them, and the writes stay off one set of the cache.
    constexpr int64_t kBand = 8;
    for (int64_t band = 0; band < depth && streamed > 0; band += kBand) {
      for (int64_t first = 0; first < streamed; first += kWidth) {
        for (int64_t k = band; k < std::min(band + kBand, depth); ++k) {
          __builtin_prefetch(data + rows[std::min(k + 2 * kBand, depth - 1)] + first);
          const auto* from = reinterpret_cast<const Stored<lanes>*>(data + rows[k] + first);
          auto* to = reinterpret_cast<Stored<lanes>*>(packed + first * depth + k * kWidth);
          for (int v = 0; v < tile_vectors(lanes); ++v) to[v].value = from[v].value;
        }
      }
    }
    for (int64_t first = streamed; first < columns; first += kWidth) {
      const int64_t used = std::min(kWidth, columns - first);
      const int64_t width = round_up(used, lanes);
      const float* from = data + first * column_stride;
      float* to = packed + first * depth;
      if (used < width) std::fill_n(to, depth * width, 0.0F);
      if (transposed) {
        transpose(from + rows[0], column_stride, to, width, used, depth);
        continue;
      }
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = 0; n < used; ++n) to[k * width + n] = from[rows[k] + n * column_stride];
      }
    }
  });
  return {packed, depth, columns};
}

void tiled_product(const Gathered& a, const Panels& b, const Scattered& c) {
  const float* bias = c.column_bias;
  if (const int64_t padded = round_up(b.columns, vector_lanes()); bias && padded > b.columns) {
    thread_local Workspace<float> workspace;
    float* copy = workspace.reserve(padded);
    std::fill(std::copy_n(bias, b.columns, copy), copy + padded, 0.0F);
    bias = copy;
  }
  vectorised([=](auto lanes) FD_INLINE {
    constexpr int64_t kWidth = lanes * tile_vectors(lanes);
    const auto rows = static_cast<int64_t>(a.rows.size());
    for (int64_t row = 0; row < rows;) {
      // Two short tiles cover seven or eight rows with less waste.
      const int64_t left = rows - row;
      const bool is_short = left <= kShortTileRows || (left > kTileRows && left <= 8);
      const int64_t height = std::min<int64_t>(left, is_short ? kShortTileRows : kTileRows);
      for (int64_t column = 0; column < b.columns; column += kWidth) {
        const Tile tile{row, height, column, std::min(kWidth, b.columns - column)};
        const float* panel = b.data + column * b.depth;
        const float* tile_bias = bias == nullptr ? nullptr : bias + column;
        if (is_short) {
          multiply_narrowest<lanes, kShortTileRows>(a, panel, tile_bias, c, tile);
        } else {
          multiply_narrowest<lanes, kTileRows>(a, panel, tile_bias, c, tile);
        }
      }
      row += height;
    }
  });
}

}  // namespace fd::cpu
