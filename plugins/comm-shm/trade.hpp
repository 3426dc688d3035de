// Takes a peer's bytes out of an area and leaves this rank's next ones in their place, in one pass.
// Each cache line then crosses between the cores once, instead of once to be read and once more to
// be written.
#pragma once

#include <cstdint>

namespace fd::shm {

constexpr int64_t kTradeUnit = 64;

struct Trade {
  char* area;
  const char* next;
  char* out;
  int64_t bytes;  // A multiple of kTradeUnit.
};

// out = area.
void trade_copy(const Trade& trade);

// out = (first + second) * share * scale in f32, where one of the two is the area.
void trade_sum(const Trade& trade, const void* first, const void* second, float share, float scale);

}  // namespace fd::shm
