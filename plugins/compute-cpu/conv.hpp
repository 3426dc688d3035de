// The ways to compute a convolution. Each works on some images of a batch, on the calling thread.
#pragma once

#include <flexdist/nn.h>

#include <string>

namespace fd::cpu {

// x, w and y stand for their gradients too.
struct Convolution {
  fd_conv2d_options options;
  fd_tensor x, w, y;
};

struct ConvAlgorithm {
  void (*forward)(const Convolution& conv, const float* bias, bool relu);
  void (*input_grad)(const Convolution& conv);
  // Overwrites w, which has the layout of taps_major().
  void (*weight_grad)(const Convolution& conv);
};

// A filter at `data` that is stored as [kh, kw, in, out]: a matrix with a row for each tap.
inline fd_tensor taps_major(fd_tensor filter, float* data) {
  filter.data = data;
  int64_t stride = 1;
  for (const int dim : {0, 1, 3, 2}) {
    filter.strides[dim] = stride;
    stride *= filter.shape[dim];
  }
  return filter;
}

extern const ConvAlgorithm kDirectConvolution;
extern const ConvAlgorithm kIm2colConvolution;
extern const ConvAlgorithm kWinogradConvolution;

enum class ConvResult { kY, kX, kW };

// Whether kWinogradConvolution can do it, and is likely to be the fastest.
bool suits_winograd(const Convolution& conv, ConvResult result);

// A filter's gradient has its output channels in the vectors, unless they leave those part empty.
bool inputs_fill_vectors_better(const Convolution& conv);

// For large filters: oneDNN's if the build has it, else im2col.
const ConvAlgorithm& wide_convolution();
std::string wide_convolution_library();

}  // namespace fd::cpu
