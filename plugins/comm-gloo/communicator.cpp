#include "comm-gloo/communicator.hpp"

#include <algorithm>
#include <utility>

#include "comm-gloo/mesh.hpp"

namespace fd::gloo_comm {

Communicator::Communicator(const fd_comm_setup& setup)
    : context_(connect_mesh(setup)), idle_(*context_), sockets_(*context_) {}

void* Communicator::post(const fd_comm_op& op) {
  if (unused_.empty()) unused_.push_back(&messages_.emplace_back(*context_));
  Message* message = unused_.back();
  unused_.pop_back();
  message->number = ++posts_;
  message->burst = waits_;
  active_ = true;
  const bool receives = op.kind == FD_COMM_RECV;
  message->start({receives, op.peer, op.channel}, receives ? op.out : op.in,
                 static_cast<size_t>(op.count));
  return test(message) ? nullptr : message;
}

bool Communicator::test(void* handle) {
  auto* message = static_cast<Message*>(handle);
  if (!message->finish()) return false;
  unused_.push_back(message);
  active_ = true;
  return true;
}

// The message that the caller most likely needs next: the head of the newest step's lane, and
// rather a receive than a send, which mostly ends first and which nothing waits for alone.
const Communicator::Message& Communicator::likeliest(std::span<void* const> handles) {
  const auto* best = static_cast<const Message*>(handles.front());
  const auto urgency = [](const Message* m) { return std::pair(m->burst, m->lane().receives); };
  for (const void* handle : handles) {
    const auto* message = static_cast<const Message*>(handle);
    if (urgency(message) > urgency(best)) best = message;
  }
  for (const void* handle : handles) {
    const auto* message = static_cast<const Message*>(handle);
    if (message->lane() == best->lane() && message->number < best->number) best = message;
  }
  return *best;
}

// Gloo signals each message on a condition variable of its own, and a thread can sleep on only
// one. If other lanes are pending too, the sleep is cut to an eighth of the silence so far, so that
// a wrong guess adds little to a wait and a long wait costs little.
void Communicator::wait(std::span<void* const> handles, double timeout_s) {
  using std::chrono::microseconds;
  constexpr double kLongestWait = 3600;
  ++waits_;
  Clock::time_point now = Clock::now();
  if (std::exchange(active_, false)) last_activity_ = now;
  const Clock::time_point deadline =
      now + microseconds(static_cast<int64_t>(std::min(timeout_s, kLongestWait) * 1e6));

  const Transfer& watched = *(handles.empty() ? &idle_ : &likeliest(handles));
  const auto any = [handles](auto holds) {
    return std::ranges::any_of(handles, [&](void* m) { return holds(*static_cast<Message*>(m)); });
  };
  const bool other_lanes = any([&](const Message& m) { return m.lane() != watched.lane(); });
  watched_ = &watched;
  while (!interrupted_.exchange(false) && now < deadline &&
         !any([](const Message& m) { return m.ready(); })) {
    const auto slice = std::clamp<Clock::duration>((now - last_activity_) / 8, microseconds(200),
                                                   microseconds(5000));
    watched.sleep_until(other_lanes ? std::min(deadline, now + slice) : deadline, interrupted_);
    now = Clock::now();
  }
  watched_ = nullptr;
}

void Communicator::interrupt() {
  interrupted_ = true;
  if (const Transfer* watched = watched_) watched->wake();
}

}  // namespace fd::gloo_comm
