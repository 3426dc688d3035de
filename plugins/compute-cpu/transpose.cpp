#include <algorithm>

#include "common/simd.hpp"
#include "compute-cpu/views.hpp"

namespace fd::cpu {
namespace {

// Four lanes are what every processor has, and the shuffles need not cross a register's halves.
FD_INLINE inline void transpose_square(const float* from, int64_t from_stride, float* to,
                                       int64_t to_stride) {
  using Quad = Stored<4>::Vector;
  Quad in[4];
  for (int i = 0; i < 4; ++i)
    in[i] = reinterpret_cast<const Stored<4>*>(from + i * from_stride)->value;
  for (int round = 0; round < 2; ++round) {
    const Quad a = in[0], b = in[1], c = in[2], d = in[3];
    in[0] = Quad{a[0], c[0], a[1], c[1]};
    in[1] = Quad{a[2], c[2], a[3], c[3]};
    in[2] = Quad{b[0], d[0], b[1], d[1]};
    in[3] = Quad{b[2], d[2], b[3], d[3]};
  }
  for (int i = 0; i < 4; ++i) reinterpret_cast<Stored<4>*>(to + i * to_stride)->value = in[i];
}

}  // namespace

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  constexpr int64_t kBand = 16;  // Rows that fill a cache line of the result.
  const int64_t square_rows = rows / 4 * 4;
  const int64_t square_columns = columns / 4 * 4;
  for (int64_t band = 0; band < square_rows; band += kBand) {
    const int64_t end = std::min(band + kBand, square_rows);
    for (int64_t column = 0; column < square_columns; column += 4) {
      for (int64_t row = band; row < end; row += 4) {
        transpose_square(from + row * from_stride + column, from_stride,
                         to + column * to_stride + row, to_stride);
      }
    }
  }
  for (int64_t row = square_columns == columns ? square_rows : 0; row < rows; ++row) {
    for (int64_t column = row < square_rows ? square_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace fd::cpu
