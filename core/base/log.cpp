#include "base/log.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <mutex>

namespace fd {
namespace {

std::atomic<fd_log_level> log_level{FD_LOG_WARN};
std::mutex log_mutex;
fd_log_fn log_callback = nullptr;
void* log_user = nullptr;

// A child of fork must not inherit the lock from a thread that it doesn't have.
[[maybe_unused]] const int log_fork_handlers = pthread_atfork(
    [] { log_mutex.lock(); }, [] { log_mutex.unlock(); }, [] { log_mutex.unlock(); });

}  // namespace

bool log_enabled(fd_log_level level) { return level <= log_level.load(std::memory_order_relaxed); }
void set_log_level(fd_log_level level) { log_level = level; }

void write_log(fd_log_level level, const char* message) {
  if (!log_enabled(level)) return;
  static constexpr const char* kNames[] = {"", "error", "warning", "info", "debug"};
  const std::lock_guard lock(log_mutex);
  if (log_callback != nullptr && log_callback(log_user, level, message) == FD_OK) return;
  std::fprintf(stderr, "flexdist %s: %s\n", kNames[level > 0 ? level : 0], message);
}

}  // namespace fd

void fd_set_log(fd_log_fn log, void* user) {
  const std::lock_guard lock(fd::log_mutex);
  fd::log_callback = log;
  fd::log_user = user;
}
