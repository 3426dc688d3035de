// NCCL's double keeps the rules that make programs hang or race on a cluster:
// - A send waits for its receive, and a communicator's groups run in the order of their calls.
// - A group reaches its stream only after ncclCommGetAsyncError has stopped saying ncclInProgress,
//   and the first one between two ranks stays so until both have asked for the connection.
// - Nobody notices a dead peer. An operation that can't end holds its stream until ncclCommAbort.
// Where the real one would corrupt data, because the ranks' calls differ, this one reports an
// error.
#pragma once

#include <future>
#include <map>
#include <optional>
#include <vector>

#include "runtime.hpp"
#include "wires.hpp"

#include <nccl.h>

namespace fd::doubles {

// One call, or a whole group.
struct Operation {
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
  std::vector<std::function<void()>> afterwards;

  void join(const Operation& other) {
    transfers.insert(transfers.end(), other.transfers.begin(), other.transfers.end());
    afterwards.insert(afterwards.end(), other.afterwards.begin(), other.afterwards.end());
  }
};

// Adds a call to this thread's group.
ncclResult_t submit(ncclComm_t comm, const Operation& operation);

}  // namespace fd::doubles

struct ncclComm {
  struct Factor {
    ncclDataType_t type;
    double value;
  };

  int rank, size, gpu;
  fd::doubles::Wires wires;
  bool joined = false;
  std::optional<fd::doubles::Operation> unlaunched;
  std::shared_future<void> last;  // The end of the latest group on a stream.
  std::atomic<ncclResult_t> error{ncclSuccess};
  std::atomic<bool> aborted{false};
  std::map<int, Factor> factors;  // By the ncclRedOp_t of a pre-multiplied sum.
};
