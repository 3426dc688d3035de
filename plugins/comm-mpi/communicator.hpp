// A group's sends and receives over MPI. A channel is a tag.
#pragma once

#include <flexdist/comm_plugin.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "comm-mpi/library.hpp"

namespace fd::mpi {

class Communicator {
 public:
  explicit Communicator(const fd_comm_setup& setup);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  // These are fd_comm_table's functions.
  void* post(const fd_comm_op& op);
  bool test(void* handle);
  void wait(std::span<void* const> handles, double timeout_s);
  void interrupt() { interrupted_ = true; }
  void abort() noexcept;

  [[nodiscard]] MPI_Comm comm() const { return comm_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    bool receives = false;
    int64_t bytes = 0;
    std::vector<std::byte> copy;  // What a short send is sent from.

    bool advance();
  };

  bool withdraw_requests();

  MPI_Comm comm_;
  int rank_;
  int size_;
  double timeout_s_;
  std::vector<std::unique_ptr<Message>> messages_;
  std::vector<Message*> unused_;
  bool aborted_ = false;
  bool active_ = true;  // Whether a message began or ended since the last wait.
  Clock::time_point last_activity_;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace fd::mpi
