// One send or receive through Gloo, which can be tested and waited for without harm. Gloo's own
// waits can do neither: they have no test, and one that expires closes every connection.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

namespace gloo {
class Context;
namespace transport {
class UnboundBuffer;
}
}  // namespace gloo

namespace fd::gloo_comm {

using Clock = std::chrono::steady_clock;

// The transfers of one lane end in the order that they began.
struct Lane {
  bool receives = false;
  int peer = -1;
  int channel = 0;
  bool operator==(const Lane&) const = default;
};

// It serves one message after another, wherever in memory they lie.
class Transfer {
 public:
  explicit Transfer(gloo::Context& context);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  void start(const Lane& lane, const void* data, size_t bytes);

  // Whether the message has gone or come; true only once. Throws if the connection was lost.
  bool finish();

  // Whether `finish` has something to say.
  [[nodiscard]] bool ready() const;

  // Returns when it is ready, at `deadline`, or when `wake` finds `stop` set.
  void sleep_until(Clock::time_point deadline, const std::atomic<bool>& stop) const;
  // From any thread.
  void wake() const;

  [[nodiscard]] const Lane& lane() const { return lane_; }

 private:
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer_;
  Lane lane_;
};

}  // namespace fd::gloo_comm
