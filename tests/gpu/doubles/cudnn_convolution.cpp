// cuDNN's convolutions, as plain loops. Its advice holds traps: ahead of the algorithm to take come
// one that is unsupported, one whose bits vary and one that wants a terabyte.
#include <cstring>
#include <vector>

#include "cudnn.hpp"

namespace fd::doubles {
namespace {

constexpr int kVarying = 0, kGood = 1, kGreedy = 2, kUnsupported = 3;
constexpr size_t kGoodBytes = 1000;

enum class Pass : uint8_t { kForward, kData, kFilter };

struct Convolution {
  Pass pass;
  cudnnTensorStruct x, w, y;
  cudnnConvolutionStruct options;

  [[nodiscard]] bool is_valid() const {
    return x.c == w.c && y.c == w.n && y.n == x.n && x.format == w.format && y.format == w.format &&
           y.h == (x.h + 2 * options.pad_h - w.h) / options.stride_h + 1 &&
           y.w == (x.w + 2 * options.pad_w - w.w) / options.stride_w + 1;
  }

  // One pass lacks channels last, so that the way back to row-major is taken too.
  [[nodiscard]] bool offers(int algorithm) const {
    return algorithm != kUnsupported && (pass != Pass::kData || x.format == CUDNN_TENSOR_NCHW);
  }

  // Calls term(x's offset, w's offset, y's offset) for every product.
  template <class Term>
  void for_each_product(Term term) const {
    for (int64_t i = 0; i < y.count(); ++i) {
      const auto out = y.place(i);
      const int64_t at = y.offset(out);
      for (int64_t r = 0; r < w.h; ++r) {
        const int64_t row = out[2] * options.stride_h + r - options.pad_h;
        for (int64_t s = 0; s < w.w && row >= 0 && row < x.h; ++s) {
          const int64_t column = out[3] * options.stride_w + s - options.pad_w;
          for (int64_t c = 0; c < x.c && column >= 0 && column < x.w; ++c) {
            term(x.offset({out[0], c, row, column}), w.offset({out[1], c, r, s}), at);
          }
        }
      }
    }
  }

  // `a` and `b` are the two tensors that the pass reads, in the order x, w, y.
  void compute(float alpha, const float* a, const float* b, float beta, float* out) const {
    std::vector<double> sums(written().count());
    for_each_product([&](int64_t in_x, int64_t in_w, int64_t in_y) {
      if (pass == Pass::kForward) sums[in_y] += double{a[in_x]} * b[in_w];
      if (pass == Pass::kData) sums[in_x] += double{a[in_w]} * b[in_y];
      if (pass == Pass::kFilter) sums[in_w] += double{a[in_x]} * b[in_y];
    });
    for (size_t i = 0; i < sums.size(); ++i) blend(out[i], alpha, sums[i], beta);
  }

