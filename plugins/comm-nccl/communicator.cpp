#include "comm-nccl/communicator.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "comm-nccl/meaning.hpp"
#include "common/cuda.hpp"
#include "common/store.hpp"

namespace fd::nccl {
namespace {

constexpr const char* kIdKey = "nccl/id";

}  // namespace

Communicator::Communicator(const fd_comm_setup& setup)
    : size_(setup.size),
      gpu_(setup.device_index),
      timeout_s_(setup.timeout_s),
      store_(*setup.store) {
  if (setup.device_kind != FD_DEVICE_CUDA) {
    throw plugin::Error(FD_ERR_PLUGIN,
                        "NCCL needs a CUDA device; set FD_COMPUTE=cuda, or choose another FD_COMM");
  }
  const cuda::OnGpu current(gpu_);
  ncclUniqueId id{};
  if (setup.rank == 0) {
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    plugin::store_set(store_, kIdKey, {id.internal, sizeof id.internal});
  } else {
    plugin::store_get(store_, kIdKey, timeout_s_).copy(id.internal, sizeof id.internal);
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    settle(ncclCommInitRankConfig(&comm_, size_, id, setup.rank, &config),
           "ncclCommInitRankConfig");
  } catch (...) {
    abort();
    throw;
  }
}

void Communicator::post(const fd_comm_op& op) {
  if (op.count > 0) batch_.push_back(op);
  if (!batching_) end_batch();
}

void Communicator::end_batch() {
  batching_ = false;
  if (batch_.empty()) return;
  const cuda::OnGpu current(gpu_);
  check(ncclGroupStart(), "ncclGroupStart");
  try {
    for (const fd_comm_op& op : batch_) enqueue(op);
  } catch (...) {
    // An open group would swallow this thread's calls on other communicators.
    ncclGroupEnd();
    throw;
  }
  batch_.clear();
  settle(ncclGroupEnd(), "ncclGroupEnd");
}

void Communicator::enqueue(const fd_comm_op& op) const {
  const std::optional<Arguments> arguments = translate(op, size_);
  if (!arguments)
    throw plugin::Error(FD_ERR_INTERNAL, "NCCL was given a call that it doesn't support");
  auto [count, type, reduction, factor] = *arguments;
  const bool scaled = factor != 1;
  if (scaled) {
    auto single = static_cast<float>(factor);
    void* scalar = type == ncclFloat32 ? static_cast<void*>(&single) : &factor;
    check(ncclRedOpCreatePreMulSum(&reduction, scalar, type, ncclScalarHostImmediate, comm_),
          "ncclRedOpCreatePreMulSum");
  }
  auto* stream = static_cast<cudaStream_t>(op.stream);
  switch (op.kind) {
    case FD_COMM_SEND:
      check(ncclSend(op.in, count, type, op.peer, comm_, stream), "ncclSend");
      break;
    case FD_COMM_RECV:
      check(ncclRecv(op.out, count, type, op.peer, comm_, stream), "ncclRecv");
      break;
    case FD_COMM_BROADCAST:
      check(ncclBroadcast(op.in, op.out, count, type, op.peer, comm_, stream), "ncclBroadcast");
      break;
    case FD_COMM_ALL_GATHER:
      check(ncclAllGather(op.in, op.out, count, type, comm_, stream), "ncclAllGather");
      break;
    case FD_COMM_REDUCE:
      check(ncclReduce(op.in, op.out, count, type, reduction, op.peer, comm_, stream),
            "ncclReduce");
      break;
    case FD_COMM_REDUCE_SCATTER:
      check(ncclReduceScatter(op.in, op.out, count, type, reduction, comm_, stream),
            "ncclReduceScatter");
      break;
    default:
      check(ncclAllReduce(op.in, op.out, count, type, reduction, comm_, stream), "ncclAllReduce");
  }
  if (scaled) check(ncclRedOpDestroy(reduction, comm_), "ncclRedOpDestroy");
}

// Waits for what a call has left to NCCL's own thread. That takes microseconds, except while NCCL
// connects to the ranks that it needs for the first time.
void Communicator::settle(ncclResult_t result, const char* call) const {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  double next_look_s = 0.05;
  while (result == ncclInProgress && (result = state()) == ncclInProgress) {
    const double waited_s = std::chrono::duration<double>(Clock::now() - start).count();
    if (waited_s > timeout_s_) {
      throw plugin::Error(FD_ERR_TIMEOUT, std::string(call) +
                                              " timed out while connecting to the "
                                              "other ranks; NCCL_DEBUG=INFO shows how far it came");
    }
    if (waited_s > next_look_s) {
      // The core can't call `abort` meanwhile, but the store fails once the group has broken.
      plugin::store_get(store_, kIdKey, timeout_s_ - waited_s);
      next_look_s = waited_s + 0.2;
    }
    if (waited_s < 0.002) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  check(result, call);
}

ncclResult_t Communicator::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(comm_, &state);
  return result == ncclSuccess ? state : result;
}

void Communicator::poll() const { check(state(), "a running NCCL operation"); }

void Communicator::check(ncclResult_t result, const char* call) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  std::string message = std::string(call) + " failed: " + ncclGetErrorString(result);
  if (const char* detail = ncclGetLastError(comm_); detail != nullptr && *detail != '\0') {
    message += std::string("; NCCL's last warning: ") + detail;
  }
  throw plugin::Error(result == ncclRemoteError ? FD_ERR_PEER_LOST : FD_ERR_BACKEND, message);
}

// It ends a sound communicator too, since ncclCommDestroy would wait for the host's other ranks.
void Communicator::abort() noexcept {
  if (comm_ == nullptr) return;
  ncclComm_t comm = std::exchange(comm_, nullptr);
  std::optional<cuda::OnGpu> current;
  try {
    current.emplace(gpu_);
  } catch (const std::exception& error) {
    // NCCL's threads must be stopped even if the GPU has failed.
    plugin::services->log(FD_LOG_DEBUG, error.what());
  }
  ncclCommAbort(comm);
}

}  // namespace fd::nccl
