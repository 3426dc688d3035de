// Convolutions as tiled products that read the images in place. The pixels are cut into regions
// whose members all meet the same taps of the filter, so padding, strides and borders cost neither
// a copy nor a product with zero.
#include <algorithm>
#include <array>

#include "compute-cpu/conv.hpp"
#include "compute-cpu/tiles.hpp"
#include "compute-cpu/views.hpp"
#include "compute-cpu/workers.hpp"

namespace fd::cpu {
namespace {

constexpr size_t kPixelsPerProduct = 384;
// For the weight gradient, pixels are the depth, and their lines should stay in the first cache.
constexpr size_t kPixelsPerSum = 128;

struct Progression {
  int64_t first, step;
  [[nodiscard]] int64_t operator[](int64_t i) const { return first + i * step; }
};

// Along one axis, pixel target[i] meets tap[t] at source[i] + t * source_per_tap.
struct Run {
  int64_t pixels, taps;
  Progression target, source, tap;
  int64_t source_per_tap;
};

struct Axis {
  int64_t x_size, y_size, taps, stride, pad;

  // The taps through which pixel `y` reads x.
  [[nodiscard]] Run reads_of(int64_t y) const {
    const int64_t origin = y * stride - pad;
    const int64_t first = std::max<int64_t>(0, -origin);
    const int64_t count = std::min(taps, x_size - origin) - first;
    if (count <= 0) return {1, 0, {y, 1}, {}, {}, 0};
    return {1, count, {y, 1}, {origin + first, stride}, {first, 1}, 1};
  }

