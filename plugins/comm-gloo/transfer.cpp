#include "comm-gloo/transfer.hpp"

#include <gloo/common/error.h>
#include <gloo/context.h>
#include <gloo/transport/tcp/unbound_buffer.h>

#include <limits>

#include "comm-gloo/signals.hpp"
#include "common/plugin.hpp"

namespace fd::gloo_comm {
namespace {

// The protected members through which Gloo's thread reports on one direction of a buffer.
struct Outcome {
  std::mutex& mutex;
  std::condition_variable& changed;
  int& completions;
  const std::exception_ptr& error;

  [[nodiscard]] bool known() const { return completions > 0 || error != nullptr; }
};

struct BufferAccess : gloo::transport::tcp::UnboundBuffer {
  static Outcome outcome(gloo::transport::UnboundBuffer& base, bool receives) {
    auto& buffer = static_cast<gloo::transport::tcp::UnboundBuffer&>(base);
    return {buffer.*(&BufferAccess::m_),
            buffer.*(receives ? &BufferAccess::recvCv_ : &BufferAccess::sendCv_),
            buffer.*(receives ? &BufferAccess::recvCompletions_ : &BufferAccess::sendCompletions_),
            buffer.*(&BufferAccess::ex_)};
  }
};

[[noreturn]] void throw_lost(int peer, const gloo::IoException& cause) {
  throw plugin::Error(FD_ERR_PEER_LOST, "Gloo lost its connection to rank " + std::to_string(peer) +
                                            ": " + cause.what());
}

}  // namespace

// The buffer spans the address space, so that a message's offset in it is its address.
Transfer::Transfer(gloo::Context& context)
    : buffer_(context.createUnboundBuffer(nullptr, std::numeric_limits<size_t>::max())) {}

Transfer::~Transfer() = default;

void Transfer::start(const Lane& lane, const void* data, size_t bytes) {
  lane_ = lane;
  const auto offset = reinterpret_cast<uintptr_t>(data);
  const auto slot = static_cast<uint64_t>(lane.channel);
  const NoSigpipe quiet;
  try {
    if (lane.receives) {
      buffer_->recv(lane.peer, slot, offset, bytes);
    } else {
      buffer_->send(lane.peer, slot, offset, bytes);
    }
  } catch (const gloo::IoException& cause) {
    throw_lost(lane.peer, cause);
  }
}

bool Transfer::finish() {
  const Outcome outcome = BufferAccess::outcome(*buffer_, lane_.receives);
  const std::lock_guard lock(outcome.mutex);
  if (outcome.completions > 0) {
    --outcome.completions;
    return true;
  }
  try {
    if (outcome.error) std::rethrow_exception(outcome.error);
  } catch (const gloo::IoException& cause) {
    throw_lost(lane_.peer, cause);
  }
  return false;
}

bool Transfer::ready() const {
  const Outcome outcome = BufferAccess::outcome(*buffer_, lane_.receives);
  const std::lock_guard lock(outcome.mutex);
  return outcome.known();
}

void Transfer::sleep_until(Clock::time_point deadline, const std::atomic<bool>& stop) const {
  const Outcome outcome = BufferAccess::outcome(*buffer_, lane_.receives);
  std::unique_lock lock(outcome.mutex);
  outcome.changed.wait_until(lock, deadline, [&] { return outcome.known() || stop; });
}

void Transfer::wake() const {
  for (const bool receives : {false, true}) {
    const Outcome outcome = BufferAccess::outcome(*buffer_, receives);
    const std::lock_guard lock(outcome.mutex);
    outcome.changed.notify_all();
  }
}

}  // namespace fd::gloo_comm
