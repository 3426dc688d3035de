#include <fstream>
#include <latch>
#include <nlohmann/json.hpp>
#include <set>

#include "comm/backends.hpp"
#include "support/process.hpp"

namespace fd::test {
namespace {

std::vector<nlohmann::json> spans_named(const nlohmann::json& events, const std::string& name) {
  std::vector<nlohmann::json> found;
  for (const nlohmann::json& event : events) {
    if (event["ph"] == "X" && event["name"] == name) found.push_back(event);
  }
  return found;
}

TEST(Trace, HoldsEveryRanksCallsWithTheirLabelsAsText) {
  const TempDir folder;
  run_ranks(3, {"FD_TRACE=" + folder / "trace.json"}, [](fd_group* group) {
    float value = 0;
    const fd_tensor tensor = host_vector(&value, 1);
    auto call = sized<fd_call>();
    call.label = "\"a\\b\"\n\xc3\xa9\xc3";
    ASSERT_FD_OK(fd_all_reduce(group, &tensor, FD_SUM, &call));
    if (fd_rank(group) == 0) return;  // The writer is the first to leave.
    pause_for(0.05);
    ASSERT_FD_OK(fd_rank(group) == 1 ? fd_send(group, &tensor, 2, nullptr)
                                     : fd_recv(group, &tensor, 1, nullptr));
  });
  const auto events = nlohmann::json::parse(std::ifstream(folder / "trace.json"));
  std::set<int> processes;
  for (const auto& span : spans_named(events, "all_reduce \"a\\b\"\n\u00e9\ufffd")) {
    processes.insert(span["pid"].get<int>());
    EXPECT_EQ(span["args"]["call"], "all_reduce #1 (1 f32, sum)");
  }
  EXPECT_EQ(processes.size(), 3U);
  EXPECT_EQ(spans_named(events, "recv").size(), 1U);
}

#ifdef FD_TEST_SIM
TEST(Trace, ShowsComputeInsideTheCollectiveThatItOverlaps) {
  const TempDir folder;
  std::latch computed(1);
  run_ranks(2, {"FD_COMPUTE=sim", "FD_TRACE=" + folder / "trace.json"}, [&](fd_group* group) {
    if (fd_rank(group) == 1) computed.wait();
    const auto request = started([&](auto* call) { return fd_barrier(group, call); });
    if (fd_rank(group) == 0) {
      fd_device* device = nullptr;
      void* memory = nullptr;
      EXPECT_FD_OK(fd_group_device(group, &device));
      EXPECT_FD_OK(fd_device_alloc(device, 4, FD_MEMORY_DEVICE, &memory));
      const fd_tensor scalar = fd_device_tensor(device, memory, 0, nullptr, FD_F32);
      EXPECT_FD_OK(fd_fill(fd_device_default_stream(device), 1, &scalar));
      EXPECT_FD_OK(fd_stream_synchronize(fd_device_default_stream(device)));
      computed.count_down();
    }
    EXPECT_FD_OK(fd_request_wait(request.get()));
  });
  const auto events = nlohmann::json::parse(std::ifstream(folder / "trace.json"));
  const auto fill = spans_named(events, "fill").at(0);
  const auto end_of = [](const auto& span) { return double{span["ts"]} + double{span["dur"]}; };
  EXPECT_TRUE(std::ranges::any_of(spans_named(events, "barrier"), [&](const auto& barrier) {
    return barrier["pid"] == fill["pid"] && barrier["ts"] <= fill["ts"] &&
           end_of(fill) <= end_of(barrier);
  }));
}
#endif

TEST(Trace, AFileThatCannotBeWrittenFailsEveryRank) {
  MemoryStore store;
  run_threads(2, [&](int rank) {
    fd_group* group = nullptr;
    EXPECT_EQ(create_group(store, 2, rank, {"FD_TRACE=/dev/null/trace.json"}, &group),
              FD_ERR_SYSTEM);
    EXPECT_THAT(fd_last_error(), HasSubstr("FD_TRACE: can't write /dev/null/trace.json"));
  });
}

}  // namespace
}  // namespace fd::test
