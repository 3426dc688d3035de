// NCCL's communicators, groups and errors.
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "nccl.hpp"

namespace fd::doubles {
namespace {

std::atomic<bool> joining_blocked;
std::mutex comms_mutex;
auto& comms = *new std::set<ncclComm_t>;

// The plugin's groups never span communicators or streams, so neither may these.
struct OpenGroup {
  int depth = 0;
  ncclComm_t comm = nullptr;
  Operation all;
};
thread_local OpenGroup open_group;

void run_group(ncclComm& comm, Operation& group) {
  if (comm.error == ncclSuccess && !comm.wires.run(group.transfers, comm.aborted)) {
    comm.error = ncclInvalidUsage;
  }
  while (comm.error != ncclSuccess && !comm.aborted)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (comm.aborted) return;
  for (const auto& step : group.afterwards) step();
}

// Launches the waiting group once its connections are there.
void try_launch(ncclComm& comm, Operation& group) {
  bool connected = true;
  for (const Transfer& transfer : group.transfers) connected &= comm.wires.connect(transfer);
  if (!connected) return;
  const auto ended = std::make_shared<std::promise<void>>();
  const std::shared_future<void> previous = comm.last;
  const bool enqueued = enqueue(group.stream, [&comm, group, previous, ended]() mutable {
    if (previous.valid()) previous.wait();
    run_group(comm, group);
    ended->set_value();
  });
  if (enqueued) comm.last = ended->get_future();
  if (!enqueued) comm.error = ncclUnhandledCudaError;
  comm.unlaunched.reset();
}

}  // namespace

ncclResult_t submit(ncclComm_t comm, const Operation& operation) {
  if (comm->error != ncclSuccess) return comm->error;
  OpenGroup& group = open_group;
  if (!comm->joined || comm->unlaunched || comm->gpu != current_gpu() || group.depth == 0 ||
      (group.comm != nullptr && (group.comm != comm || group.all.stream != operation.stream))) {
    return ncclInvalidUsage;
  }
  group.comm = comm;
  group.all.stream = operation.stream;
  group.all.join(operation);
  return ncclSuccess;
}

void block_joining(bool blocked) { joining_blocked = blocked; }

void cut_connections(int gpu) {
  const std::lock_guard lock(comms_mutex);
  for (ncclComm_t comm : comms) {
    if (comm->gpu == gpu) comm->error = ncclRemoteError;
  }
}

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a connection was cut" : "the double refuses the call";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  Wires::new_address().copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const int gpu = current_gpu();
  if (config->blocking != 0 || rank < 0 || rank >= size || size > kGpus || gpu < 0)
    return ncclInvalidArgument;
  *comm = new ncclComm{rank, size, gpu, Wires(id.internal, rank, gpu)};
  ++communicators;
  const std::lock_guard lock(comms_mutex);
  comms.insert(*comm);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm == nullptr) return ncclInvalidArgument;
  if (!comm->joined && !joining_blocked && comm->wires.all_joined(comm->size)) {
    comm->joined = true;
    if (comm->wires.gpu_is_shared(comm->size)) comm->error = ncclInvalidUsage;
  }
  const bool busy = !comm->joined || comm->unlaunched;
  *state = busy && comm->error == ncclSuccess ? ncclInProgress : comm->error.load();
  if (comm->unlaunched) try_launch(*comm, *comm->unlaunched);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  if (comm->last.valid()) comm->last.wait();
  const std::lock_guard lock(comms_mutex);
  comms.erase(comm);
  delete comm;
  --communicators;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group.depth == 0) return ncclInvalidUsage;
  if (--open_group.depth > 0 || open_group.comm == nullptr) return ncclSuccess;
  OpenGroup group = std::exchange(open_group, {});
  group.comm->unlaunched = std::move(group.all);
  return ncclInProgress;
}

}  // extern "C"
}  // namespace fd::doubles
