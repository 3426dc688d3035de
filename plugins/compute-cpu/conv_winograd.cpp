// 3x3 convolutions by Winograd's method. A block of squares is transformed into 16 matrices, each
// of which goes through a tiled product, and is transformed back while it is still in the cache.
#include <algorithm>
#include <array>

#include "compute-cpu/conv.hpp"
#include "compute-cpu/tiles.hpp"
#include "compute-cpu/views.hpp"
#include "compute-cpu/winograd.hpp"
#include "compute-cpu/workers.hpp"

namespace fd::cpu {
namespace winograd {
namespace {

constexpr int kTerms = 16, kTaps = 9;
constexpr int kBlockSquares = 48;
constexpr int kFewestChannels = 8;

// A square of 2x2 pixels, by its first.
struct Square {
  int64_t image, row, column;
};
using Squares = std::span<const Square>;

// Channels-last images, in which a square's pixels begin some rows and columns early.
struct Pixels {
  Pixels(const fd_tensor& images, int64_t early_rows, int64_t early_columns)
      : tensor(images), channels(images.shape[1]), up(early_rows), left(early_columns) {}

  [[nodiscard]] FD_INLINE int64_t offset(const Square& at, int i, int j) const {
    return at.image * tensor.strides[0] + (at.row - up + i) * tensor.strides[2] +
           (at.column - left + j) * tensor.strides[3];
  }

  // Finds Side x Side pixels. `outside` stands for those beyond the image.
  template <int Side>
  FD_INLINE void locate(const Square& at, float* outside, float** pixels) const {
    const int64_t row = at.row - up, column = at.column - left;
    const int64_t first = offset(at, 0, 0);
    const int64_t height = tensor.shape[2], width = tensor.shape[3];
    const auto pixel = [&](int n) FD_INLINE {
      return data_of(&tensor) +
             (first + n / Side * tensor.strides[2] + n % Side * tensor.strides[3]);
    };
    if (row >= 0 && column >= 0 && row + Side <= height && column + Side <= width) {
      return unrolled<Side * Side>([&](int n) FD_INLINE { pixels[n] = pixel(n); });
    }
    for (int n = 0; n < Side * Side; ++n) {
      const int64_t i = row + n / Side, j = column + n % Side;
      pixels[n] = i >= 0 && j >= 0 && i < height && j < width ? pixel(n) : outside;
    }
  }

  fd_tensor tensor;
  int64_t channels, up, left;
};

// Transformed squares: a matrix for each term, with whole vectors of channels for each square.
struct Terms {
  explicit Terms(int64_t channels)
      : stride(channels <= 4 * kLineFloats ? round_up(channels, vector_lanes())
                                           : odd_lines(channels)),
        plane(odd_lines(kBlockSquares * stride)) {}
  [[nodiscard]] int64_t size() const { return kTerms * plane; }
  [[nodiscard]] FD_INLINE float* at(int64_t square, int term) const {
    return data + square * stride + term * plane;
  }

  float* data = nullptr;
  int64_t stride, plane;
};

// This thread's memory for one convolution.
struct Buffers {
  Buffers(int64_t source_channels, int64_t target_channels, int64_t plane)
      : source(source_channels), target(target_channels) {
    thread_local Workspace<float> workspace;
    const int64_t pixel = round_up(std::max(source_channels, target_channels), kLineFloats);
    zeros = workspace.reserve(2 * pixel + source.size() + target.size() + kTerms * plane);
    discard = std::fill_n(zeros, pixel, 0.0F);
    source.data = discard + pixel;
    target.data = source.data + source.size();
    planes = target.data + target.size();
  }

