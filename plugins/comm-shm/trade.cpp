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

// `produce(vector, i)` writes vector i of the output.
template <class Produce>
void run_trade(const Trade& trade, Produce produce) {
  cpu::vectorised([trade, produce](auto lanes) FD_INLINE {
    using Stored = cpu::Stored<lanes>;
    for (int64_t line = 0; line < trade.bytes; line += kTradeUnit) {
      prefetch_to_write(trade.area + line + kPrefetchBytes);
      for (int64_t at = line; at < line + kTradeUnit; at += sizeof(Stored)) {
        produce(*reinterpret_cast<Stored*>(trade.out + at), at / int64_t{sizeof(Stored)});
        reinterpret_cast<Stored*>(trade.area + at)->value =
            reinterpret_cast<const Stored*>(trade.next + at)->value;
      }
    }
  });
}

}  // namespace

void trade_copy(const Trade& trade) {
  run_trade(trade, [area = trade.area]<class Stored>(Stored& out, int64_t i)
                       FD_INLINE { out.value = reinterpret_cast<const Stored*>(area)[i].value; });
}

void trade_sum(const Trade& trade, const void* first, const void* second, float share,
               float scale) {
  run_trade(trade, [=]<class Stored>(Stored& out, int64_t i) FD_INLINE {
    const auto* a = static_cast<const Stored*>(first);
    const auto* b = static_cast<const Stored*>(second);
    out.value = (a[i].value + b[i].value) * share * scale;
  });
}

}  // namespace fd::shm
