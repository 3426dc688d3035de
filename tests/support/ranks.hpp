// Runs a group's ranks as threads of the test.
#pragma once

#include <flexdist/fd.h>
#include <gtest/gtest.h>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

// On a failure, these show the library's message.
#define EXPECT_FD_OK(call) EXPECT_EQ((call), FD_OK) << fd_last_error()
#define ASSERT_FD_OK(call) ASSERT_EQ((call), FD_OK) << fd_last_error()

namespace fd::test {

// A host framework's key-value store.
class MemoryStore {
 public:
  fd_store callbacks() { return {sizeof(fd_store), this, set, get}; }

 private:
  static fd_status set(void* user, const char* key, const void* value, size_t size) {
    auto& self = *static_cast<MemoryStore*>(user);
    const std::lock_guard lock(self.mutex_);
    self.values_[key].assign(static_cast<const char*>(value), size);
    self.changed_.notify_all();
    return FD_OK;
  }

  static fd_status get(void* user, const char* key, double timeout_s, void* buffer, size_t capacity,
                       size_t* size) {
    auto& self = *static_cast<MemoryStore*>(user);
    std::unique_lock lock(self.mutex_);
    const std::chrono::duration<double> limit(std::min(timeout_s, 3600.0));
    if (!self.changed_.wait_for(lock, limit, [&] { return self.values_.contains(key); })) {
      return FD_ERR_TIMEOUT;
    }
    const std::string& value = self.values_[key];
    *size = value.size();
    if (value.size() <= capacity) value.copy(static_cast<char*>(buffer), capacity);
    return FD_OK;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

// Runs `body(rank)` on a thread for each rank. An exception fails the test.
inline void run_threads(int size, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&body, rank] {
      SCOPED_TRACE("rank " + std::to_string(rank));
      try {
        body(rank);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

// Settings as "FD_COMM=gloo". The timeout is 60 s unless one is given.
using RankSettings = std::vector<std::string>;

inline fd_status create_group(MemoryStore& store, int size, int rank, const RankSettings& settings,
                              fd_group** group) {
  std::vector<const char*> list{"FD_TIMEOUT=60"};
  for (const std::string& setting : settings) list.push_back(setting.c_str());
  list.push_back(nullptr);
  const fd_store callbacks = store.callbacks();
  fd_group_options options{};
  options.struct_size = sizeof options;
  options.size = size;
  options.rank = rank;
  options.store = &callbacks;
  options.settings = list.data();
  return fd_group_create(&options, group);
}

// Creates a group of `size` threads, runs `body` on each, and frees it. With `hosts`, rank r
// pretends to be on host hosts[r].
inline void run_ranks(int size, const RankSettings& settings,
                      const std::function<void(fd_group*)>& body,
                      const std::vector<int>& hosts = {}) {
  MemoryStore store;
  run_threads(size, [&](int rank) {
    RankSettings own = settings;
    if (!hosts.empty()) own.push_back("FD_HOST=" + std::to_string(hosts[rank]));
    fd_group* created = nullptr;
    ASSERT_FD_OK(create_group(store, size, rank, own, &created));
    const std::unique_ptr<fd_group, fd_status (*)(fd_group*)> group(created, fd_group_free);
    body(group.get());
  });
}

inline void run_ranks(int size, const std::function<void(fd_group*)>& body) {
  run_ranks(size, {}, body);
}

}  // namespace fd::test
