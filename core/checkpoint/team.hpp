// Work that a group's ranks succeed or fail at as one.
#pragma once

#include <flexdist/base.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace fd::checkpoint {

// Every function is collective. A team of one never communicates, so it needs no init.
class Team {
 public:
  explicit Team(fd_group* ranks);

  // Runs `work` on every rank. Gives all the error of the lowest rank on which it threw, if any.
  // What this itself throws is the group's failure.
  [[nodiscard]] std::optional<Error> attempt(const std::function<void()>& work) const;
  // The same, but throws that error.
  void together(const std::function<void()>& work) const;
  // The same for work on rank 0 alone, whose result all get.
  std::string from_first(const std::function<std::string()>& work) const;

  void require_same(int64_t number, const char* name) const;
  // Empty but on rank 0.
  [[nodiscard]] std::vector<std::string> gather(const std::string& own) const;
  void unite(std::span<uint8_t> flags) const;

  fd_group* group;
  int rank;
  int size;

 private:
  void broadcast(std::string& bytes, int root) const;
};

}  // namespace fd::checkpoint
