#include "compute-sim/races.hpp"

#include <algorithm>

#include "compute-cpu/views.hpp"

namespace fd::sim {
namespace {

// Forgetting an access can hide a race, but never invents one.
constexpr size_t kLongestHistory = 512;

template <class Visit>
void for_each_address(const fd_tensor& tensor, const char* at, int dim, const Visit& visit) {
  const int64_t size = plugin::size_of(tensor.dtype);
  if (dim == tensor.ndim) return visit(at, at + size);
  for (int64_t i = 0; i < tensor.shape[dim]; ++i) {
    for_each_address(tensor, at + i * tensor.strides[dim] * size, dim + 1, visit);
  }
}

// Views that interleave, as two columns of a matrix do, share no byte.
bool share_a_byte(const Access& a, const Access& b) {
  const char* begin = std::max(a.begin, b.begin);
  const char* end = std::min(a.end, b.end);
  if (begin >= end) return false;
  if (cpu::is_dense(a.tensor) && cpu::is_dense(b.tensor)) return true;
  std::vector<bool> taken(end - begin);
  bool shared = false;
  for (const Access* access : {&a, &b}) {
    for_each_address(access->tensor, static_cast<const char*>(access->tensor.data), 0,
                     [&](const char* from, const char* to) {
                       for (from = std::max(from, begin); from < std::min(to, end); ++from) {
                         if (access == &a) taken[from - begin] = true;
                         shared |= access == &b && taken[from - begin];
                       }
                     });
  }
  return shared;
}

}  // namespace

void Clock::raise(size_t stream, uint64_t count) {
  if (stream >= counts_.size()) counts_.resize(stream + 1);
  counts_[stream] = std::max(counts_[stream], count);
}

void Clock::join(const Clock& other) {
  for (size_t stream = 0; stream < other.counts_.size(); ++stream) raise(stream, other.of(stream));
}

Access::Access(const fd_tensor& view, bool is_written)
    : tensor(view),
      writes(is_written),
      begin(static_cast<const char*>(view.data)),
      end(begin + plugin::size_of(view.dtype)) {
  for (int dim = 0; dim < view.ndim; ++dim) {
    const int64_t reach = (view.shape[dim] - 1) * view.strides[dim] * plugin::size_of(view.dtype);
    (reach < 0 ? begin : end) += reach;
  }
}

bool Access::conflicts_with(const Access& other) const {
  return (writes || other.writes) && share_a_byte(*this, other);
}

const History::Entry* History::find_race(const Access& access, const Clock& known) const {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return known.of(entry.stream) < entry.position && access.conflicts_with(entry.access);
  });
  return found == entries_.end() ? nullptr : &*found;
}

void History::add(const Entry& entry, const Clock& known) {
  const Access& access = entry.access;
  // Whatever would race with a superseded entry races with the new one too.
  if (cpu::is_dense(access.tensor)) {
    std::erase_if(entries_, [&](const Entry& old) {
      return access.begin <= old.access.begin && old.access.end <= access.end &&
             (access.writes || !old.access.writes) && known.of(old.stream) >= old.position;
    });
  }
  if (entries_.size() == kLongestHistory) entries_.pop_front();
  entries_.push_back(entry);
}

}  // namespace fd::sim
