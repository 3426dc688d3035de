// An open GPU, and one call's use of it.
#pragma once

#include <flexdist/compute_plugin.h>

#include <map>

#include "compute-cuda/conv_plan.hpp"
#include "compute-cuda/lane.hpp"

namespace fd::cuda {

// That GPU must be current in all of its functions, and when it is made and destroyed.
class Gpu {
 public:
  explicit Gpu(const fd_compute_setup& setup);
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] const std::string& uuid() const { return uuid_; }

  Lane& lane(cudaStream_t stream);
  // Destroys the stream. Its lane serves another once the enqueued work has run.
  void retire(cudaStream_t stream);
  const ConvPlan& plan(const ConvProblem& problem, cudnnHandle_t handle);

 private:
  int index_;
  ConvPolicy policy_;
  std::string description_, uuid_;
  std::mutex lanes_mutex_;
  std::list<Lane> lanes_;
  // By id, since a framework's stream may take the address of one that it has destroyed.
  std::map<uint64_t, Lane*> lane_of_;
  std::mutex plans_mutex_;
  std::map<ConvProblem, ConvPlan> plans_;
};

// Puts one operation on a stream. Once it has used the stream's lane it keeps other threads off it,
// so that none of their launches comes between two that share scratch memory.
class Work {
 public:
  Work(Gpu& gpu, void* stream)
      : gpu_(gpu), current_(gpu.index()), stream_(static_cast<cudaStream_t>(stream)) {}

  [[nodiscard]] Gpu& gpu() const { return gpu_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  cublasHandle_t blas() { return lane().blas(stream_); }
  cudnnHandle_t dnn() { return lane().dnn(stream_); }

  // Each call gives the same memory again.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(lane().scratch(static_cast<size_t>(count) * sizeof(T)));
  }

 private:
  Lane& lane() {
    if (lane_ == nullptr) {
      lane_ = &gpu_.lane(stream_);
      turn_ = std::unique_lock(lane_->turn);
    }
    return *lane_;
  }

  Gpu& gpu_;
  OnGpu current_;
  cudaStream_t stream_;
  Lane* lane_ = nullptr;
  std::unique_lock<std::mutex> turn_;
};

}  // namespace fd::cuda
