// What lies behind cuDNN's handles here.
#pragma once

#include <array>

#include "runtime.hpp"

#include <cudnn.h>

struct cudnnContext {
  int gpu = fd::doubles::current_gpu();
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  cudnnTensorFormat_t format;
  int64_t n, c, h, w;

  [[nodiscard]] int64_t count() const { return n * c * h * w; }

  // Of the element whose index in row-major order is `i`.
  [[nodiscard]] std::array<int64_t, 4> place(int64_t i) const {
    return {i / (c * h * w), i / (h * w) % c, i / w % h, i % w};
  }

  [[nodiscard]] int64_t offset(const std::array<int64_t, 4>& at) const {
    return format == CUDNN_TENSOR_NCHW ? ((at[0] * c + at[1]) * h + at[2]) * w + at[3]
                                       : ((at[0] * h + at[2]) * w + at[3]) * c + at[1];
  }

  [[nodiscard]] bool describes(const void* data) const {
    return fd::doubles::is_device_memory(data, count() * sizeof(float));
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  int pad_h, pad_w, stride_h, stride_w;
  cudnnMathType_t math;
};

namespace fd::doubles {

inline cudnnStatus_t bad_param_unless(bool good) {
  return good ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

// With a beta of 0, what was there is not read.
inline void blend(float& out, float alpha, double value, float beta) {
  out = alpha * static_cast<float>(value) + (beta != 0 ? beta * out : 0);
}

inline float scalar_at(const void* data) { return *static_cast<const float*>(data); }

}  // namespace fd::doubles
