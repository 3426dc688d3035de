// Matrices with any stride of 1, on column-major cuBLAS.
#include <utility>

#include "compute-cuda/launch.hpp"
#include "compute-cuda/operations.hpp"

namespace fd::cuda {
namespace {

struct Matrix {
  float* data;
  int64_t rows, columns, row_stride, column_stride;

  explicit Matrix(const fd_tensor& t)
      : data(floats(&t)),
        rows(t.shape[0]),
        columns(t.shape[1]),
        row_stride(t.strides[0]),
        column_stride(t.strides[1]) {}

  void transpose() {
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  // The stride of a dimension of size 1 may be anything, so it is neither tested nor passed on.
  [[nodiscard]] bool column_major() const {
    return (rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows);
  }
  [[nodiscard]] cublasOperation_t operation() const {
    return column_major() ? CUBLAS_OP_N : CUBLAS_OP_T;
  }
  [[nodiscard]] int64_t leading() const {
    if (column_major()) return columns == 1 ? rows : column_stride;
    return rows == 1 ? columns : row_stride;
  }
};

}  // namespace

void gemm(Work& work, Tensor a, Tensor b, Tensor bias, Tensor c, fd_nn_flags flags) {
  if (count_of(*c) == 0) return;
  Matrix left(*a);
  Matrix right(*b);
  Matrix out(*c);
  // A row-major c is a column-major c^T = b^T a^T.
  const bool transposed = !out.column_major();
  if (transposed) {
    std::swap(left, right);
    for (Matrix* matrix : {&left, &right, &out}) matrix->transpose();
  }

  const float alpha = 1;
  const float beta = (flags & FD_NN_ACCUMULATE) != 0 ? 1 : 0;
  if (left.columns > 0) {
    check(cublasSgemm_64(work.blas(), left.operation(), right.operation(), out.rows, out.columns,
                         left.columns, &alpha, left.data, left.leading(), right.data,
                         right.leading(), &beta, out.data, out.leading()),
          "cublasSgemm");
  } else if (beta == 0) {
    fill(work, 0, c);
  }

  const bool rectified = (flags & FD_NN_RELU) != 0;
  if (out.leading() == out.rows) {
    activate(work, c, transposed ? 1 : out.rows, bias, flags);
  } else if (bias != nullptr || rectified) {
    launch(work, count_of(*c),
           ActivateRows{out.data, out.rows, out.leading(), floats(bias), transposed, rectified});
  }
}

}  // namespace fd::cuda
