// Compiles a loop for several instruction sets, and picks one at run time.
//
// A kernel is a struct with an always-inlined static `run`. simd<Kernel>(args...) calls the copy of
// it that suits this processor.
#pragma once

namespace fd {

enum class Isa { kBaseline, kAvx2, kAvx512 };

// The widest that this processor has. Tests lower it to reach the other paths.
extern Isa active_isa;

#if defined(__x86_64__)
template <class Kernel, class... Args>
[[gnu::target("avx2")]] void run_avx2(Args... args) {
  Kernel::run(args...);
}

template <class Kernel, class... Args>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] void run_avx512(Args... args) {
  Kernel::run(args...);
}
#endif

template <class Kernel, class... Args>
void simd(Args... args) {
#if defined(__x86_64__)
  if (active_isa == Isa::kAvx512) return run_avx512<Kernel>(args...);
  if (active_isa == Isa::kAvx2) return run_avx2<Kernel>(args...);
#endif
  Kernel::run(args...);
}

}  // namespace fd
