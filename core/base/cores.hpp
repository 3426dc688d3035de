// How many cores a rank may use.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace fd {

struct CoreLimits {
  std::vector<int> allowed;  // The affinity mask.
  double quota = 0;          // The tightest cgroup quota, in cores; 0 for none.
  bool shares_quota = true;  // Of another rank: false if it is in another container.
};

CoreLimits own_core_limits();

// The quota of the cgroups, version 1 or 2, that `proc`/cgroup and `proc`/mountinfo describe.
double cgroup_quota(const std::string& proc);

struct CoreShare {
  int threads = 1;
  bool crowded = false;  // More ranks than cores.
};

// The share of `mine` among all of a host's ranks, itself included.
CoreShare share_cores(const CoreLimits& mine, std::span<const CoreLimits> local_ranks);

}  // namespace fd
