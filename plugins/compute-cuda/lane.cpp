#include "compute-cuda/lane.hpp"

#include <algorithm>
#include <utility>

namespace fd::cuda {

void HostCalls::enqueue(cudaStream_t stream, fd_host_fn function, void* user) {
  std::unique_lock lock(mutex_);
  if (spare_.empty()) spare_.emplace_back();
  const auto call = spare_.begin();
  pending_.splice(pending_.end(), spare_, call);
  *call = {this, function, user, call};
  // The launch may wait for room in the stream, and so for an earlier call that needs the lock.
  lock.unlock();
  check(cudaLaunchHostFunc(stream, run, &*call), "cudaLaunchHostFunc");
}

void HostCalls::run(void* pending) {
  const Call& call = *static_cast<Call*>(pending);
  HostCalls& self = *call.owner;
  plugin::services->fail(FD_OK, "");
  const fd_status status = call.function(call.user);
  const std::lock_guard lock(self.mutex_);
  if (status != FD_OK && !self.failure_) {
    const char* message = plugin::services->last_error();
    self.failure_.emplace(status, *message != '\0' ? message : "a host function failed");
  }
  self.spare_.splice(self.spare_.end(), self.pending_, call.place);
}

std::optional<plugin::Error> HostCalls::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

void* Lane::scratch(size_t bytes) {
  if (blocks_.empty() || bytes > capacity_) {
    // Doubling keeps the outgrown blocks smaller, together, than the one in use.
    const size_t capacity = std::max({bytes, 2 * capacity_, size_t{1} << 20});
    Owned<void*, cudaFree> block;
    create(
        block, [&](void** data) { return cudaMalloc(data, capacity); },
        "cudaMalloc of a workspace");
    blocks_.push_back(std::move(block));
    capacity_ = capacity;
  }
  return blocks_.back().get();
}

cublasHandle_t Lane::blas(cudaStream_t stream) {
  if (!blas_) {
    create(blas_, cublasCreate, "cublasCreate");
    check(cublasSetMathMode(blas_.get(), tf32_ ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH),
          "cublasSetMathMode");
  }
  check(cublasSetStream(blas_.get(), stream), "cublasSetStream");
  return blas_.get();
}

cudnnHandle_t Lane::dnn(cudaStream_t stream) {
  if (!dnn_) create(dnn_, cudnnCreate, "cudnnCreate");
  check(cudnnSetStream(dnn_.get(), stream), "cudnnSetStream");
  return dnn_.get();
}

void Lane::leave_stream() {
  if (blas_) blas(nullptr);
  if (dnn_) dnn(nullptr);
}

}  // namespace fd::cuda
