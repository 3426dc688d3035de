// A framework that brings its own rendezvous, and runs its ranks as threads. It needs no launcher,
// no variables and no world group: each thread makes its own group, through the framework's store.
//
//   ./threads
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <flexdist/fd.hpp>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

// The framework's key-value store. Between processes it might be etcd, Redis or its own RPC.
class Store {
 public:
  fd_store callbacks() { return {sizeof(fd_store), this, set, get}; }

 private:
  static fd_status set(void* user, const char* key, const void* value, size_t size) noexcept {
    auto& self = *static_cast<Store*>(user);
    const std::lock_guard lock(self.mutex_);
    self.values_[key].assign(static_cast<const char*>(value), size);
    self.changed_.notify_all();
    return FD_OK;
  }

  static fd_status get(void* user, const char* key, double timeout_s, void* buffer, size_t capacity,
                       size_t* size) noexcept {
    auto& self = *static_cast<Store*>(user);
    std::unique_lock lock(self.mutex_);
    const auto is_set = [&] { return self.values_.count(key) > 0; };
    if (!self.changed_.wait_for(lock, std::chrono::duration<double>(timeout_s), is_set)) {
      return FD_ERR_TIMEOUT;
    }
    const std::string& value = self.values_[key];
    *size = value.size();
    if (*size <= capacity) value.copy(static_cast<char*>(buffer), *size);
    return FD_OK;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

constexpr int kRanks = 4;

void run_rank(const fd_store& store, int rank) {
  using flexdist::check, flexdist::Group, flexdist::make;

  auto options = flexdist::sized<fd_group_options>();
  options.size = kRanks;
  options.rank = rank;
  options.store = &store;
  options.timeout_s = 60;
  const Group all = make<Group>(fd_group_create, &options);

  // Neighbours average their values, and then everyone learns everyone's.
  const Group pair = make<Group>(fd_group_split, all.get(), rank / 2, rank);
  double value = 10.0 * rank;
  std::vector<double> values(kRanks);
  const fd_tensor mine = flexdist::host_vector(&value, 1);
  const fd_tensor everyones = flexdist::host_vector(values);
  check(fd_all_reduce(pair.get(), &mine, FD_AVG, nullptr));
  check(fd_all_gather(all.get(), &mine, &everyones, nullptr));

  if (values != std::vector<double>{5, 5, 25, 25}) throw std::runtime_error("wrong averages");
}

}  // namespace

int main() {
  Store store;
  std::vector<std::future<void>> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = std::async(std::launch::async, run_rank, store.callbacks(), rank);
  }

  // If a rank throws, its groups are freed, and the others' calls fail instead of waiting for it.
  int status = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    try {
      ranks[rank].get();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
      status = 1;
    }
  }
  if (status == 0) std::printf("%d threads agree on their pairs' averages\n", kRanks);
  return status;
}
