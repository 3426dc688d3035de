// What the pipeline runner adds to a step: every stage only sleeps, so the schedule's simulated
// timeline says exactly how long a step should take.
//
//   cmake --build build --target bench_pipeline
//   flexdist run -n 4 build/bench/bench_pipeline [MILLISECONDS [BYTES [STEPS]]]
//
// F, I and W each take MILLISECONDS (10), and a message has BYTES (65536). The median of STEPS (5)
// is shown, each timed on rank 0 from a barrier until the loss has been summed.
#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <flexdist/fd.hpp>
#include <thread>
#include <vector>

namespace {

using flexdist::check;
using flexdist::sized;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

struct Workload {
  double action_ms;
  int64_t bytes;
  int steps;
};

fd_status sleep_through(void* user, const fd_stage_work* work) {
  const Milliseconds action(static_cast<const Workload*>(user)->action_ms);
  std::this_thread::sleep_for(action * (work->kind == FD_ACTION_BACKWARD ? 2 : 1));
  return FD_OK;
}

double median_step_ms(const fd_schedule* schedule, int stages, Workload workload) {
  const fd_pipeline_options options{sizeof options,
                                    &workload,
                                    sleep_through,
                                    sleep_through,
                                    sleep_through,
                                    sleep_through,
                                    1,
                                    FD_PIPELINE_HOST_TENSORS | FD_PIPELINE_CALLER_REDUCES};
  const auto pipeline =
      flexdist::make<flexdist::Pipeline>(fd_pipeline_new, nullptr, schedule, &options);
  for (int stage = 0; stage + 1 < stages; ++stage) {
    const fd_boundary_tensor tensor{sizeof tensor, stage, FD_F32, 1, 0, {workload.bytes / 4}};
    check(fd_pipeline_add(pipeline.get(), &tensor));
  }
  check(fd_pipeline_commit(pipeline.get()));

  float loss = 0;
  const fd_tensor totals = flexdist::host_vector(&loss, 1);
  const fd_pipeline_step step{.struct_size = sizeof step, .totals = &totals};
  std::vector<double> times(workload.steps);
  for (double& time : times) {
    check(fd_barrier(nullptr, nullptr));
    const Clock::time_point start = Clock::now();
    check(fd_pipeline_run(pipeline.get(), &step));
    time = Milliseconds(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(const char* name, const Workload& workload) {
  const fd_schedule_options counts{sizeof counts, fd_size(nullptr)};
  const auto schedule = flexdist::make<flexdist::Schedule>(fd_schedule_new, name, &counts);
  auto info = sized<fd_schedule_info>();
  check(fd_schedule_get_info(schedule.get(), &info));
  auto timeline = sized<fd_timeline>();
  check(fd_schedule_simulate(schedule.get(), nullptr, &timeline, nullptr, nullptr));
  const double predicted = timeline.step_time * workload.action_ms;
  const double measured = median_step_ms(schedule.get(), info.stages, workload);
  check(fd_print("%-14s %5d %13d %12.1f %11.1f %+7.1f%%\n", name, info.ranks, info.micro_batches,
                 predicted, measured, 100 * (measured / predicted - 1)));
}

}  // namespace

int main(int argc, char** argv) {
  const Workload workload{argc > 1 ? std::stod(argv[1]) : 10,
                          argc > 2 ? std::stoll(argv[2]) : 65536,
                          argc > 3 ? std::stoi(argv[3]) : 5};
  try {
    const flexdist::World world;
    if (argc > 4 || !(workload.action_ms > 0) || workload.bytes < 0 || workload.steps < 1 ||
        fd_size(nullptr) % 2 != 0) {
      fd_print("usage: flexdist run -n EVEN_RANKS %s [MILLISECONDS [BYTES [STEPS]]]\n", argv[0]);
      return 2;
    }
    prctl(PR_SET_TIMERSLACK, 1);  // Or every sleep would be 50 microseconds too long.
    check(fd_print("schedule       ranks micro-batches predicted ms measured ms   excess\n"));
    for (int i = 0; fd_schedule_builtin(i) != nullptr; ++i)
      measure(fd_schedule_builtin(i), workload);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