  Terms source, target;
  float* planes;  // A matrix for each term of the filter.
  float *zeros, *discard;
};

// Calls body(lanes, first channel) for vectors that cover the channels. The last may overlap.
template <int Lanes, class Body>
FD_INLINE inline void for_each_vector(int64_t channels, const Body& body) {
  if constexpr (Lanes > kFewestChannels) {
    if (channels < Lanes) return for_each_vector<Lanes / 2>(channels, body);
  }
  for (int64_t at = 0; at < channels; at += Lanes) {
    body(Constant<Lanes>{}, std::min(at, channels - Lanes));
  }
}

template <class Vector>
FD_INLINE inline void put(float* to, const Vector& value) {
  reinterpret_cast<Stored<sizeof(Vector) / sizeof(float)>*>(to)->value = value;
}

template <class Transform>
void transform_pixels(const Pixels& images, Squares squares, float* zeros, const Terms& terms) {
  vectorised([=](auto widest) FD_INLINE {
    for (int64_t n = 0; n < std::ssize(squares); ++n) {
      float* pixels[Transform::kIn * Transform::kIn];
      images.locate<Transform::kIn>(squares[n], zeros, pixels);
      for_each_vector<widest>(images.channels, [&](auto lanes, int64_t at) FD_INLINE {
        transform<Transform, lanes>([&](int i) FD_INLINE { return pixels[i] + at; },
                                    [&](int i, const auto& term)
                                        FD_INLINE { put(terms.at(n, i) + at, term); });
      });
    }
  });
}

void restore_pixels(const Terms& terms, Squares squares, const float* bias, bool relu,
                    float* discard, const Pixels& images) {
  vectorised([=](auto widest) FD_INLINE {
    for (int64_t n = 0; n < std::ssize(squares); ++n) {
      float* pixels[4];
      images.locate<2>(squares[n], discard, pixels);
      for_each_vector<widest>(images.channels, [&](auto lanes, int64_t at) FD_INLINE {
        using Vector = typename Stored<lanes>::Vector;
        const Vector added = reinterpret_cast<const Stored<lanes>*>(bias + at)->value;
        transform<ToSquare, lanes>([&](int i) FD_INLINE { return terms.at(n, i) + at; },
                                   [&](int i, const Vector& sum) FD_INLINE {
                                     Vector value = sum + added;
                                     if (relu) value = value < 0 ? Vector{} : value;
                                     put(pixels[i] + at, value);
                                   });
      });
    }
  });
}

// In place, on the first `count` elements of planes that lie `plane` apart.
template <class Transform>
void transform_planes(float* planes, int64_t plane, int64_t count) {
  vectorised([=](auto lanes) FD_INLINE {
    for (float* at = planes; at < planes + count; at += lanes) {
      transform<Transform, lanes>([&](int i) FD_INLINE { return at + i * plane; },
                                  [&](int i, const auto& value)
                                      FD_INLINE { put(at + i * plane, value); });
    }
  });
}

// Calls body(some squares, the next ones) until they have covered the images.
template <class Body>
void for_each_block(const fd_tensor& images, const Body& body) {
  std::array<Square, kBlockSquares> blocks[2];
  Square at{};
  const auto take = [&](std::span<Square> block) {
    size_t count = 0;
    while (count < block.size() && at.image < images.shape[0]) {
      block[count++] = at;
      if ((at.column += 2) >= images.shape[3]) at = {at.image, at.row + 2, 0};
      if (at.row >= images.shape[2]) at = {at.image + 1, 0, 0};
    }
    return Squares(block.first(count));
  };
  Squares squares = take(blocks[0]);
  for (int turn = 1; !squares.empty(); turn ^= 1) {
    const Squares next = take(blocks[turn]);
    body(squares, next);
    squares = next;
  }
}

// Shares out, among a block's products, the fetching of the pixels that are needed after them.
class Lookahead {
 public:
  Lookahead(const Pixels& source, Squares patches, const Pixels& target, Squares squares) {
    // The rest of a patch belongs to its neighbours too.
    note(0, source, patches, 2);
    note(1, target, squares, 0);
  }

  [[nodiscard]] Upcoming share(int term) const {
    Upcoming part = wholes_[term % 2];
    const size_t count = part.rows.size(), turn = term / 2, turns = kTerms / 2;
    const size_t begin = count * turn / turns;
    part.rows = part.rows.subspan(begin, count * (turn + 1) / turns - begin);
    return part;
  }

 private:
  void note(int side, const Pixels& images, Squares squares, int corner) {
    size_t count = 0;
    for (const Square& square : squares) {
      for (const int i : {0, 1})
        offsets_[side][count++] = images.offset(square, corner + i, corner);
    }
    wholes_[side] = {data_of(&images.tensor), {offsets_[side], count}, 2 * images.channels};
  }

