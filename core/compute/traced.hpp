// Puts one operation of a stream on the timeline, if its device is being traced.
#pragma once

#include "compute/device.hpp"

namespace fd {

class TracedOperation {
 public:
  TracedOperation(const fd_stream& stream, const char* name) : stream_(stream) {
    if (stream.device->traced.load(std::memory_order_acquire)) [[unlikely]] {
      begin(name);
    }
  }
  TracedOperation(const TracedOperation&) = delete;
  TracedOperation& operator=(const TracedOperation&) = delete;
  ~TracedOperation() {
    if (timing_ != nullptr) end();
  }

 private:
  struct Timing;

  void begin(const char* name);
  void end() noexcept;

  const fd_stream& stream_;
  Timing* timing_ = nullptr;  // The host function that ends it deletes it.
};

}  // namespace fd