  // The taps through which pixel `x` is read by y.
  [[nodiscard]] Run readers_of(int64_t x) const {
    const int64_t y = std::min((x + pad) / stride, y_size - 1);
    const int64_t first = x + pad - y * stride;
    if (first >= taps) return {1, 0, {x, stride}, {}, {}, 0};
    const int64_t count = std::min((taps - 1 - first) / stride, y) + 1;
    return {1, count, {x, stride}, {y, 1}, {first, stride}, -1};
  }
};

Axis axis_of(const Convolution& conv, int dim) {
  const fd_conv2d_options& options = conv.options;
  return {conv.x.shape[dim], conv.y.shape[dim], conv.w.shape[dim],
          dim == 2 ? options.stride_h : options.stride_w, dim == 2 ? options.pad_h : options.pad_w};
}

enum class Target { kY, kX };

template <class Body>
void for_each_run(const Axis& axis, Target target, const Body& body) {
  const int64_t size = target == Target::kY ? axis.y_size : axis.x_size;
  const int64_t step = target == Target::kY ? 1 : axis.stride;
  const auto run_at = [&](int64_t i) {
    return target == Target::kY ? axis.reads_of(i) : axis.readers_of(i);
  };
  for (int64_t phase = 0; phase < std::min(step, size); ++phase) {
    Run run = run_at(phase);
    for (int64_t i = phase + step; i < size; i += step) {
      const Run next = run_at(i);
      if (next.taps == run.taps && next.tap.first == run.tap.first) {
        ++run.pixels;
      } else {
        body(run);
        run = next;
      }
    }
    body(run);
  }
}

struct Region {
  Run rows, columns;
  Offsets source_taps;  // From a pixel's first source element.
  Offsets filter_taps;
};

// The sum runs over dimension `summed` of the filter, which is the source's channels.
template <class Body>
void for_each_region(const Convolution& conv, Target target, const Body& body) {
  const fd_tensor& source = target == Target::kY ? conv.x : conv.y;
  const int summed = target == Target::kY ? 1 : 0;
  const int64_t* w_strides = conv.w.strides;
  const int64_t most = source.shape[1] * conv.w.shape[2] * conv.w.shape[3];
  thread_local Workspace<int64_t> workspace;
  int64_t* const source_taps = workspace.reserve(2 * most);
  int64_t* const filter_taps = source_taps + most;
  for_each_run(axis_of(conv, 2), target, [&](const Run& rows) {
    for_each_run(axis_of(conv, 3), target, [&](const Run& columns) {
      size_t k = 0;
      for (int64_t i = 0; i < rows.taps; ++i) {
        for (int64_t j = 0; j < columns.taps; ++j) {
          const int64_t in_source = i * rows.source_per_tap * source.strides[2] +
                                    j * columns.source_per_tap * source.strides[3];
          const int64_t in_filter = rows.tap[i] * w_strides[2] + columns.tap[j] * w_strides[3];
          for (int64_t channel = 0; channel < source.shape[1]; ++channel, ++k) {
            source_taps[k] = in_source + channel * source.strides[1];
            filter_taps[k] = in_filter + channel * w_strides[summed];
          }
        }
      }
      body(Region{rows, columns, {source_taps, k}, {filter_taps, k}});
    });
  });
}

// Calls body(source offsets, target offsets) for the region's pixels in all images, some at a time.
template <size_t Size, class Body>
void for_each_pixels(const Region& region, const fd_tensor& source, const fd_tensor& target,
                     const Body& body) {
  std::array<int64_t, Size> sources;
  std::array<int64_t, Size> targets;
  const Run& columns = region.columns;
  const int64_t source_step = columns.source.step * source.strides[3];
  const int64_t target_step = columns.target.step * target.strides[3];
  size_t held = 0;
  for (int64_t image = 0; image < target.shape[0]; ++image) {
    for (int64_t row = 0; row < region.rows.pixels; ++row) {
      int64_t from = image * source.strides[0] + region.rows.source[row] * source.strides[2] +
                     columns.source.first * source.strides[3];
      int64_t to = image * target.strides[0] + region.rows.target[row] * target.strides[2] +
                   columns.target.first * target.strides[3];
      for (int64_t i = 0; i < columns.pixels; ++i, from += source_step, to += target_step) {
        sources[held] = from;
        targets[held] = to;
        if (++held < Size) continue;
        body(Offsets(sources), Offsets(targets));
        held = 0;
      }
    }
  }
  if (held > 0) body(Offsets(sources).first(held), Offsets(targets).first(held));
}

void correlate(const Convolution& conv, Target to, const float* bias, bool relu) {
  const fd_tensor& source = to == Target::kY ? conv.x : conv.y;
  const fd_tensor& target = to == Target::kY ? conv.y : conv.x;
  const int64_t run = source.strides[1] == 1 ? source.shape[1] : 1;
  for_each_region(conv, to, [&](const Region& region) {
    const Panels filter = pack_panels(data_of(&conv.w), region.filter_taps, target.shape[1],
                                      conv.w.strides[to == Target::kY ? 0 : 1]);
    for_each_pixels<kPixelsPerProduct>(region, source, target, [&](Offsets from, Offsets into) {
      tiled_product({data_of(&source), from, region.source_taps, run}, filter,
                    {.data = data_of(&target),
                     .rows = into.data(),
                     .column_stride = target.strides[1],
                     .column_bias = bias,
                     .relu = relu});
    });
  });
}

void direct_forward(const Convolution& conv, const float* bias, bool relu) {
  correlate(conv, Target::kY, bias, relu);
}

void direct_input_grad(const Convolution& conv) { correlate(conv, Target::kX, nullptr, false); }

// Sums over the target's pixels, with its channels in the vectors and adjacent in the filter.
void sum_over_pixels(const Convolution& conv, Target over) {
  const fd_tensor& source = over == Target::kY ? conv.x : conv.y;
  const fd_tensor& target = over == Target::kY ? conv.y : conv.x;
  std::fill_n(data_of(&conv.w), count_of(conv.w), 0.0F);
  for_each_region(conv, over, [&](const Region& region) {
    for_each_pixels<kPixelsPerSum>(region, source, target, [&](Offsets from, Offsets own) {
      const Panels right = pack_panels(data_of(&target), own, target.shape[1], target.strides[1]);
      tiled_product({data_of(&source), region.source_taps, from}, right,
                    {.data = data_of(&conv.w),
                     .rows = region.filter_taps.data(),
                     .column_stride = 1,
                     .accumulate = true});
    });
  });
}

void direct_weight_grad(const Convolution& conv) {
  if (!inputs_fill_vectors_better(conv)) return sum_over_pixels(conv, Target::kY);
  thread_local Workspace<float> workspace;
  Convolution swapped = conv;
  swapped.w.data = workspace.reserve(count_of(conv.w));
  swapped.w.strides[0] = conv.w.shape[1];
  swapped.w.strides[1] = 1;
  sum_over_pixels(swapped, Target::kX);
  plugin::services->copy(&swapped.w, &conv.w);
}

}  // namespace

const ConvAlgorithm kDirectConvolution{direct_forward, direct_input_grad, direct_weight_grad};

}  // namespace fd::cpu
