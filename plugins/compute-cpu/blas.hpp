// OpenBLAS, on the calling thread alone: a device's own threads split the work.
#pragma once

#include <string>

#include "compute-cpu/views.hpp"

namespace fd::cpu {

// Turns OpenBLAS's threads off. Call it before blas_product.
void confine_blas();

// Ends the threads that OpenBLAS starts when it is loaded, unless the program had it before us.
void dismiss_blas_threads();

// Whether the sizes and strides fit its integers.
bool blas_takes(const Matrix& matrix);

// c = a b, or c += a b. Each matrix has one stride of 1.
void blas_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate);

}  // namespace fd::cpu
