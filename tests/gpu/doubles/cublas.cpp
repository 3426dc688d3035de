// cuBLAS on a real column-major BLAS, through its Fortran interface.
#include "runtime.hpp"

#include <cublas_v2.h>
extern "C" void sgemm_(const char*, const char*, const int*, const int*, const int*, const float*,
                       const float*, const int*, const float*, const int*, const float*, float*,
                       const int*, size_t, size_t);

struct cublasContext {
  int gpu;
  cudaStream_t stream;
};

namespace fd::doubles {
namespace {

bool is_matrix(const float* data, cublasOperation_t operation, int64_t rows, int64_t columns,
               int64_t leading) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return rows > 0 && columns > 0 && leading >= rows &&
         is_device_memory(data, ((columns - 1) * leading + rows) * sizeof(float));
}

}  // namespace

extern "C" {

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "the double refuses the call";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  ++allocations;
  *handle = new cublasContext{current_gpu(), nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  tf32_uses += mode == CUBLAS_DEFAULT_MATH ? 0 : 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                              int64_t m, int64_t n, int64_t k, const float* alpha, const float* a,
                              int64_t lda, const float* b, int64_t ldb, const float* beta, float* c,
                              int64_t ldc) {
  if (handle->gpu != current_gpu() || !is_matrix(a, op_a, m, k, lda) ||
      !is_matrix(b, op_b, k, n, ldb) || !is_matrix(c, CUBLAS_OP_N, m, n, ldc)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto product = [=, alpha = *alpha, beta = *beta] {
    const int sizes[] = {static_cast<int>(m),   static_cast<int>(n),   static_cast<int>(k),
                         static_cast<int>(lda), static_cast<int>(ldb), static_cast<int>(ldc)};
    sgemm_(op_a == CUBLAS_OP_N ? "N" : "T", op_b == CUBLAS_OP_N ? "N" : "T", &sizes[0], &sizes[1],
           &sizes[2], &alpha, a, &sizes[3], b, &sizes[4], &beta, c, &sizes[5], 1, 1);
  };
  return enqueue(handle->stream, product) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"
}  // namespace fd::doubles
