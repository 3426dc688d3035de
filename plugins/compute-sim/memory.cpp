#include "compute-sim/memory.hpp"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <system_error>

#include "common/plugin.hpp"

namespace fd::sim {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

struct Heap {
  std::mutex mutex;
  std::map<const char*, std::shared_ptr<Allocation>> allocations;
  // Threads start with no access to a key. Negative if there is none to be had.
  const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  int unlocked = 0;  // Counted only without a key.

  [[nodiscard]] int protect(const Allocation& memory) const {
    if (memory.pinned) return 0;
    if (key >= 0) return pkey_mprotect(memory.address, memory.bytes, kReadWrite, key);
    return mprotect(memory.address, memory.bytes, unlocked > 0 ? kReadWrite : PROT_NONE);
  }
};

// Never destroyed: streams that the program left open outlive static objects.
Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

void count_unlocked(int change) {
  Heap& all = heap();
  if (all.key >= 0) {
    pkey_set(all.key, change > 0 ? 0 : PKEY_DISABLE_ACCESS);
    return;
  }
  const std::lock_guard lock(all.mutex);
  const bool before = all.unlocked > 0;
  all.unlocked += change;
  if (before == (all.unlocked > 0)) return;
  for (const auto& [address, memory] : all.allocations) {
    if (all.protect(*memory) != 0) {
      plugin::services->log(FD_LOG_ERROR, "sim can't change the protection of its memory");
    }
  }
}

[[noreturn]] void refuse_allocation(int64_t bytes, int reason) {
  throw plugin::Error(FD_ERR_OUT_OF_MEMORY,
                      "sim can't allocate " + std::to_string(bytes) +
                          " bytes: " + std::generic_category().message(reason));
}

}  // namespace

Allocation::~Allocation() {
  if (alias != nullptr) munmap(alias, bytes);
  if (address != nullptr && address != alias) munmap(address, bytes);
}

void* allocate(int64_t bytes, fd_memory_kind kind) {
  const auto mapped = [&](void* result) {
    if (result == MAP_FAILED) refuse_allocation(bytes, errno);
    return static_cast<char*>(result);
  };
  const auto memory = std::make_shared<Allocation>();
  memory->bytes = bytes;
  memory->pinned = kind == FD_MEMORY_PINNED;
  // A kernel that overcommits would grant it, and then kill us for filling it.
  if (struct sysinfo host{}; sysinfo(&host) == 0 && memory->bytes / host.mem_unit > host.totalram) {
    refuse_allocation(bytes, ENOMEM);
  }
  memory->alias = mapped(mmap(nullptr, bytes, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  // With an old size of 0, mremap maps the same pages again.
  memory->address =
      memory->pinned ? memory->alias : mapped(mremap(memory->alias, 0, bytes, MREMAP_MAYMOVE));
  std::memset(memory->alias, 0xFF, bytes);

  Heap& all = heap();
  const std::lock_guard lock(all.mutex);
  if (all.protect(*memory) != 0) refuse_allocation(bytes, errno);
  all.allocations.emplace(memory->address, memory);
  return memory->address;
}

void release(void* address) {
  const std::lock_guard lock(heap().mutex);
  heap().allocations.erase(static_cast<const char*>(address));
}

std::shared_ptr<Allocation> find_allocation(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  Heap& all = heap();
  const std::lock_guard lock(all.mutex);
  const auto after = all.allocations.upper_bound(byte);
  if (after == all.allocations.begin()) return nullptr;
  const auto& memory = std::prev(after)->second;
  return byte < memory->address + memory->bytes ? memory : nullptr;
}

MemoryUnlocked::MemoryUnlocked() { count_unlocked(1); }
MemoryUnlocked::~MemoryUnlocked() { count_unlocked(-1); }

}  // namespace fd::sim
