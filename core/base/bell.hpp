// Wakes sleepers without losing a ring: take a ticket, check the condition, then wait on the
// ticket.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/clock.hpp"

namespace fd {

class Bell {
 public:
  [[nodiscard]] uint64_t ticket() const { return rings_; }

  // Costs no system call when nobody sleeps.
  void ring() {
    ++rings_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    rung_.notify_all();
  }

  // May return early.
  void wait(uint64_t ticket, double deadline) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (rings_ == ticket) rung_.wait_for(lock, time_until(deadline));
    --sleepers_;
  }

 private:
  std::atomic<uint64_t> rings_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable rung_;
};

}  // namespace fd
