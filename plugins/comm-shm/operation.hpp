// What a handle points to.
#pragma once

#include <flexdist/comm_plugin.h>

namespace fd::shm {

class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  // Goes as far as it can without waiting.
  virtual fd_comm_progress advance() = 0;
  // Whether advance() would get anywhere.
  [[nodiscard]] virtual bool ready() const = 0;
};

}  // namespace fd::shm
