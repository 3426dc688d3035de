// Element-wise loops on all of a device's threads, with the processor's widest vectors.
#pragma once

#include "common/simd.hpp"
#include "compute-cpu/workers.hpp"

namespace fd::cpu {

// Calls body(i) for each i of a range. The calls must not depend on each other.
template <class Body>
void for_each_index(int64_t begin, int64_t end, const Body& body) {
  vectorised([=](auto) FD_INLINE {
    const Body local = body;
    FD_INDEPENDENT
    for (int64_t i = begin; i < end; ++i) local(i);
  });
}

template <class Body>
void for_each_index(Workers& workers, int64_t count, const Body& body) {
  workers.share(count, 1, [&](int64_t begin, int64_t end) { for_each_index(begin, end, body); });
}

}  // namespace fd::cpu
