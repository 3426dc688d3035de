#include "comm-shm/trade.hpp"

#include "common/simd.hpp"

namespace fd::shm {
namespace {

constexpr int64_t kPrefetchBytes = 1024;

FD_INLINE inline void prefetch_to_write(const char* address) {
#if defined(__x86_64__)
  // The builtin would fetch the line only to read it, unless the whole file needed PREFETCHW.
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace

void trade_sum(const Trade& trade) {
  cpu::vectorised([trade](auto lanes) FD_INLINE {
    using Stored = cpu::Stored<lanes>;
    constexpr int64_t kLine = kTradeUnit / sizeof(Stored);
    const auto* first = static_cast<const Stored*>(trade.first);
    const auto* second = static_cast<const Stored*>(trade.second);
    const auto* next = reinterpret_cast<const Stored*>(trade.next);
    auto* out = reinterpret_cast<Stored*>(trade.out);
    auto* area = reinterpret_cast<Stored*>(trade.area);
    for (int64_t line = 0; line < trade.bytes / kTradeUnit; ++line) {
      prefetch_to_write(trade.area + line * kTradeUnit + kPrefetchBytes);
      for (int64_t i = line * kLine; i < (line + 1) * kLine; ++i) {
        out[i].value = (first[i].value + second[i].value) * trade.share * trade.scale;
        area[i].value = next[i].value;
      }
    }
  });
}

}  // namespace fd::shm
