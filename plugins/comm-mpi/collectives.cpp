#include "comm-mpi/collectives.hpp"

#include <algorithm>
#include <climits>
#include <optional>
#include <span>

#include "common/plugin.hpp"

namespace fd::mpi {
namespace {

// A native collective comes after a round of signatures, whereas a short message rides in that
// round. And between two ranks MPI has no better algorithm than an exchange.
constexpr int64_t kShortestNativeBytes = int64_t{64} << 10;
constexpr int kFewestNativeRanks = 3;

// Longer vectors go in pieces, which fit MPI's counts and bound its scratch memory.
constexpr int64_t kPieceBytes = int64_t{64} << 20;

struct Reduction {
  MPI_Datatype type;
  MPI_Op op;
};

// Left out, because MPI means something else or nothing by them: half precision, booleans, MIN and
// MAX of floats (NaN), and narrow integers, whose sums saturate in Open MPI's vector code.
std::optional<Reduction> reduction_for(const fd_comm_op& op) {
  if (op.dtype == FD_F32 || op.dtype == FD_F64) {
    if (op.op != FD_SUM && op.op != FD_AVG) return std::nullopt;
    return Reduction{op.dtype == FD_F32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM};
  }
  if (plugin::size_of(op.dtype) < 4) return std::nullopt;
  // Unsigned sums wrap, and signed ones have the same bits.
  MPI_Datatype bits = plugin::size_of(op.dtype) == 4 ? MPI_UINT32_T : MPI_UINT64_T;
  switch (op.op) {
    case FD_SUM:
      return Reduction{bits, MPI_SUM};
    case FD_BAND:
      return Reduction{bits, MPI_BAND};
    case FD_BOR:
      return Reduction{bits, MPI_BOR};
    case FD_BXOR:
      return Reduction{bits, MPI_BXOR};
    default:
      return std::nullopt;
  }
}

template <class T>
void divide(void* data, int count, int terms) {
  for (T& value : std::span(static_cast<T*>(data), static_cast<size_t>(count))) {
    value /= static_cast<T>(terms);
  }
}

// Turns a sum into the result. AVG divides, since a product with 1/3 rounds otherwise.
void finish_sum(const fd_comm_op& op, void* sum, int count, int terms) {
  if (op.op == FD_AVG) (op.dtype == FD_F32 ? divide<float> : divide<double>)(sum, count, terms);
  if (op.scale != 1) plugin::services->reduce(&sum, 1, sum, count, op.dtype, FD_SUM, op.scale);
}

void run_piece(const Communicator& group, const fd_comm_op& op, const void* in, void* out,
               int count) {
  if (op.kind == FD_COMM_BROADCAST) {
    const int bytes = count * static_cast<int>(plugin::size_of(op.dtype));
    check(MPI_Bcast(out, bytes, MPI_BYTE, op.peer, group.comm()), "MPI_Bcast");
    return;
  }
  auto [type, how] = reduction_for(op).value_or(Reduction{});
  if (op.kind == FD_COMM_REDUCE && group.rank() != op.peer) {
    check(MPI_Reduce(in, nullptr, count, type, how, op.peer, group.comm()), "MPI_Reduce");
    return;
  }
  if (in == out) in = MPI_IN_PLACE;
  if (op.kind == FD_COMM_REDUCE) {
    check(MPI_Reduce(in, out, count, type, how, op.peer, group.comm()), "MPI_Reduce");
  } else {
    check(MPI_Allreduce(in, out, count, type, how, group.comm()), "MPI_Allreduce");
  }
  finish_sum(op, out, count, group.size());
}

void all_gather(const Communicator& group, const fd_comm_op& op) {
  const int64_t bytes = op.count * plugin::size_of(op.dtype);
  const bool in_place = op.in == static_cast<std::byte*>(op.out) + group.rank() * bytes;
  const int count = static_cast<int>(bytes);
  check(MPI_Allgather(in_place ? MPI_IN_PLACE : op.in, count, MPI_BYTE, op.out, count, MPI_BYTE,
                      group.comm()),
        "MPI_Allgather");
}

}  // namespace

// The other collectives are one exchange each, with which MPI can do no better than the core.
bool is_native(const Communicator& group, const fd_comm_op& op) {
  const int64_t bytes = op.count * plugin::size_of(op.dtype);
  if (group.size() < kFewestNativeRanks || bytes < kShortestNativeBytes) return false;
  switch (op.kind) {
    case FD_COMM_BROADCAST:
      return true;
    case FD_COMM_ALL_GATHER:
      return bytes <= INT_MAX / group.size();
    case FD_COMM_ALL_REDUCE:
    case FD_COMM_REDUCE:
      return reduction_for(op).has_value();
    default:
      return false;
  }
}

void run_native(const Communicator& group, const fd_comm_op& op) {
  require_usable();
  if (op.kind == FD_COMM_ALL_GATHER) return all_gather(group, op);
  const int64_t width = plugin::size_of(op.dtype);
  const int64_t piece = kPieceBytes / width;
  for (int64_t first = 0; first < op.count; first += piece) {
    run_piece(group, op, static_cast<const std::byte*>(op.in) + first * width,
              static_cast<std::byte*>(op.out) + first * width,
              static_cast<int>(std::min(piece, op.count - first)));
  }
}

}  // namespace fd::mpi
