// What the plugin keeps for one stream.
#pragma once

#include <flexdist/device.h>

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "compute-cuda/libraries.hpp"

namespace fd::cuda {

// Runs host functions in stream order, and keeps their first failure.
class HostCalls {
 public:
  void enqueue(cudaStream_t stream, fd_host_fn function, void* user);
  // Gives that failure and forgets it.
  std::optional<plugin::Error> take_failure();

 private:
  struct Call {
    HostCalls* owner;
    fd_host_fn function;
    void* user;
    std::list<Call>::iterator place;
  };

  static void CUDART_CB run(void* pending);

  std::mutex mutex_;
  std::list<Call> pending_, spare_;
  std::optional<plugin::Error> failure_;
};

// Streams share neither scratch memory nor a library's handle, so their work may overlap. The
// functions here are for whoever holds `turn`.
class Lane {
 public:
  explicit Lane(bool tf32) : tf32_(tf32) {}

  // Aligned to 256 bytes, and good until the next operation on this stream.
  void* scratch(size_t bytes);
  cublasHandle_t blas(cudaStream_t stream);
  cudnnHandle_t dnn(cudaStream_t stream);
  // The handles must not keep a stream that is about to be destroyed.
  void leave_stream();

  std::mutex turn;
  HostCalls host_calls;
  std::atomic<bool> vacant{false};  // Its stream has been freed, and has finished its work.

 private:
  bool tf32_;
  // The last is in use. Freeing the others would wait for the whole GPU, NCCL's kernels included.
  std::vector<Owned<void*, cudaFree>> blocks_;
  size_t capacity_ = 0;
  Owned<cublasHandle_t, cublasDestroy> blas_;
  Owned<cudnnHandle_t, cudnnDestroy> dnn_;
};

}  // namespace fd::cuda