  [[nodiscard]] const cudnnTensorStruct& written() const {
    if (pass == Pass::kForward) return y;
    return pass == Pass::kData ? x : w;
  }
};

template <class Report>
cudnnStatus_t advise(const Convolution& conv, int wanted, int* count, Report* reports) {
  *count = 0;
  for (const int algorithm : {kUnsupported, kVarying, kGreedy, kGood}) {
    if (*count == wanted) break;
    reports[(*count)++] = {
        .algo = static_cast<decltype(Report::algo)>(algorithm),
        .status = conv.offers(algorithm) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
        .determinism = algorithm == kVarying ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
  }
  return bad_param_unless(conv.is_valid());
}

cudnnStatus_t workspace_of(const Convolution& conv, int algorithm, size_t* bytes) {
  *bytes = algorithm == kGreedy ? size_t{1} << 40 : kGoodBytes;
  return conv.offers(algorithm) ? bad_param_unless(conv.is_valid()) : CUDNN_STATUS_NOT_SUPPORTED;
}

struct Scratch {
  void* data;
  size_t bytes;
};

cudnnStatus_t convolve(cudnnHandle_t handle, const Convolution& conv, int algorithm,
                       Scratch scratch, const void* alpha, const void* a, const void* b,
                       const void* beta, void* out) {
  size_t needed = 0;
  if (const auto status = workspace_of(conv, algorithm, &needed); status != CUDNN_STATUS_SUCCESS)
    return status;
  for (const void* data : std::initializer_list<const void*>{a, b, out, scratch.data}) {
    if (reinterpret_cast<uintptr_t>(data) % 16 != 0) return CUDNN_STATUS_BAD_PARAM;
  }
  tf32_uses += conv.options.math == CUDNN_FMA_MATH ? 0 : 1;
  varying_convolutions += algorithm == kVarying ? 1 : 0;
  const auto work = [=, alpha = scalar_at(alpha), beta = scalar_at(beta)] {
    std::memset(scratch.data, 0xff, needed);
    conv.compute(alpha, static_cast<const float*>(a), static_cast<const float*>(b), beta,
                 static_cast<float*>(out));
  };
  return bad_param_unless(handle->gpu == current_gpu() && scratch.bytes >= needed &&
                          is_device_memory(scratch.data, scratch.bytes) &&
                          (conv.pass == Pass::kData ? conv.w : conv.x).describes(a) &&
                          (conv.pass == Pass::kForward ? conv.w : conv.y).describes(b) &&
                          conv.written().describes(out) && enqueue(handle->stream, work));
}

using TensorD = cudnnTensorDescriptor_t;
using FilterD = cudnnFilterDescriptor_t;
using ConvD = cudnnConvolutionDescriptor_t;

}  // namespace

extern "C" {

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, TensorD x, FilterD w, ConvD c,
                                                     TensorD y, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* reports) {
  return advise({Pass::kForward, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithm(cudnnHandle_t, TensorD x, FilterD w, ConvD c,
                                                   TensorD y, int wanted, int* count,
                                                   cudnnConvolutionFwdAlgoPerf_t* reports) {
  return advise({Pass::kForward, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, TensorD x, FilterD w, ConvD c,
                                                      TensorD y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return workspace_of({Pass::kForward, *x, *w, *y, *c}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, TensorD xd,
                                      const void* x, FilterD wd, const void* w, ConvD c,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* scratch,
                                      size_t bytes, const void* beta, TensorD yd, void* y) {
  return convolve(handle, {Pass::kForward, *xd, *wd, *yd, *c}, algorithm, {scratch, bytes}, alpha,
                  x, w, beta, y);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, FilterD w, TensorD y, ConvD c, TensorD x, int wanted, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* reports) {
  return advise({Pass::kData, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithm(
    cudnnHandle_t, FilterD w, TensorD y, ConvD c, TensorD x, int wanted, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* reports) {
  return advise({Pass::kData, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, FilterD w, TensorD y,
                                                           ConvD c, TensorD x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return workspace_of({Pass::kData, *x, *w, *y, *c}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, FilterD wd,
                                           const void* w, TensorD yd, const void* y, ConvD c,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* scratch,
                                           size_t bytes, const void* beta, TensorD xd, void* x) {
  return convolve(handle, {Pass::kData, *xd, *wd, *yd, *c}, algorithm, {scratch, bytes}, alpha, w,
                  y, beta, x);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, TensorD x, TensorD y, ConvD c, FilterD w, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* reports) {
  return advise({Pass::kFilter, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithm(
    cudnnHandle_t, TensorD x, TensorD y, ConvD c, FilterD w, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* reports) {
  return advise({Pass::kFilter, *x, *w, *y, *c}, wanted, count, reports);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, TensorD x, TensorD y, ConvD c, FilterD w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return workspace_of({Pass::kFilter, *x, *w, *y, *c}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, TensorD xd,
                                             const void* x, TensorD yd, const void* y, ConvD c,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* scratch, size_t bytes, const void* beta,
                                             FilterD wd, void* w) {
  return convolve(handle, {Pass::kFilter, *xd, *wd, *yd, *c}, algorithm, {scratch, bytes}, alpha, x,
                  y, beta, w);
}

}  // extern "C"
}  // namespace fd::doubles
