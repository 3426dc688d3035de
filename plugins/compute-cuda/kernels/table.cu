#include "table.hpp"

namespace fd::cuda {

// Without __grid_constant__, indexing an array in `kernel` would copy it for every thread.
template <class Kernel>
__global__ void __launch_bounds__(kBlock)
    entry(const __grid_constant__ Kernel kernel, int64_t items) {
  run_thread(kernel, items, int64_t{blockIdx.x} * kBlock + threadIdx.x,
             int64_t{gridDim.x} * kBlock);
}

template <class... Kernel>
static const void* function_at(KernelList<Kernel...> /*list*/, int index) {
  static const void* const kFunctions[] = {reinterpret_cast<const void*>(&entry<Kernel>)...};
  return kFunctions[index];
}

const void* kernel_function(int index) { return function_at(Kernels{}, index); }

}  // namespace fd::cuda
