// Linked into a copy of the CPU plugin, to make it take the vector path below the widest.
#include <algorithm>

#include "common/simd.hpp"

[[maybe_unused]] const int kLowered = fd::cpu::active_lanes =
    std::max(4, fd::cpu::active_lanes / 2);
