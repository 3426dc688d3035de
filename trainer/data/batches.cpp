#include "data/batches.hpp"

#include <algorithm>
#include <bit>

#include "util/random.hpp"

namespace fd::trainer {

// With halves of fewer than 3 bits, some orders would be plainly likelier than others.
Order::Order(int64_t size, uint64_t key)
    : size_(size),
      key_(key),
      half_bits_(std::max(3, static_cast<int>(std::bit_width(size_ - 1) + 1) / 2)) {}

// A Feistel network permutes the numbers of 2 * half_bits_ bits. Applying it again until the result
// is below the size permutes those alone.
int64_t Order::operator[](int64_t position) const {
  if (size_ == 0) return position;
  constexpr uint64_t kRounds = 6;
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  uint64_t index = position;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = index & mask;
      const uint64_t high = index >> half_bits_;
      index = low << half_bits_ | ((high ^ random_bits(key_, low * kRounds + round)) & mask);
    }
  } while (index >= size_);
  return static_cast<int64_t>(index);
}

Selection Batches::at(int64_t step) const {
  const uint64_t key = random_bits(random_key(seed, Purpose::kShuffle), step / per_epoch());
  const int64_t first = step % per_epoch() * batch_size;
  return {shuffle ? Order(samples, key) : Order(), first, std::min(batch_size, samples - first)};
}

}  // namespace fd::trainer
