// How a rank tells the test what happened: one line for each step, which job.hpp reads.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <flexdist/fd.hpp>
#include <string>
#include <vector>

namespace fd::test {

// The launcher's, which is there before init too.
inline int own_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* value = std::getenv(name)) return std::stoi(value);
  }
  return 0;
}

// Runs a step that returns a status. Prints that, and the error or else `values`.
template <class Step>
fd_status tell(const std::string& name, Step step, const std::vector<float>& values = {}) {
  const fd_status status = step();
  std::string text = status == FD_OK ? "" : fd_last_error();
  std::ranges::replace(text, '\n', ' ');
  for (size_t i = 0; i < values.size() && status == FD_OK; ++i) {
    char number[32];
    std::snprintf(number, sizeof number, i == 0 ? "%g" : " %g", values[i]);
    text += number;
  }
  std::printf("told %s %d %d %s\n", name.c_str(), own_rank(), status, text.c_str());
  std::fflush(stdout);
  return status;
}

inline void tell_values(const std::string& name, const std::vector<float>& values) {
  tell(
      name, [] { return FD_OK; }, values);
}

// Sums `count` copies of own_rank() + 1, and tells the least and the greatest result.
inline fd_status tell_sum(const std::string& name, fd_group* group = nullptr, size_t count = 4) {
  std::vector<float> data(count, static_cast<float>(own_rank() + 1));
  std::vector<float> range(2);
  const fd_tensor tensor = flexdist::host_vector(data);
  const auto sum = [&] {
    const fd_status status = fd_all_reduce(group, &tensor, FD_SUM, nullptr);
    const auto [least, greatest] = std::ranges::minmax(data);
    range = {least, greatest};
    return status;
  };
  return tell(name, sum, range);
}

// A group of all ranks that may break without harm to the world.
inline flexdist::Group copy_of_world() {
  return flexdist::make<flexdist::Group>(fd_group_split, static_cast<fd_group*>(nullptr), 0, 0);
}

}  // namespace fd::test
