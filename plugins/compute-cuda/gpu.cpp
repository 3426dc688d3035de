#include "compute-cuda/gpu.hpp"

#include <algorithm>
#include <string_view>

#include "compute-cuda/kernels/table.hpp"

namespace fd::cuda {
namespace {

bool switched_on(const fd_compute_setup& setup, const char* name) {
  return std::string_view(plugin::services->setting(setup.settings, name)) == "1";
}

std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU-";
  for (const char byte : uuid.bytes) {
    if (const size_t at = text.size(); at == 12 || at == 17 || at == 22 || at == 27) text += '-';
    for (const int shift : {4, 0})
      text += "0123456789abcdef"[static_cast<uint8_t>(byte) >> shift & 15];
  }
  return text;
}

// CUDA would load each kernel at its first launch, and may then wait for the running ones. If one
// of those is NCCL's, and waits in turn for this rank's next call, the job is stuck.
void load_kernels(const cudaDeviceProp& properties) {
  for (int i = 0; i < Kernels::kSize; ++i) {
    cudaFuncAttributes attributes{};
    const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel_function(i));
    if (error == cudaSuccess) continue;
    throw plugin::Error(
        FD_ERR_PLUGIN, std::string("the kernels can't run on this ") + properties.name + " (" +
                           cudaGetErrorString(error) + "); build with -DCMAKE_CUDA_ARCHITECTURES=" +
                           std::to_string(properties.major * 10 + properties.minor));
  }
}

uint64_t stream_id(cudaStream_t stream) {
  unsigned long long id = 0;
  check(cudaStreamGetId(stream, &id), "cudaStreamGetId");
  return id;
}

}  // namespace

Gpu::Gpu(const fd_compute_setup& setup)
    : index_(setup.index),
      policy_{.tf32 = switched_on(setup, "FD_TF32"), .tune = switched_on(setup, "FD_CUDNN_TUNE")} {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index_), "cudaGetDeviceProperties");
  load_kernels(properties);
  uuid_ = uuid_text(properties.uuid);
  description_ = std::string(properties.name) + ", " +
                 std::to_string(properties.totalGlobalMem >> 20) + " MiB, CUDA " +
                 cuda_version_text(CUDART_VERSION) + ", cuDNN " +
                 std::to_string(cudnnGetVersion()) + (policy_.tf32 ? ", TF32" : ", true f32");
}

// Host functions that are still enqueued point into the lanes.
Gpu::~Gpu() { cudaDeviceSynchronize(); }

Lane& Gpu::lane(cudaStream_t stream) {
  const uint64_t id = stream_id(stream);
  const std::lock_guard lock(lanes_mutex_);
  Lane*& lane = lane_of_[id];
  if (lane == nullptr) {
    const auto vacant =
        std::ranges::find_if(lanes_, [](Lane& l) { return l.vacant.exchange(false); });
    lane = vacant != lanes_.end() ? &*vacant : &lanes_.emplace_back(policy_.tf32);
    lane->host_calls.take_failure();
  }
  return *lane;
}

void Gpu::retire(cudaStream_t stream) {
  const Owned<cudaStream_t, cudaStreamDestroy> destroyed(stream);
  const uint64_t id = stream_id(stream);
  std::unique_lock lock(lanes_mutex_);
  const auto entry = lane_of_.extract(id);
  lock.unlock();
  if (entry.empty() || entry.mapped() == nullptr) return;
  entry.mapped()->leave_stream();
  const auto vacate = [](void* lane) { static_cast<Lane*>(lane)->vacant = true; };
  check(cudaLaunchHostFunc(stream, vacate, entry.mapped()), "cudaLaunchHostFunc");
}

const ConvPlan& Gpu::plan(const ConvProblem& problem, cudnnHandle_t handle) {
  const std::lock_guard lock(plans_mutex_);
  return plans_.try_emplace(problem, problem, policy_, handle).first->second;
}

}  // namespace fd::cuda
