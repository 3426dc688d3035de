// Time, as seconds on the monotonic clock. A deadline may be infinite.
#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

namespace fd {

constexpr double kNever = std::numeric_limits<double>::infinity();

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The time left, at most an hour, for the waits that can't take infinity. Callers loop.
inline std::chrono::duration<double> time_until(double deadline) {
  return std::chrono::duration<double>(std::clamp(deadline - now(), 0.0, 3600.0));
}

}  // namespace fd