  int64_t offsets_[2][2 * kBlockSquares];
  Upcoming wholes_[2];
};

// Tables of offsets for `counts` elements that lie `strides` apart.
std::array<Offsets, 3> tables_of(std::array<int64_t, 3> counts, std::array<int64_t, 3> strides) {
  thread_local Workspace<int64_t> workspace;
  int64_t* table = workspace.reserve(counts[0] + counts[1] + counts[2]);
  std::array<Offsets, 3> tables;
  for (int i = 0; i < 3; table += counts[i++]) tables[i] = multiples(table, counts[i], strides[i]);
  return tables;
}

// The filter is [target channels, source channels, 3, 3].
void correlate_squares(const Pixels& source, const fd_tensor& filter, const float* bias, bool relu,
                       const Pixels& target) {
  const int64_t depth = source.channels;
  const int64_t width = round_up(target.channels, vector_lanes());
  const int64_t plane = odd_lines(depth * width);
  const Buffers buffers(depth, target.channels, plane);
  const Offsets filter_rows = tables_of({depth}, {filter.strides[1]})[0];
  for (int tap = 0; tap < kTaps; ++tap) {
    pack_panels(data_of(&filter) + tap / 3 * filter.strides[2] + tap % 3 * filter.strides[3],
                filter_rows, target.channels, filter.strides[0], buffers.planes + tap * plane);
  }
  transform_planes<FromFilter>(buffers.planes, plane, depth * width);

  const auto tables = tables_of({kBlockSquares, depth, kBlockSquares},
                                {buffers.source.stride, 1, buffers.target.stride});
  for_each_block(target.tensor, [&](Squares squares, Squares next) {
    transform_pixels<FromPatch>(source, squares, buffers.zeros, buffers.source);
    const Lookahead lookahead(source, next, target, squares);
    for (int term = 0; term < kTerms; ++term) {
      tiled_product({buffers.source.at(0, term), tables[0].first(squares.size()), tables[1], depth},
                    {buffers.planes + term * plane, depth, width},
                    {buffers.target.at(0, term), tables[2].data(), 1}, lookahead.share(term));
    }
    restore_pixels(buffers.target, squares, bias == nullptr ? buffers.zeros : bias, relu,
                   buffers.discard, target);
  });
}

void forward(const Convolution& conv, const float* bias, bool relu) {
  correlate_squares({conv.x, conv.options.pad_h, conv.options.pad_w}, conv.w, bias, relu,
                    {conv.y, 0, 0});
}

void input_grad(const Convolution& conv) {
  const int64_t* strides = conv.w.strides;
  fd_tensor turned = conv.w;
  turned.data = data_of(&conv.w) + 2 * strides[2] + 2 * strides[3];
  std::ranges::copy(std::array{strides[1], strides[0], -strides[2], -strides[3]}, turned.strides);
  correlate_squares({conv.y, 2 - conv.options.pad_h, 2 - conv.options.pad_w}, turned, nullptr,
                    false, {conv.x, 0, 0});
}

void weight_grad(const Convolution& conv) {
  const Pixels x(conv.x, conv.options.pad_h, conv.options.pad_w), dy(conv.y, 0, 0);
  const bool swapped = inputs_fill_vectors_better(conv);
  const int64_t rows = swapped ? dy.channels : x.channels;
  const int64_t columns = swapped ? x.channels : dy.channels;
  const int64_t width = round_up(columns, vector_lanes());
  const int64_t plane = odd_lines(rows * width);
  const Buffers buffers(x.channels, dy.channels, plane);
  const Terms& left = swapped ? buffers.target : buffers.source;
  const Terms& right = swapped ? buffers.source : buffers.target;
  if (width > columns) std::fill_n(right.data, right.size(), 0.0F);

  const auto tables = tables_of({rows, kBlockSquares, rows}, {1, left.stride, width});
  bool accumulate = false;
  for_each_block(conv.y, [&](Squares squares, Squares next) {
    transform_pixels<FromPatch>(x, squares, buffers.zeros, buffers.source);
    transform_pixels<FromSquare>(dy, squares, buffers.zeros, buffers.target);
    const Lookahead lookahead(x, next, dy, next);
    for (int term = 0; term < kTerms; ++term) {
      tiled_product({left.at(0, term), tables[0], tables[1].first(squares.size())},
                    {right.at(0, term), std::ssize(squares), width, right.stride},
                    {.data = buffers.planes + term * plane,
                     .rows = tables[2].data(),
                     .column_stride = 1,
                     .accumulate = accumulate},
                    lookahead.share(term));
    }
    accumulate = true;
  });

  transform_planes<ToFilter>(buffers.planes, plane, rows * width);
  for (int tap = 0; tap < kTaps; ++tap) {
    const float* from = buffers.planes + tap * plane;
    float* to = data_of(&conv.w) + tap * rows * columns;
    if (swapped) {
      transpose(from, width, to, rows, rows, columns);
    } else {
      for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * width, columns, to + i * columns);
    }
  }
}

}  // namespace
}  // namespace winograd

const ConvAlgorithm kWinogradConvolution{winograd::forward, winograd::input_grad,
                                         winograd::weight_grad};

bool suits_winograd(const Convolution& conv, ConvResult result) {
  const int64_t* w = conv.w.shape;
  const int64_t* y = conv.y.shape;
  if (w[2] != 3 || w[3] != 3 || conv.options.stride_h != 1 || conv.options.stride_w != 1)
    return false;
  if (conv.x.strides[1] != 1 || conv.y.strides[1] != 1) return false;
  if (std::min(w[0], w[1]) < winograd::kFewestChannels) return false;
  // Short products don't repay the transforms of the images, nor few squares that of the filter.
  constexpr int64_t kLeastDepth = 16, kFewestSquares = 96;
  if (result != ConvResult::kX && w[1] < kLeastDepth) return false;
  if (result != ConvResult::kY && w[0] < kLeastDepth) return false;
  const int64_t squares = y[0] * ((y[2] + 1) / 2) * ((y[3] + 1) / 2);
  const bool mostly_whole = 4 * squares * 4 <= 5 * y[0] * y[2] * y[3];
  // Every thread keeps a transformed filter.
  constexpr int64_t kMostWeights = int64_t{1} << 22;
  return squares >= kFewestSquares && mostly_whole && count_of(conv.w) <= kMostWeights;
}

}  // namespace fd::cpu
