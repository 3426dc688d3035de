// MPI's own blocking collectives, where they mean what flexdist's do and are worth entering.
#pragma once

#include <flexdist/comm_plugin.h>

#include "comm-mpi/communicator.hpp"

namespace fd::mpi {

bool is_native(const Communicator& group, const fd_comm_op& op);

// `op` is native.
void run_native(const Communicator& group, const fd_comm_op& op);

}  // namespace fd::mpi
