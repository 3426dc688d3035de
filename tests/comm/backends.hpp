// A fixture for tests that run, with ranks as threads, on each backend that allows that.
#pragma once

#include <gmock/gmock.h>

#include <flexdist/fd.hpp>

#include "support/ranks.hpp"

namespace fd::test {

using flexdist::host_vector;
using flexdist::sized;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Backend : public testing::TestWithParam<std::string> {
 protected:
  // With two levels, ranks alternate between two hosts.
  static void run(int size, RankSettings settings, const std::function<void(fd_group*)>& body) {
    std::vector<int> hosts;
    for (int r = 0; r < size && GetParam().find('+') != std::string::npos; ++r)
      hosts.push_back(r % 2);
    settings.push_back("FD_COMM=" + GetParam());
    run_ranks(size, settings, body, hosts);
  }
  static void run(int size, const std::function<void(fd_group*)>& body) { run(size, {}, body); }
};

inline std::vector<std::string> backends() {
#ifdef FD_TEST_GLOO
  return {"shm", "gloo", "shm+gloo"};
#else
  return {"shm"};
#endif
}

inline std::string backend_name(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '+', '_');
  return name;
}

// Makes `post(call)` asynchronous.
inline flexdist::Request started(const std::function<fd_status(const fd_call*)>& post) {
  fd_request* request = nullptr;
  auto call = sized<fd_call>();
  call.request = &request;
  flexdist::check(post(&call));
  return flexdist::Request(request);
}

inline void pause_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace fd::test
