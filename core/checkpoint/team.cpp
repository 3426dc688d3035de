#include "checkpoint/team.hpp"

#include <flexdist/collectives.h>
#include <flexdist/group.h>

#include <numeric>

#include "base/packet.hpp"

namespace fd::checkpoint {
namespace {

constexpr fd_call kTeamCall{.struct_size = sizeof(fd_call), .label = "checkpoint"};

fd_tensor text_tensor(const std::string& bytes) {
  return fd_host_vector(const_cast<char*>(bytes.data()), std::ssize(bytes), FD_U8);
}

}  // namespace

Team::Team(fd_group* ranks) : group(ranks), rank(fd_rank(ranks)), size(fd_size(ranks)) {}

void Team::broadcast(std::string& bytes, int root) const {
  if (size == 1) return;
  int64_t length = std::ssize(bytes);
  const fd_tensor head = fd_host_vector(&length, 1, FD_I64);
  check(fd_broadcast(group, &head, root, &kTeamCall));
  bytes.resize(length);
  const fd_tensor body = text_tensor(bytes);
  check(fd_broadcast(group, &body, root, &kTeamCall));
}

std::optional<Error> Team::attempt(const std::function<void()>& work) const {
  std::optional<Error> own;
  try {
    work();
  } catch (...) {
    own = current_error();
  }
  if (size == 1) return own;
  int32_t first = own ? rank : size;
  const fd_tensor vote = fd_host_vector(&first, 1, FD_I32);
  check(fd_all_reduce(group, &vote, FD_MIN, &kTeamCall));
  if (first == size) return {};
  std::string report = own ? pack(own->status(), std::string(own->what())) : "";
  broadcast(report, first);
  fd_status status = FD_OK;
  std::string message;
  unpack(report, status, message);
  return Error(status, first == 0 ? message : cat(message, " (on rank ", first, ")"));
}

void Team::together(const std::function<void()>& work) const {
  if (const std::optional<Error> error = attempt(work)) throw Error(*error);
}

std::string Team::from_first(const std::function<std::string()>& work) const {
  std::string result;
  together([&] {
    if (rank == 0) result = work();
  });
  broadcast(result, 0);
  return result;
}

void Team::require_same(int64_t number, const char* name) const {
  std::string first = cat(number);
  broadcast(first, 0);
  together([&] {
    require(first == cat(number), "all ranks must pass the same ", name, ", but rank 0 has ", first,
            " and another ", number);
  });
}

std::vector<std::string> Team::gather(const std::string& own) const {
  if (size == 1) return {own};
  int64_t length = std::ssize(own);
  std::vector<int64_t> lengths(size);
  const fd_tensor one = fd_host_vector(&length, 1, FD_I64);
  const fd_tensor all = fd_host_vector(lengths.data(), size, FD_I64);
  check(fd_all_gather(group, &one, &all, &kTeamCall));
  std::string joined(rank == 0 ? std::reduce(lengths.begin(), lengths.end()) : 0, '\0');
  const fd_tensor in = text_tensor(own);
  const fd_tensor out = text_tensor(joined);
  check(fd_gather_v(group, &in, &out, lengths.data(), 0, &kTeamCall));
  std::vector<std::string> parts;
  for (int64_t r = 0, at = 0; rank == 0 && r < size; at += lengths[r++]) {
    parts.push_back(joined.substr(at, lengths[r]));
  }
  return parts;
}

void Team::unite(std::span<uint8_t> flags) const {
  const fd_tensor all = fd_host_vector(flags.data(), std::ssize(flags), FD_U8);
  if (size > 1) check(fd_all_reduce(group, &all, FD_MAX, &kTeamCall));
}

}  // namespace fd::checkpoint
