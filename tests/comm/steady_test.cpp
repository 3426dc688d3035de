// What a rank doesn't use: the heap in a steady step, and the processor in a long wait.
#include <sys/resource.h>

#include <atomic>
#include <latch>

#include "comm/backends.hpp"
#include "support/allocations.hpp"

namespace fd::test {
namespace {

TEST(Steady, CollectivesAllocateNothing) {
  for (const char* algorithms : {"FD_DETERMINISTIC=0", "FD_DETERMINISTIC=1"}) {
    run_ranks(3, {algorithms}, [](fd_group* group) {
      std::vector<float> values(20000);
      const fd_tensor all = host_vector(values);
      const fd_tensor strided{values.data(), FD_F32, FD_DEVICE_HOST, 0, 1, {100}, {2}};
      int64_t before = 0;
      for (int step = 0; step < 200; ++step) {
        if (step == 100) before = allocations;
        fd_request* request = nullptr;
        const fd_call call{sizeof call, &request};
        flexdist::check(fd_all_reduce(group, &all, FD_SUM, &call));
        flexdist::check(fd_request_wait(request));
        fd_request_free(request);
        flexdist::check(fd_broadcast(group, &strided, 1, nullptr));
      }
      // A list may still grow once, the first time that this rank happens to sleep.
      EXPECT_LE(allocations - before, 5);
    });
  }
}

TEST(Steady, ARankThatWaitsSleeps) {
  run_ranks(2, [](fd_group* group) {
    if (fd_rank(group) == 0) pause_for(1);
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_THREAD, &before);
    ASSERT_FD_OK(fd_barrier(group, nullptr));
    getrusage(RUSAGE_THREAD, &after);
    const auto seconds = [](const rusage& use) {
      return static_cast<double>(use.ru_utime.tv_sec + use.ru_stime.tv_sec) +
             static_cast<double>(use.ru_utime.tv_usec + use.ru_stime.tv_usec) / 1e6;
    };
    EXPECT_LT(seconds(after) - seconds(before), 0.1) << "it spins";
    EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 20) << "it polls";
  });
}

}  // namespace
}  // namespace fd::test
