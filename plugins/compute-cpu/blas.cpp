#include "compute-cpu/blas.hpp"

#include <cblas.h>
#include <dlfcn.h>
#include <link.h>
#include <strings.h>

#include <algorithm>
#include <limits>

#include "common/simd.hpp"
#include "compute-cpu/conv.hpp"
#include "compute-cpu/kernels.hpp"

// Only its builds on pthreads have this.
extern "C" [[gnu::weak]] int blas_thread_shutdown_();

namespace fd::cpu {
namespace {

const link_map* object_holding(void* address) {
  Dl_info info;
  void* object = nullptr;
  dladdr1(address, &info, &object, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(object);
}

// The loader lists objects in the order in which it loaded them.
bool blas_came_with_us() {
  const link_map* blas = object_holding(reinterpret_cast<void*>(&openblas_get_corename));
  const link_map* object = object_holding(reinterpret_cast<void*>(&object_holding));
  while (object != nullptr && object != blas) object = object->l_next;
  return object != nullptr;
}

// The vector width of an x86 kernel that some processor has outgrown; 0 for any other name.
int lanes_of_blas_kernel(const char* kernel) {
  const auto among = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return !strcasecmp(name, kernel); });
  };
  if (among({"Haswell", "Zen", "Excavator"})) return 8;
  if (among({"Katmai", "Northwood", "Prescott", "Core2", "Penryn", "Dunnington", "Nehalem", "Atom",
             "Sandybridge", "Opteron", "Opteron_SSE3", "Barcelona", "Bobcat", "Bulldozer",
             "Piledriver", "Steamroller", "Nano", "Unknown"})) {
    return 4;
  }
  return 0;
}

std::string blas_advice(const char* kernel) {
  const int lanes = lanes_of_blas_kernel(kernel);
  if (lanes == 0 || lanes >= vector_lanes()) return "";
  const std::string better = vector_lanes() == 16 ? "SkylakeX" : "Haswell";
  const std::string problem = ". OpenBLAS's kernel is older than this processor allows: ";
  if (std::getenv("OPENBLAS_CORETYPE") != nullptr) {
    return problem + "unset OPENBLAS_CORETYPE, or set OPENBLAS_CORETYPE=" + better;
  }
  return problem + "set OPENBLAS_CORETYPE=" + better + ", or install a newer OpenBLAS";
}

const char* vector_path_name() {
#if defined(__x86_64__)
  return vector_lanes() == 16 ? "avx512" : vector_lanes() == 8 ? "avx2" : "sse2";
#else
  return "neon";
#endif
}

bool has_adjacent_columns(const Matrix& matrix) {
  return matrix.columns == 1 ||
         (matrix.column_stride == 1 && (matrix.rows == 1 || matrix.row_stride >= matrix.columns));
}

blasint leading_dimension(const Matrix& matrix) {
  const Matrix stored = has_adjacent_columns(matrix) ? matrix : matrix.transposed();
  return static_cast<blasint>(stored.rows == 1 ? stored.columns : stored.row_stride);
}

}  // namespace

const std::string& description() {
  static const std::string text = [] {
    const std::string config = openblas_get_config();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
    const char* kernel = openblas_get_corename();
    return std::string(vector_path_name()) + " vectors, " +
           config.substr(0, config.find(' ', config.find(' ') + 1)) + " with its " + kernel +
           " kernel, " + wide_convolution_library() + blas_advice(kernel);
  }();
  return text;
}

void confine_blas() {
  // Setting the count, even to 1, would start threads that have been dismissed.
  if (openblas_get_num_threads() != 1) openblas_set_num_threads(1);
}

void dismiss_blas_threads() {
  if (blas_thread_shutdown_ == nullptr || !blas_came_with_us()) return;
  confine_blas();
  blas_thread_shutdown_();
}

bool blas_takes(const Matrix& matrix) {
  return std::max({matrix.rows, matrix.columns, matrix.row_stride, matrix.column_stride}) <=
         std::numeric_limits<blasint>::max();
}

void blas_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  if (!has_adjacent_columns(c)) {
    return blas_product(b.transposed(), a.transposed(), c.transposed(), accumulate);
  }
  const auto form = [](const Matrix& m) {
    return has_adjacent_columns(m) ? CblasNoTrans : CblasTrans;
  };
  cblas_sgemm(CblasRowMajor, form(a), form(b), static_cast<blasint>(c.rows),
              static_cast<blasint>(c.columns), static_cast<blasint>(a.columns), 1, a.data,
              leading_dimension(a), b.data, leading_dimension(b), accumulate ? 1 : 0, c.data,
              leading_dimension(c));
}

}  // namespace fd::cpu
