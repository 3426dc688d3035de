// Max pooling. Channels-last images are vectorised over their channels.
#include "compute-cpu/kernels.hpp"
#include "compute-cpu/simd.hpp"
#include "compute-cpu/views.hpp"

namespace fd::cpu {
namespace {

struct Image {
  explicit Image(Tensor tensor)
      : data(data_of(tensor)),
        image(tensor->strides[0]),
        channel(tensor->strides[1]),
        row(tensor->strides[2]),
        column(tensor->strides[3]) {}

  [[nodiscard]] FD_INLINE float& at(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return data[n * image + c * channel + h * row + w * column];
  }

  float* data;
  int64_t image, channel, row, column;
};

// NaN beats any number.
FD_INLINE inline bool beats(float value, float best) { return !(value <= best) & (best == best); }

struct Forward {
  Image x, y;

  template <class Size>
  FD_INLINE void operator()(Size k, int64_t n, int64_t c, int64_t h, int64_t w) const {
    float best = x.at(n, c, h * k, w * k);
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) {
        const float value = x.at(n, c, h * k + i, w * k + j);
        best = beats(value, best) ? value : best;
      }
    }
    y.at(n, c, h, w) = best;
  }
  [[nodiscard]] bool channels_last() const { return x.channel == 1 && y.channel == 1; }
  FD_INLINE void assume_channels_last() { x.channel = y.channel = 1; }
};

struct Backward {
  Image x, dy, dx;
  bool relu;

  template <class Size>
  FD_INLINE void operator()(Size k, int64_t n, int64_t c, int64_t h, int64_t w) const {
    float best = x.at(n, c, h * k, w * k);
    int winner = 0;
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) {
        const float value = x.at(n, c, h * k + i, w * k + j);
        const bool wins = beats(value, best);
        winner = wins ? i * k + j : winner;
        best = wins ? value : best;
      }
    }
    const float given = dy.at(n, c, h, w);
    const float gradient = relu && best <= 0 ? 0 : given;
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) {
        dx.at(n, c, h * k + i, w * k + j) = winner == i * k + j ? gradient : 0;
      }
    }
  }
  [[nodiscard]] bool channels_last() const {
    return x.channel == 1 && dy.channel == 1 && dx.channel == 1;
  }
  FD_INLINE void assume_channels_last() { x.channel = dy.channel = dx.channel = 1; }
};

// `y` is the pooled tensor, and [begin, end) its images.
template <class Size, class Kernel>
void pool_channels_last(Size k, const Kernel& kernel, Tensor y, int64_t begin, int64_t end) {
  const int64_t channels = y->shape[1], rows = y->shape[2], columns = y->shape[3];
  vectorised([=](auto) FD_INLINE {
    Kernel local = kernel;
    local.assume_channels_last();
    for (int64_t n = begin; n < end; ++n) {
      for (int64_t h = 0; h < rows; ++h) {
        for (int64_t w = 0; w < columns; ++w) {
          FD_INDEPENDENT
          for (int64_t c = 0; c < channels; ++c) local(k, n, c, h, w);
        }
      }
    }
  });
}

template <class Kernel>
void pool(int k, const Kernel& kernel, Tensor y, int64_t begin, int64_t end) {
  if (kernel.channels_last()) {
    if (k == 2) return pool_channels_last(Constant<2>{}, kernel, y, begin, end);
    if (k == 3) return pool_channels_last(Constant<3>{}, kernel, y, begin, end);
  }
  for (int64_t n = begin; n < end; ++n) {
    for (int64_t c = 0; c < y->shape[1]; ++c) {
      for (int64_t h = 0; h < y->shape[2]; ++h) {
        for (int64_t w = 0; w < y->shape[3]; ++w) kernel(k, n, c, h, w);
      }
    }
  }
}

// Zeroes the rows and columns that fill no tile.
void zero_margins(int k, const fd_tensor& dx) {
  const Image image(&dx);
  const int64_t rows = dx.shape[2] / k * k, columns = dx.shape[3] / k * k;
  for (int64_t n = 0; n < dx.shape[0]; ++n) {
    for (int64_t h = 0; h < dx.shape[2]; ++h) {
      for (int64_t w = h < rows ? columns : 0; w < dx.shape[3]; ++w) {
        for (int64_t c = 0; c < dx.shape[1]; ++c) image.at(n, c, h, w) = 0;
      }
    }
  }
}

}  // namespace

void maxpool2d(Workers& workers, int32_t k, Tensor x, Tensor y) {
  const Forward kernel{Image(x), Image(y)};
  workers.share(x->shape[0], count_of(*x) / x->shape[0],
                [&](int64_t begin, int64_t end) { pool(k, kernel, y, begin, end); });
}

void maxpool2d_grad(Workers& workers, int32_t k, Tensor x, Tensor dy, Tensor dx,
                    fd_nn_flags flags) {
  const Backward kernel{Image(x), Image(dy), Image(dx), (flags & FD_NN_RELU) != 0};
  workers.share(x->shape[0], count_of(*x) / x->shape[0], [&](int64_t begin, int64_t end) {
    pool(k, kernel, dy, begin, end);
    zero_margins(k, slice(*dx, 0, begin, end));
  });
}

}  // namespace fd::cpu
