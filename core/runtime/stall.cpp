#include "runtime/stall.hpp"

#include <vector>

#include "base/text.hpp"

namespace fd {
namespace {

std::string activity_text(const Whereabouts& rank) {
  using State = Whereabouts::State;
  if (rank.state == State::kSilent) return "does not answer, so it is stopped or cut off";
  if (rank.state == State::kLeft) return "has left the group";
  if (rank.state == State::kWaiting) return "is waiting in " + describe(rank.call);
  if (!rank.elsewhere.empty()) return "is waiting in " + rank.elsewhere;
  if (rank.started <= 1 && !is_message(rank.call.kind)) return "has made no call yet";
  return "is outside flexdist, after " + describe(rank.call);
}

// The ranks without which `call` can't end.
std::vector<int> awaited_ranks(const Signature& call, std::span<const Whereabouts> ranks) {
  if (is_message(call.kind)) return {call.peer};
  std::vector<int> awaited;
  for (size_t r = 0; r < ranks.size(); ++r) {
    const bool held_up =
        ranks[r].state == Whereabouts::State::kWaiting && is_message(ranks[r].call.kind);
    if (ranks[r].started <= call.sequence || held_up) awaited.push_back(static_cast<int>(r));
  }
  return awaited;
}

}  // namespace

std::string explain_stall(int rank, const Signature& call, std::span<const Whereabouts> ranks,
                          const std::function<std::string(int)>& name_of) {
  constexpr size_t kMostNamed = 6;
  // Follows the chain of waits. A silent rank is named even if the chain doesn't lead to it.
  std::vector<int> queue;
  std::vector<bool> queued(ranks.size());
  queued[rank] = true;
  const auto enqueue = [&](int r) {
    if (r < 0 || static_cast<size_t>(r) >= ranks.size() || queued[r]) return;
    queued[r] = true;
    queue.push_back(r);
  };
  for (size_t r = 0; r < ranks.size(); ++r) {
    if (ranks[r].state == Whereabouts::State::kSilent) enqueue(static_cast<int>(r));
  }
  for (const int r : awaited_ranks(call, ranks)) enqueue(r);

  std::vector<std::string> findings;
  for (size_t i = 0; i < queue.size() && i < kMostNamed; ++i) {
    const Whereabouts& other = ranks[queue[i]];
    findings.push_back(cat(name_of(queue[i]), " ", activity_text(other)));
    if (other.state != Whereabouts::State::kWaiting) continue;
    for (const int r : awaited_ranks(other.call, ranks)) enqueue(r);
  }
  if (queue.size() > kMostNamed) {
    findings.push_back("also late: " + ranks_text(std::span(queue).subspan(kMostNamed)));
  }
  if (findings.empty()) return "every rank has made the call, but the backend has not finished it";
  return join(findings, "; ");
}

}  // namespace fd
