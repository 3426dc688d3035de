#include "base/simd.hpp"

#include "base/kernels.hpp"

namespace fd {
namespace {

Isa detect_isa() noexcept {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return Isa::kAvx512;
  }
  // Every processor with AVX2 also has F16C.
  if (__builtin_cpu_supports("avx2")) return Isa::kAvx2;
#endif
  return Isa::kBaseline;
}

}  // namespace

Isa active_isa = detect_isa();

const char* vector_path() {
#if defined(__x86_64__)
  constexpr const char* kNames[] = {"sse2", "avx2", "avx512"};
  return kNames[static_cast<int>(active_isa)];
#else
  return "neon";
#endif
}

}  // namespace fd
