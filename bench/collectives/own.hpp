// The sweep on flexdist's world group.
#pragma once

#include "bench/collectives/sweep.hpp"

namespace flexdist::bench {

// Buffers lie on the group's device. With `library_buffers` they come from fd_group_alloc.
bool sweep_world(const Sweep& sweep, bool library_buffers);

}  // namespace flexdist::bench
