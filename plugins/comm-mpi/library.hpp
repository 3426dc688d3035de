// The process's one MPI: starting or adopting it, ending it, and keeping out of it after a failure.
#pragma once

#include <mpi.h>

#include <chrono>
#include <string>

namespace fd::mpi {

using Clock = std::chrono::steady_clock;

// Now plus `seconds`, which may be infinite.
Clock::time_point after(double seconds);

// Throws with MPI's own words unless `code` is MPI_SUCCESS.
void check(int code, const char* function);

// The library's name and release. It needs no MPI_Init.
const std::string& version();

// Throws if MPI can't be used in this process. It starts nothing.
void probe();

// Makes MPI ready for a group of `ranks` processes: adopts it if the program has initialised it,
// else initialises it, and then finalises it when the process exits with status 0.
void start(int ranks, double timeout_s);

// Whether any thread may call MPI at any time. After `start`.
bool serves_all_threads();

// False once MPI has been finalised or abandoned, and in a child of fork.
bool usable();
void require_usable();

// For a request that can't be withdrawn: MPI would touch its buffer in any later call.
void abandon();

// A group broke, so the exit waits no longer than this for the others to finalise.
void limit_finalize(double timeout_s);

// Counts the requests in flight, with which MPI must not be finalised.
void count_requests(int change);

}  // namespace fd::mpi
