#include "comm-shm/segment.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "common/store.hpp"

namespace fd::shm {
namespace {

// With many ranks, a slot still has a page for each.
int64_t slot_bytes_for(int size) {
  return Segment::kSlotHeadBytes + std::max<int64_t>(512 << 10, size * int64_t{4096});
}

// A rank's rings on one channel hold 8 MiB at most, up to 256 ranks.
int64_t cell_bytes_for(int size) {
  const int64_t share = (int64_t{8} << 20) / size / Segment::kCells;
  return kApart + std::clamp<int64_t>(share / 4096 * 4096, 4 << 10, 32 << 10);
}

bool crowded_on_rank_0(const fd_comm_setup& setup) {
  if (setup.rank == 0) plugin::store_set(*setup.store, "crowded", std::to_string(setup.crowded));
  return plugin::store_get(*setup.store, "crowded", setup.timeout_s) != "0";
}

}  // namespace

void Head::report_mismatch(const fd_comm_op& op, int rank) const {
  *op.other_rank = rank;
  std::memcpy(op.other_signature, signature, sizeof signature);
  throw plugin::Error(FD_ERR_MISMATCH, "the ranks' calls differ");
}

Segment::Segment(const fd_comm_setup& setup, MemoryExchange& exchange)
    : rank_(setup.rank),
      size_(setup.size),
      crowded_(crowded_on_rank_0(setup)),
      slot_bytes_(slot_bytes_for(size_)),
      cell_bytes_(cell_bytes_for(size_)),
      slots_(round_up(kApart * (size_ + 1), 4096)),
      rings_(slots_ + slot_bytes_ * 2 * size_),
      memory_(exchange.share(ring(0, 0, FD_COMM_CHANNELS))) {}

void Segment::wake_sleeper(int rank) const {
  std::atomic<uint32_t>& asleep = bed_of(rank).asleep;
  if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0) != 0) {
    syscall(SYS_futex, &asleep, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }
}

void Segment::wait_on(std::atomic<uint32_t>& word, double timeout_s) {
  const auto nanoseconds = static_cast<int64_t>(std::min(timeout_s, 3600.0) * 1e9);
  const timespec timeout{nanoseconds / 1000000000, nanoseconds % 1000000000};
  syscall(SYS_futex, &word, FUTEX_WAIT, 1, &timeout, nullptr, 0);
}

}  // namespace fd::shm
