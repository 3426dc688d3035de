// One rank's NCCL communicator.
#pragma once

#include <flexdist/comm_plugin.h>
#include <nccl.h>

#include <vector>

namespace fd::nccl {

// It is nonblocking, since only then can a rank stop waiting for a peer that never connects.
class Communicator {
 public:
  explicit Communicator(const fd_comm_setup& setup);
  ~Communicator() { abort(); }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  [[nodiscard]] int size() const { return size_; }

  // When these return outside a batch, the work is on its streams.
  void post(const fd_comm_op& op);
  void begin_batch() { batching_ = true; }
  void end_batch();

  // Throws NCCL's asynchronous error, if it has one.
  void poll() const;
  void abort() noexcept;

 private:
  void enqueue(const fd_comm_op& op) const;
  void settle(ncclResult_t result, const char* call) const;
  void check(ncclResult_t result, const char* call) const;
  [[nodiscard]] ncclResult_t state() const;

  int size_, gpu_;
  double timeout_s_;
  fd_store store_;
  ncclComm_t comm_ = nullptr;
  // An NCCL group belongs to a thread, and a batch doesn't, so it is opened only at the end.
  std::vector<fd_comm_op> batch_;
  bool batching_ = false;
};

}  // namespace fd::nccl
